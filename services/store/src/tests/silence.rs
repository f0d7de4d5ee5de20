//! A Postgres that vanishes without closing its connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

use super::{Fixture, master_key, new_postgres_database};
use crate::{Error, Location, Store};

/// A lone `Sync` message, which sqlx sends as it takes a connection back.
const PING: &[u8] = b"S\0\0\0\x04";

/// While `is_armed`, the next ping that follows a transaction is never answered.
async fn carry(client: TcpStream, server: TcpStream, is_armed: Arc<AtomicBool>) -> io::Result<()> {
    let ((mut asked, mut to_client), (mut answered, mut to_server)) =
        (client.into_split(), server.into_split());
    tokio::spawn(async move { io::copy(&mut answered, &mut to_client).await });
    let (mut buffer, mut has_begun) = (vec![0; 1 << 16], false);
    while let length @ 1.. = asked.read(&mut buffer).await? {
        let message = &buffer[..length];
        has_begun |= message.windows(5).any(|it| it == b"BEGIN");
        if has_begun && message == PING && is_armed.swap(false, Ordering::SeqCst) {
            std::future::pending::<()>().await;
        }
        to_server.write_all(message).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_writer_outlives_a_connection_that_falls_silent_between_transactions() {
    let location = new_postgres_database().await;
    let Location::Postgres(url) = &location else { unreachable!() };
    let (mut url, id) = (Url::parse(url).unwrap(), Fixture::new(&location, "alice").await.id);
    let server = url.socket_addrs(|| None).unwrap()[0];
    let relay = TcpListener::bind((server.ip(), 0)).await.unwrap();
    url.set_port(Some(relay.local_addr().unwrap().port())).unwrap();
    url.set_query(Some("sslmode=disable"));
    let is_armed = Arc::new(AtomicBool::new(false));
    let switch = is_armed.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = relay.accept().await {
            tokio::spawn(carry(client, TcpStream::connect(server).await.unwrap(), is_armed.clone()));
        }
    });

    let store = Store::open(&Location::Postgres(url.into()), &master_key()).await.unwrap();
    // Its own connections must not take the writer's turn.
    store.db.close().await;
    let mut writer = store.writer();
    switch.store(true, Ordering::SeqCst);
    let transaction = writer.begin(&[id]).await.unwrap();
    writer.commit(transaction).await.unwrap();

    let refusal = writer.begin(&[id]).await.err();
    assert!(matches!(refusal, Some(Error::Database(sqlx::Error::PoolTimedOut))), "{refusal:?}");
    assert_eq!(writer.begin(&[id]).await.unwrap().locked.len(), 1);
}
