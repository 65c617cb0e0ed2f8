//! A command's standard streams. It writes to pipes, so that it holds none of the host's files,
//! and a process that it leaves running doesn't keep the client waiting for the end of its output.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Read};
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::{Errno, ioctl_fionread};
use tokio::sync::oneshot;

use crate::Complaint;

const COMPLAINTS: [(&str, Complaint); 3] = [
    ("Read-only file system", Complaint::Covered),
    ("Device or resource busy", Complaint::Covered),
    ("cross-device link", Complaint::Rename),
];

/// Copies one of a command's outputs to where the client wants it.
pub struct Relay {
    /// Closed when the command has ended.
    ended: PipeWriter,
    flushed: oneshot::Receiver<BTreeSet<Complaint>>,
}

impl Relay {
    /// Resolves once all that was written so far has been passed on, to its complaints.
    pub async fn flush(self) -> BTreeSet<Complaint> {
        drop(self.ended);
        self.flushed.await.unwrap_or_default()
    }
}

/// The descriptors that the command gets in place of these.
pub fn connect([input, output, errors]: [OwnedFd; 3]) -> io::Result<([OwnedFd; 3], Vec<Relay>)> {
    // Root could change the mode of a device such as `/dev/null`, which has nothing to give.
    let is_device = kind(&input)? == FileType::CharacterDevice && !input.is_terminal();
    let input = if is_device { io::pipe()?.0.into() } else { input };
    let identity = |file: &OwnedFd| fstat(file).map(|it| (it.st_dev, it.st_ino));
    // One pipe for both keeps their order.
    let are_one = identity(&output)? == identity(&errors)?;
    let mut relays = Vec::new();
    let output = relay(output, &mut relays)?;
    let errors = if are_one { output.try_clone()? } else { relay(errors, &mut relays)? };
    Ok(([input, output, errors], relays))
}

fn kind(file: &OwnedFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(fstat(file)?.st_mode))
}

fn relay(target: OwnedFd, relays: &mut Vec<Relay>) -> io::Result<OwnedFd> {
    if target.is_terminal() {
        return Ok(target);
    }
    let ((source, inside), (ending, ended)) = (io::pipe()?, io::pipe()?);
    let (done, flushed) = oneshot::channel();
    let is_file = kind(&target)? == FileType::RegularFile;
    std::thread::Builder::new().spawn(move || {
        let mut complained = BTreeSet::new();
        let is_open = copy_until(&source, &target, &ending, &mut complained).is_ok();
        // A file goes on taking what a background process writes. Otherwise that is dropped.
        let target = Some(target).filter(|_| is_file);
        let _ = done.send(complained);
        while is_open
            && copy(&source, target.as_ref(), &mut BTreeSet::new()).is_ok_and(|bytes| bytes > 0)
        {
        }
    })?;
    relays.push(Relay { ended, flushed });
    Ok(inside.into())
}

fn copy_until(
    source: &PipeReader,
    target: &OwnedFd,
    ending: &PipeReader,
    complained: &mut BTreeSet<Complaint>,
) -> io::Result<()> {
    loop {
        let mut events = [PollFd::new(source, PollFlags::IN), PollFd::new(ending, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut events, None))?;
        if !events[1].revents().is_empty() {
            break;
        }
        if copy(source, Some(target), complained)? == 0 {
            return Ok(());
        }
    }
    let mut left = ioctl_fionread(source)?;
    while left > 0 {
        left = left.saturating_sub(copy(source, Some(target), complained)?.max(1) as u64);
    }
    Ok(())
}

fn copy(
    mut source: &PipeReader,
    target: Option<&OwnedFd>,
    complained: &mut BTreeSet<Complaint>,
) -> io::Result<usize> {
    let mut buffer = [0; 16 << 10];
    let bytes = source.read(&mut buffer)?;
    let mut rest = buffer.get(..bytes).unwrap_or_default();
    let text = String::from_utf8_lossy(rest);
    complained.extend(COMPLAINTS.iter().filter(|(it, _)| text.contains(it)).map(|(_, it)| *it));
    while let Some(target) = target.filter(|_| !rest.is_empty()) {
        match rustix::io::write(target, rest) {
            Ok(written) => rest = rest.get(written..).unwrap_or_default(),
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = poll(&mut [PollFd::new(target, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(bytes)
}
