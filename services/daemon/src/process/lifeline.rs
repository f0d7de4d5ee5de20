//! The socket between the daemon and a supervisor. Each message is one number and some open files.
//!
//! ```text
//! → the grace period in milliseconds       the program's stdin and stdout, and the session's lock
//! ← the program's id, or a negated errno   in bubblewrap, a listener on its loopback
//! ← the program's wait status
//! → the end of the stream
//! ```

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use tokio::io::Interest;
use tokio::net::UnixStream;

const SPACE: usize = rustix::cmsg_space!(ScmRights(3));
#[cfg(target_os = "linux")]
const RECEIVE: RecvFlags = RecvFlags::CMSG_CLOEXEC;
#[cfg(not(target_os = "linux"))]
const RECEIVE: RecvFlags = RecvFlags::empty();

pub struct Lifeline(UnixStream);

impl Lifeline {
    pub fn new(socket: impl Into<std::os::unix::net::UnixStream>) -> io::Result<Self> {
        let socket = socket.into();
        socket.set_nonblocking(true)?;
        UnixStream::from_std(socket).map(Self)
    }

    /// Never waits: all the messages together fit in the socket's buffer.
    pub fn send(&self, number: i32, files: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(files));
        }
        sendmsg(&self.0, &[IoSlice::new(&number.to_ne_bytes())], &mut control, SendFlags::empty())?;
        Ok(())
    }

    /// Fails once the other side is gone. Safe to cancel.
    pub async fn receive(&self) -> io::Result<(i32, Vec<OwnedFd>)> {
        self.0.async_io(Interest::READABLE, || self.try_receive()).await
    }

    fn try_receive(&self) -> io::Result<(i32, Vec<OwnedFd>)> {
        let (mut number, mut space) = ([0; 4], [MaybeUninit::uninit(); SPACE]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        if recvmsg(&self.0, &mut [IoSliceMut::new(&mut number)], &mut control, RECEIVE)?.bytes < 4 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the supervisor is gone"));
        }
        let mut files = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                files.extend(received);
            }
        }
        // macOS has no flag that does this on receipt.
        files.iter().try_for_each(|file| fcntl_setfd(file, FdFlags::CLOEXEC))?;
        Ok((i32::from_ne_bytes(number), files))
    }
}
