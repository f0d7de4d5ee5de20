//! `nats-server` and `redis-server` processes that keep nothing across a restart.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;
use std::{env, fs, thread};

use agenthub_bus::{NatsConfig, Redis, RedisConfig};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

/// Polls until `condition` holds.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !condition().await {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(Duration::from_secs(60), polling).await.unwrap_or_else(|_| panic!("waited in vain until {what}"));
}

/// A free port on a loopback address of its own, so that nothing takes it while its server is down.
pub fn free_address() -> SocketAddr {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let host = Ipv4Addr::new(127, 0, 42, NEXT.fetch_add(1, Ordering::Relaxed));
    TcpListener::bind((host, 0)).unwrap().local_addr().unwrap()
}

pub struct Server {
    pub address: SocketAddr,
    program: String,
    config_flag: Option<&'static str>,
    config: String,
    running: Option<(Child, TempDir)>,
}

impl Server {
    /// Not started yet. `extra` is more of the server's config file.
    pub fn nats(extra: &str) -> Self {
        let address = free_address();
        let config = format!("listen: {address}\njetstream {{ store_dir: data }}\n{extra}");
        // Debian installs it outside an ordinary user's PATH.
        let program = ["/usr/sbin/nats-server"].into_iter().find(|path| fs::exists(path).unwrap());
        Self::new(address, program.unwrap_or("nats-server").into(), Some("-c"), config)
    }

    /// Not started yet. `{port}` in `extra` is the server's port.
    pub fn redis(extra: &str) -> Self {
        let address = free_address();
        let config = format!("bind {}\nport {{port}}\nsave \"\"\nprotected-mode no\n{extra}", address.ip());
        let program = env::var("AGENTHUB_TEST_REDIS_SERVER").unwrap_or("redis-server".into());
        Self::new(address, program, None, config.replace("{port}", &address.port().to_string()))
    }

    fn new(address: SocketAddr, program: String, config_flag: Option<&'static str>, config: String) -> Self {
        #[allow(deprecated, reason = "it is the provider that the binary installs")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        Self { address, program, config_flag, config, running: None }
    }

    pub async fn started(mut self) -> Self {
        self.start().await;
        self
    }

    /// Starts it empty, in place of the process that is running.
    pub async fn start(&mut self) {
        self.kill();
        let dir = TempDir::new().unwrap();
        fs::write(dir.path().join("server.conf"), &self.config).unwrap();
        let log = fs::File::create(dir.path().join("log")).unwrap();
        let child = Command::new(&self.program)
            .args(self.config_flag)
            .arg("./server.conf")
            .current_dir(&dir)
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {}: {error}", self.program));
        self.running = Some((child, dir));
        until("the server listens", async || TcpStream::connect(self.address).await.is_ok()).await;
    }

    pub fn kill(&mut self) {
        if let Some((mut child, dir)) = self.running.take() {
            child.kill().ok();
            child.wait().ok();
            if thread::panicking() {
                eprintln!("{}", fs::read_to_string(dir.path().join("log")).unwrap_or_default());
            }
        }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.running.as_ref().unwrap().0), signal).unwrap();
    }

    pub fn nats_config(&self) -> NatsConfig {
        NatsConfig { urls: vec![format!("nats://{}", self.address)], ..Default::default() }
    }

    /// A connection of its own, as another process would have.
    pub async fn connect_redis(&self) -> Option<Redis> {
        let config = RedisConfig { url: Some(format!("redis://{}", self.address)), ca: None };
        Redis::connect(&config).await.unwrap()
    }

    pub fn redis_command<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        let mut client = redis::Client::open(format!("redis://{}", self.address)).unwrap();
        redis::Cmd::new().arg(words).query(&mut client).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
