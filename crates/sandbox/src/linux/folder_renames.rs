//! Renaming one of the host's folders in an overlay, which the kernel refuses without privilege.
//!
//! It does rename a folder that was made in the overlay. So before a program's rename goes on,
//! process 1 makes the folder anew, and moves its files over. It works by descriptor and within one
//! overlay, with no capability, so it does nothing that the program couldn't.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::{io, thread};

use libc::{c_long, seccomp_notif};
use rustix::fs::{self, AtFlags, Dir, Mode, OFlags, RenameFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::{channel, notices};
use crate::{Access, Spec};

/// Those whose first argument is the folder that the second starts from.
#[rustfmt::skip]
const RELATIVE: &[c_long] = &[
    libc::SYS_renameat2,
    #[cfg(target_arch = "aarch64")] 38, // `renameat`
    #[cfg(target_arch = "x86_64")] libc::SYS_renameat,
];
#[rustfmt::skip]
const PLAIN: &[c_long] = &[#[cfg(target_arch = "x86_64")] libc::SYS_rename];

const MAX_DEPTH: usize = 128;

/// A shell has a listener already, and can't have two.
pub fn is_needed(spec: &Spec) -> bool {
    spec.shell.is_none() && spec.mounts.iter().any(|mount| mount.access == Access::Overlay)
}

/// In the program's process. A container that has a listener of its own leaves it with none.
pub fn listen(spec: &Spec, to_init: &UnixStream) -> io::Result<()> {
    let listener = is_needed(spec).then(|| notices::listen(&[RELATIVE, PLAIN].concat()));
    let listener = listener.and_then(Result::ok);
    channel::give_descriptors(to_init, listener.as_ref().map(AsFd::as_fd).as_slice())
}

/// In process 1. Copying takes a while, and the limits must be watched meanwhile.
pub fn answer(spec: &Spec, from_program: &UnixStream) -> io::Result<()> {
    let Some(listener) = channel::take_descriptors(from_program)?.pop() else { return Ok(()) };
    let overlays = spec.mounts.iter().filter(|mount| mount.access == Access::Overlay);
    let devices = Vec::from_iter(overlays.filter_map(|it| Some(fs::stat(&it.path).ok()?.st_dev)));
    let serve = move || {
        while let Some(notice) = notices::next(&listener) {
            if let Some((parent, name)) = source(&notice)
                && let Ok(folder) = open_folder(&parent, &name)
                && fs::fstat(folder).is_ok_and(|it| devices.contains(&it.st_dev))
                && let Ok(spare) = CString::new(format!(".leastwise-{:x}", notice.id))
            {
                // The way back is the same whether all of it got there or only part.
                let _ = merge((&parent, &name), (&parent, &spare), MAX_DEPTH);
                let _ = merge((&parent, &spare), (&parent, &name), MAX_DEPTH);
            }
            notices::go_on(&listener, notice.id);
        }
    };
    thread::Builder::new().spawn(serve).map(drop)
}

/// What the call would rename: the folder that it lies in, and its name.
fn source(seccomp_notif { pid, data, .. }: &seccomp_notif) -> Option<(OwnedFd, CString)> {
    let (from, address) = match RELATIVE.contains(&data.nr.into()) {
        true => (data.args[0] as i32, data.args[1]),
        false => (libc::AT_FDCWD, data.args[0]),
    };
    let mut bytes = [0; libc::PATH_MAX as usize];
    let length = File::open(format!("/proc/{pid}/mem")).ok()?.read_at(&mut bytes, address).ok()?;
    let path = OsStr::from_bytes(CStr::from_bytes_until_nul(bytes.get(..length)?).ok()?.to_bytes());
    let start = if from == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{from}") };
    let whole = Path::new(&format!("/proc/{pid}/{start}")).join(path);
    let name = CString::new(whole.file_name()?.as_bytes()).ok()?;
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Some((fs::open(whole.parent()?, flags, Mode::empty()).ok()?, name))
}

type Entry<'a> = (&'a OwnedFd, &'a CStr);

/// Renames `from`, or else moves what it holds into the folder `to`. It replaces nothing.
fn merge(from: Entry, to: Entry, depth: usize) -> rustix::io::Result<()> {
    match fs::renameat_with(from.0, from.1, to.0, to.1, RenameFlags::NOREPLACE) {
        Err(Errno::XDEV | Errno::EXIST) if depth > 0 => {}
        outcome => return outcome,
    }
    let old = open_folder(from.0, from.1)?;
    let like = fs::fstat(&old)?;
    let is_new = fs::mkdirat(to.0, to.1, Mode::RWXU).is_ok();
    let new = open_folder(to.0, to.1)?;
    let entries = Dir::read_from(&old)?.collect::<Result<Vec<_>, _>>()?;
    let names = entries.iter().map(|entry| entry.file_name());
    for name in names.filter(|name| ![c".", c".."].contains(name)) {
        merge((&old, name), (&new, name), depth - 1)?;
    }
    fs::unlinkat(from.0, from.1, AtFlags::REMOVEDIR)?;
    if is_new {
        let time = Timespec { tv_sec: like.st_mtime, tv_nsec: like.st_mtime_nsec as _ };
        fs::futimens(&new, &Timestamps { last_access: time, last_modification: time })?;
        fs::fchmod(&new, Mode::from_raw_mode(like.st_mode & 0o1777))?;
    }
    Ok(())
}

fn open_folder(parent: &OwnedFd, name: &CStr) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat(parent, name, flags, Mode::empty())
}
