//! Mounts over files and folders in a sandbox that is running. The host takes one away whenever
//! it replaces the file beneath, so they are laid again and again, and only where they are missing.
//!
//! The helper enters the sandbox's mount namespace, and works by descriptor, since the sandbox may
//! be changing those folders meanwhile.

use std::collections::BTreeSet;
use std::ffi::{CString, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use rustix::fs::{StatVfsMountFlags, fstat, fstatvfs};
use rustix::mount::{OpenTreeFlags, UnmountFlags, unmount};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::{Deserialize, Serialize};

use super::covers::{attach, bind, copy_of, if_there, is_folder, set_read_only};
use super::{Step, channel, layout};
use crate::{Cover, Error};

/// Holds the blanks and the pins. The sandbox can't enter it, or change its mode.
pub const FOLDER: &str = "/dev/.covers";
const EMPTY: &str = "empty";
const PIN: &str = "pin";

/// A larger blank is a hole, which takes no memory.
const MAX_SPACES: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
pub struct Plan(Vec<(OsString, Cover)>);

impl Plan {
    pub fn new(covers: Vec<(PathBuf, Cover)>) -> Self {
        Self(covers.into_iter().map(|(path, cover)| (path.into(), cover)).collect())
    }

    /// The two namespaces are its standard input and output.
    pub fn carry_out(self, socket: &UnixStream) -> Result<(), Error> {
        let device = enter().step("enter the sandbox")?;
        let mut pins = BTreeSet::new();
        for (path, cover) in &self.0 {
            let path = Path::new(path);
            lay(path, cover, device, &mut pins)
                .step(format!("hide or protect {}", path.display()))?;
        }
        lift_other_pins(&pins).step("remove a mount that kept a folder from being renamed")?;
        channel::say_ready(socket, &[])
    }
}

/// Leaves this process in a writable view of [`FOLDER`], and gives that folder's device.
fn enter() -> io::Result<u64> {
    move_into_link_name_space(io::stdin().as_fd(), Some(LinkNameSpaceType::User))?;
    move_into_link_name_space(io::stdout().as_fd(), Some(LinkNameSpaceType::Mount))?;
    let view = copy_of(&layout::open(Path::new(FOLDER))?, OpenTreeFlags::empty())?;
    set_read_only(&view, false, 0)?;
    rustix::process::fchdir(&view)?;
    fs::create_dir_all(EMPTY)?;
    let device = fstat(&view)?.st_dev;
    // Closing it would unmount the view.
    std::mem::forget(view);
    Ok(device)
}

fn lay(path: &Path, cover: &Cover, device: u64, pins: &mut BTreeSet<String>) -> io::Result<()> {
    let Some(target) = if_there(&CString::new(path.as_os_str().as_bytes())?)? else {
        return Ok(());
    };
    let file = fstat(&target)?;
    let is_read_only = fstatvfs(&target)?.f_flag.contains(StatVfsMountFlags::RDONLY);
    match cover {
        _ if file.st_dev == device => {}
        Cover::Blank(kept) => {
            let name = format!(
                "blank{}-{}",
                file.st_ino,
                UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos()
            );
            blank(path, Path::new(&name), kept)?;
            bind(&own(&name)?, &target)?;
        }
        Cover::ReadOnly if !is_read_only => {
            let copy = copy_of(&target, OpenTreeFlags::AT_RECURSIVE)?;
            set_read_only(&copy, true, libc::AT_RECURSIVE)?;
            attach(&copy, &target)?;
        }
        Cover::Writable if is_read_only && is_folder(&target) => {
            let copy = copy_of(&target, OpenTreeFlags::AT_RECURSIVE)?;
            set_read_only(&copy, false, 0)?;
            attach(&copy, &target)?;
        }
        // A folder can't be renamed while it is a mount point anywhere in the namespace.
        Cover::Pin if is_folder(&target) => {
            let name = format!("{PIN}{}-{}", file.st_dev, file.st_ino);
            if !Path::new(&name).exists() {
                fs::create_dir(&name)?;
                bind(&target, &own(&name)?)?;
                bind(&own(EMPTY)?, &own(&name)?)?;
            }
            pins.insert(name);
        }
        Cover::ReadOnly | Cover::Writable | Cover::Pin => {}
    }
    Ok(())
}

fn own(name: &str) -> io::Result<OwnedFd> {
    layout::open(&Path::new(FOLDER).join(name))
}

/// Git takes a file with the same size, time and mode for unchanged.
fn blank(real: &Path, at: &Path, kept: &[String]) -> io::Result<()> {
    let like = real.symlink_metadata()?;
    if like.is_dir() {
        fs::create_dir(at)?;
        let is_file =
            |name: &&String| real.join(name).symlink_metadata().is_ok_and(|it| it.is_file());
        for name in kept.iter().filter(is_file) {
            at.join(name).parent().map_or(Ok(()), fs::create_dir_all)?;
            blank(&real.join(name), &at.join(name), &[])?;
        }
        return Ok(());
    }
    let mut file = File::create(at)?;
    if like.is_file() && (1..=MAX_SPACES).contains(&like.len()) {
        file.write_all((" ".repeat(like.len() as usize - 1) + "\n").as_bytes())?;
    } else if like.is_file() {
        file.set_len(like.len())?;
    }
    file.set_permissions(Permissions::from_mode(like.permissions().mode() & 0o755 | 0o400))?;
    file.set_modified(like.modified()?)
}

fn lift_other_pins(wanted: &BTreeSet<String>) -> io::Result<()> {
    for entry in fs::read_dir(".")? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.starts_with(PIN) && !wanted.contains(&name) {
            while unmount(Path::new(FOLDER).join(&name), UnmountFlags::DETACH).is_ok() {}
            fs::remove_dir(name)?;
        }
    }
    Ok(())
}
