//! Learning of the names that appear in folders, and that leave them.

use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

/// Past this many at once, it is quicker to search again.
const MAX_CHANGES: usize = 100_000;

pub struct Watcher(OwnedFd);

impl Watcher {
    pub fn new() -> io::Result<Self> {
        Ok(Self(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?))
    }

    /// A folder keeps its number when it is moved.
    pub fn add(&self, folder: &Path) -> io::Result<i32> {
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let only = WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
        Ok(inotify::add_watch(&self.0, folder, names | only)?)
    }

    /// Returns once there is a change, or after this long.
    pub fn wait(&self, time: Duration) {
        let time = Timespec::try_from(time).ok();
        let _ = poll(&mut [PollFd::new(&self.0, PollFlags::IN)], time.as_ref());
    }

    /// Each a folder's number, with a name in it, or with none if the folder is gone. `None` if
    /// some were lost.
    pub fn changes(&self) -> Option<Vec<(i32, Option<OsString>)>> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(&self.0, &mut buffer);
        let (mut changes, mut is_whole) = (Vec::new(), true);
        while changes.len() < MAX_CHANGES {
            match reader.next() {
                Ok(event) => {
                    is_whole &= !event.events().contains(ReadFlags::QUEUE_OVERFLOW);
                    let name = event.file_name().map(|it| OsStr::from_bytes(it.to_bytes()).into());
                    changes.push((event.wd(), name));
                }
                Err(Errno::AGAIN) => return is_whole.then_some(changes),
                Err(_) => return None,
            }
        }
        None
    }
}
