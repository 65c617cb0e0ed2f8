//! The sandbox's `/etc`, put together once for each workspace.
//!
//! Bubblewrap reads the whole table of mounts for each one that it makes, so dozens of small files
//! would cost more than all the rest of a start. A launch uses this one only while the host's
//! files are still those that it was made from.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, mount};
use serde::{Deserialize, Serialize};

use super::{covers, layout, system};
use crate::OWN_FILES;

/// In the workspace's namespace.
pub const FOLDER: &str = "/sys/etc";
/// A larger file is mounted, since each workspace's copy takes memory.
const MAX_COPIED_BYTES: u64 = 16 << 10;

/// One of the system's paths, as the host has it now.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub path: PathBuf,
    /// Where it leads, if it is a link.
    pub target: Option<PathBuf>,
    is_folder: bool,
    is_small_file: bool,
    /// Its device, inode, size and last change.
    version: (u64, u64, u64, i64, i64),
}

impl Entry {
    pub fn read(path: PathBuf) -> Option<Self> {
        let file = path.symlink_metadata().ok()?;
        Some(Self {
            target: if file.is_symlink() { Some(path.read_link().ok()?) } else { None },
            is_folder: file.is_dir(),
            is_small_file: file.is_file() && file.len() <= MAX_COPIED_BYTES,
            version: (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()),
            path,
        })
    }

    pub fn is_in_etc(&self) -> bool {
        self.path.starts_with("/etc")
    }

    fn put(&self) -> io::Result<()> {
        let place =
            Path::new(FOLDER).join(self.path.strip_prefix("/etc").map_err(io::Error::other)?);
        place.parent().map_or(Ok(()), fs::create_dir_all)?;
        if let Some(target) = &self.target {
            return symlink(target, place);
        }
        if self.is_small_file {
            return fs::copy(&self.path, place).map(drop);
        }
        match self.is_folder {
            true => fs::create_dir(&place)?,
            false => drop(File::create(&place)?),
        }
        let source = rustix::fs::open(&self.path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(covers::bind(&source, &layout::open(&place)?)?)
    }
}

/// In the workspace's helper, which has a mask of its own to change.
pub fn make(entries: &[Entry]) -> io::Result<()> {
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    fs::create_dir(FOLDER)?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    mount("tmpfs", FOLDER, "tmpfs", flags, c"mode=755")?;
    entries.iter().try_for_each(Entry::put)?;
    for name in system::GENERATED {
        symlink(Path::new(OWN_FILES).join(name), Path::new(FOLDER).join(name))?;
    }
    // As bubblewrap wants them, which would otherwise change each mount at each launch.
    let closed = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
    covers::set_attributes(&layout::open(Path::new(FOLDER))?, closed, 0, libc::AT_RECURSIVE)
}
