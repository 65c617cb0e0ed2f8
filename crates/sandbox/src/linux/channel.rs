//! The socket between the launcher and the helper: an order goes down as one line, one byte comes
//! back with descriptors, and then how the program ended.

use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::process::Command;

use super::{Step, init, live_covers, workspace};
use crate::Error;

/// Names the helper's end of the socket.
const VARIABLE: &str = "LEASTWISE_SANDBOX_FD";
const SPACE: usize = rustix::cmsg_space!(ScmRights(32));

#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "there is one for each process")]
pub enum Order {
    Workspace(workspace::Plan),
    Init(init::Plan),
    Cover(live_covers::Plan),
}

/// The launcher's end.
pub struct Channel(tokio::net::UnixStream);

impl Channel {
    /// The other end goes to the process that `command` starts, and to no other.
    pub fn attach(command: &mut Command) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let theirs = fcntl_dupfd_cloexec(theirs, 3)?;
        command.env(VARIABLE, theirs.as_raw_fd().to_string());
        // SAFETY: this makes one system call, on a descriptor that it owns.
        unsafe { command.pre_exec(move || Ok(fcntl_setfd(&theirs, FdFlags::empty())?)) };
        ours.set_nonblocking(true)?;
        tokio::net::UnixStream::from_std(ours).map(Self)
    }

    pub async fn order(&mut self, order: &Order) -> io::Result<Vec<OwnedFd>> {
        self.0.write_all((serde_json::to_string(order)? + "\n").as_bytes()).await?;
        self.0.async_io(Interest::READABLE, || take_descriptors(&self.0)).await
    }

    /// The helper's last words. `None` if it was killed before it could say them.
    pub async fn report<T: DeserializeOwned>(&mut self) -> Option<T> {
        let mut line = Vec::new();
        (&mut self.0).take(4096).read_to_end(&mut line).await.ok()?;
        serde_json::from_slice(&line).ok()
    }
}

/// The helper's end, and what it is to do.
pub fn receive() -> Result<(Order, UnixStream), Error> {
    const STEP: &str = "hear from the launcher";
    let number: RawFd = std::env::var(VARIABLE).step(STEP)?.parse().step(STEP)?;
    // Nothing that was inherited may pass on to the program, this socket least of all.
    // SAFETY: it only sets a flag on descriptors.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } != 0
    {
        return Err(io::Error::last_os_error()).step("close inherited descriptors");
    }
    // SAFETY: the launcher opened it for this process, where nothing else has a use for it.
    let socket = unsafe { UnixStream::from_raw_fd(number.max(3)) };
    let mut line = String::new();
    BufReader::new(&socket).read_line(&mut line).step(STEP)?;
    Ok((serde_json::from_str(&line).step(STEP)?, socket))
}

pub fn say_ready(socket: &UnixStream, descriptors: &[BorrowedFd]) -> Result<(), Error> {
    give_descriptors(socket, descriptors).step("answer the launcher")
}

pub fn give_descriptors(socket: impl AsFd, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut extra = SendAncillaryBuffer::new(&mut space);
    if !extra.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other("there are too many descriptors"));
    }
    sendmsg(socket, &[IoSlice::new(b".")], &mut extra, SendFlags::NOSIGNAL)?;
    Ok(())
}

pub fn take_descriptors(socket: impl AsFd) -> io::Result<Vec<OwnedFd>> {
    let (mut byte, mut space) = ([0], [MaybeUninit::uninit(); SPACE]);
    let mut extra = RecvAncillaryBuffer::new(&mut space);
    let mut into = [IoSliceMut::new(&mut byte)];
    let received = recvmsg(socket, &mut into, &mut extra, RecvFlags::CMSG_CLOEXEC)?;
    if received.bytes == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    // The buffer holds as many as are ever sent, so this process had no room for them.
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(rustix::io::Errno::MFILE.into());
    }
    let rights = extra.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
        _ => None,
    });
    Ok(rights.flatten().collect())
}
