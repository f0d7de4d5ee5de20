//! An address that can be moved from one server to another, as a failover does.

use std::net::SocketAddr;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub struct Relay {
    pub address: SocketAddr,
    target: watch::Sender<SocketAddr>,
    _listener: JoinSet<()>,
}

impl Relay {
    pub async fn to(target: SocketAddr) -> Self {
        Self::at("127.0.0.1:0", target).await
    }

    /// Dropping it closes its port and its connections.
    pub async fn at(address: &str, target: SocketAddr) -> Self {
        let listener = TcpListener::bind(address).await.unwrap();
        let address = listener.local_addr().unwrap();
        let (target, watcher) = watch::channel(target);
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(carry(client, watcher.clone()));
            }
        });
        Self { address, target, _listener: task }
    }

    /// Connections to the old server fall silent and stay open, as when its machine loses power.
    pub fn move_to(&self, target: SocketAddr) {
        self.target.send_replace(target);
    }
}

async fn carry(mut client: TcpStream, mut target: watch::Receiver<SocketAddr>) -> std::io::Result<()> {
    let address = *target.borrow_and_update();
    let mut server = TcpStream::connect(address).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::select! {
        biased;
        _ = target.changed() => std::future::pending().await,
        ended = copy_bidirectional(&mut client, &mut server) => ended.map(drop),
    }
}
