use std::time::{Duration, Instant};

use agenthub_bus::RateLimiter;
use rustix::process::Signal;

use crate::servers::Server;

/// When each admitted event came, while all `processes` were flooded for `span`; and the time it took.
async fn flood(processes: &[RateLimiter], per_second: u32, span: Duration) -> (Vec<Duration>, Duration) {
    let (start, mut admitted) = (Instant::now(), Vec::new());
    while start.elapsed() < span {
        for process in processes.iter().cycle().take(20) {
            if process.admit(1, per_second).await {
                admitted.push(start.elapsed());
            }
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    (admitted, start.elapsed())
}

/// A second's worth at once, and the rate from then on.
fn allowance(per_second: u32, took: Duration) -> usize {
    (f64::from(per_second) * (1.0 + took.as_secs_f64())) as usize
}

async fn assert_own_limit_holds(limiter: RateLimiter) {
    let (admitted, took) = flood(&[limiter], 10, Duration::from_millis(500)).await;
    assert!((10..=allowance(10, took)).contains(&admitted.len()), "{admitted:?}");
}

#[tokio::test]
async fn processes_share_one_limit_and_refuse_most_of_a_flood_by_themselves() {
    let server = Server::redis("").started().await;
    let processes = [server.connect_redis().await, server.connect_redis().await].map(RateLimiter::new);
    let (admitted, took) = flood(&processes, 50, Duration::from_secs(2)).await;

    assert!((100..=allowance(50, took)).contains(&admitted.len()), "{}", admitted.len());
    // A window that resets each second would admit everything in its first moments.
    let mut tenths: Vec<u128> = admitted.iter().map(|at| at.as_millis() / 100).collect();
    tenths.dedup();
    assert!(tenths.len() >= 10, "{admitted:?}");

    let stats: String = server.redis_command(&["INFO", "commandstats"]);
    let calls = stats.split_once("cmdstat_evalsha:calls=").unwrap().1.split(',').next().unwrap();
    let probes = 20;
    assert!(calls.parse::<usize>().unwrap() <= 2 * allowance(50, took) + probes, "{stats}");
    assert!(processes[0].admit(2, 50).await, "another instance has a limit of its own");
}

#[tokio::test]
async fn a_whole_burst_is_admitted_at_any_rate() {
    let server = Server::redis("").started().await;
    let limiter = RateLimiter::new(server.connect_redis().await);
    for per_second in [1, 3, 7, 100, u32::MAX] {
        for _ in 0..per_second.min(100) {
            assert!(limiter.admit(per_second.into(), per_second).await, "{per_second} a second");
        }
    }
    assert!(!limiter.admit(0, 0).await);
}

#[tokio::test]
async fn a_process_keeps_its_own_limit_when_redis_is_absent_or_away() {
    assert_own_limit_holds(RateLimiter::new(None)).await;

    let mut server = Server::redis("").started().await;
    let (first, second) = (server.connect_redis().await, server.connect_redis().await);
    server.signal(Signal::STOP);
    assert_own_limit_holds(RateLimiter::new(first)).await;
    server.kill();
    assert_own_limit_holds(RateLimiter::new(second)).await;
}
