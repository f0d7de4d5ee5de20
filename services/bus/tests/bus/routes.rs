use std::slice;

use agenthub_bus::{Route, Routes};
use futures_util::FutureExt;
use rustix::process::Signal;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::servers::{Server, until};

pub fn route(gateway: &str, socket: u64, opened_at: i64) -> Route {
    Route { gateway: gateway.into(), socket, opened_at }
}

pub fn keep_alive(routes: &Routes) -> AbortOnDropHandle<()> {
    let routes = routes.clone();
    AbortOnDropHandle::new(tokio::spawn(async move { routes.keep_alive(CancellationToken::new()).await }))
}

async fn process(server: &Server) -> Routes {
    Routes::new(server.connect_redis().await)
}

#[tokio::test]
async fn the_newest_route_wins_and_only_its_owner_deletes_it() {
    let server = Server::redis("").started().await;
    let (a, b, hub) = tokio::join!(process(&server), process(&server), process(&server));
    let (old, new) = (route("a", u64::MAX, 1_800_000_000_000), route("b with spaces", 1, 1_800_000_000_001));

    a.register(1, 7, old.clone()).await;
    assert_eq!(hub.find(&[(1, 7)]).await, [Some(old.clone())]);
    b.register(1, 7, new.clone()).await;
    a.register(1, 7, old.clone()).await;
    a.unregister(1, 7, &old).await;
    assert_eq!(hub.find(&[(2, 7), (1, 7), (1, 8)]).await, [None, Some(new.clone()), None]);
    assert!((1..=180).contains(&server.redis_command::<i64>(&["TTL", "agenthub:route:1:7"])));

    b.unregister(1, 7, &new).await;
    assert_eq!(hub.find(&[(1, 7)]).await, [None]);
    assert_eq!(hub.find(&[]).await, []);
}

#[tokio::test]
async fn routes_are_written_again_whenever_redis_lacks_them() {
    let mut server = Server::redis("");
    let (gateway, hub) = tokio::join!(process(&server), process(&server));
    let _alive = keep_alive(&gateway);
    let daemons: Vec<(i64, i64)> = (0..600).map(|n| (n / 2, n)).collect();
    for &(instance, daemon) in &daemons {
        gateway.register(instance, daemon, route("a", 1, 1)).await;
    }
    // The same daemon again, whose first socket closes after its second has opened.
    gateway.register(0, 0, route("a", 2, 1)).await;
    gateway.unregister(0, 0, &route("a", 1, 1)).await;
    let all_found = async || hub.find(&daemons).await.iter().all(Option::is_some);

    server.start().await;
    until("a late server has them", all_found).await;
    server.redis_command::<()>(&["FLUSHALL"]);
    until("a flushed server has them", all_found).await;
    server.start().await;
    until("a restarted server has them", all_found).await;
    assert_eq!(hub.find(&[(0, 0)]).await, [Some(route("a", 2, 1))]);
}

#[tokio::test]
async fn what_a_frozen_server_missed_is_made_up() {
    let server = Server::redis("").started().await;
    let gateway = process(&server).await;
    let _alive = keep_alive(&gateway);
    gateway.register(1, 1, route("a", 1, 1)).await;

    server.signal(Signal::STOP);
    until("a call fails", async || gateway.find(&[(1, 1)]).await == [None]).await;
    until("calls fail at once", async || gateway.find(&[(1, 1)]).now_or_never().is_some()).await;
    gateway.unregister(1, 1, &route("a", 1, 1)).await;
    gateway.register(1, 2, route("a", 2, 2)).await;
    server.signal(Signal::CONT);
    until("it caught up", async || gateway.find(&[(1, 1), (1, 2)]).await == [None, Some(route("a", 2, 2))])
        .await;
}

#[tokio::test]
async fn a_write_that_a_full_server_refused_is_made_up() {
    let server = Server::redis("").started().await;
    let gateway = process(&server).await;
    let _alive = keep_alive(&gateway);
    let expected = Some(route("a", 1, 1));

    server.redis_command::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    gateway.register(1, 1, route("a", 1, 1)).await;
    assert!(!server.redis_command::<bool>(&["EXISTS", "agenthub:route:1:1"]));
    server.redis_command::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    until("it is stored", async || gateway.find(&[(1, 1)]).await == slice::from_ref(&expected)).await;
}

#[tokio::test]
async fn without_redis_nothing_is_found() {
    let routes = Routes::new(None);
    routes.register(1, 1, route("a", 1, 1)).await;
    assert_eq!(routes.find(&[(1, 1), (1, 2)]).await, [None, None]);
}
