//! Loopback TCP relays that can be cut, and that can lose an answer.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::parties::Parties;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum State {
    #[default]
    Open,
    /// Closes every connection, old or new.
    Broken,
    /// Holds all bytes until it is open again, as a partition does.
    Silent,
}

/// Any number of relays that fail together.
#[derive(Clone, Default)]
pub struct Link {
    state: watch::Sender<State>,
    to_lose: Arc<Mutex<Losses>>,
}

#[derive(Default)]
struct Losses {
    marker: &'static [u8],
    left: u32,
}

impl Link {
    pub fn set(&self, state: State) {
        self.state.send_replace(state);
    }

    /// Closes the connection in place of passing on each of the next answers that contain `marker`.
    pub fn lose_answers(&self, marker: &'static [u8], count: u32) {
        *self.losses() = Losses { marker, left: count };
    }

    pub fn answers_left_to_lose(&self) -> u32 {
        self.losses().left
    }

    fn losses(&self) -> MutexGuard<'_, Losses> {
        self.to_lose.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts a relay and returns its address. `target` is asked when the first connection comes.
    pub async fn relay(
        &self,
        parties: &Parties,
        target: impl FnOnce() -> Result<SocketAddr> + Send + 'static,
    ) -> Result<SocketAddr> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, link) = (listener.local_addr()?, self.clone());
        parties.spawn(async move {
            let accept = async || listener.accept().await.context("a relay cannot accept a connection");
            let (mut client, _) = accept().await?;
            let target = target()?;
            loop {
                // Whatever breaks a connection is a fault like the others.
                tokio::spawn(link.clone().carry(client, target));
                (client, _) = accept().await?;
            }
        });
        Ok(address)
    }

    async fn carry(self, mut client: TcpStream, target: SocketAddr) -> io::Result<()> {
        let both_ways = async {
            self.until(State::Open).await;
            let mut server = TcpStream::connect(target).await?;
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
            let requests = self.pump(from_client, to_server, |_| false);
            let answers = self.pump(from_server, to_client, |bytes| self.loses(bytes));
            tokio::try_join!(requests, answers).map(drop)
        };
        tokio::select! {
            biased;
            () = self.until(State::Broken) => Ok(()),
            ended = both_ways => ended,
        }
    }

    async fn pump(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        loses: impl Fn(&[u8]) -> bool,
    ) -> io::Result<()> {
        let mut buffer = vec![0; 16 << 10];
        loop {
            let length = from.read(&mut buffer).await?;
            self.until(State::Open).await;
            match &buffer[..length] {
                [] => return to.shutdown().await,
                bytes if loses(bytes) => return Err(io::ErrorKind::ConnectionAborted.into()),
                bytes => to.write_all(bytes).await?,
            }
        }
    }

    fn loses(&self, answer: &[u8]) -> bool {
        let mut losses = self.losses();
        let is_lost =
            losses.left > 0 && answer.windows(losses.marker.len()).any(|part| part == losses.marker);
        losses.left -= u32::from(is_lost);
        is_lost
    }

    async fn until(&self, wanted: State) {
        // This link holds a sender, so the channel cannot close.
        let _ = self.state.subscribe().wait_for(|state| *state == wanted).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Both ends of a connection through a link.
    async fn connection(link: &Link) -> (TcpStream, TcpStream) {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let target = server.local_addr().unwrap();
        let relay = link.relay(&Parties::new().0, move || Ok(target)).await.unwrap();
        (TcpStream::connect(relay).await.unwrap(), server.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn only_the_marked_answer_is_lost() {
        let link = Link::default();
        let (mut client, mut server) = connection(&link).await;
        link.lose_answers(b"!", 1);
        client.write_u8(b'!').await.unwrap();
        assert_eq!(server.read_u8().await.unwrap(), b'!');
        server.write_u8(b'.').await.unwrap();
        assert_eq!(client.read_u8().await.unwrap(), b'.');
        server.write_u8(b'!').await.unwrap();
        assert!(client.read_u8().await.is_err());
        assert_eq!(link.answers_left_to_lose(), 0);
    }

    #[tokio::test]
    async fn silence_holds_bytes_until_the_link_opens_or_breaks() {
        for (next, received) in [(State::Open, Some(1)), (State::Broken, None)] {
            let (link, other_link) = (Link::default(), Link::default());
            let (mut client, mut server) = connection(&link).await;
            link.set(State::Silent);
            client.write_u8(1).await.unwrap();
            // A byte that left later has been relayed, so the first has reached its relay.
            let (mut other_client, mut other_server) = connection(&other_link).await;
            other_client.write_u8(2).await.unwrap();
            other_server.read_u8().await.unwrap();
            link.set(next);
            assert_eq!(server.read_u8().await.ok(), received);
        }
    }
}
