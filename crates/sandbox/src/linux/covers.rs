//! Empty files and folders, mounted over the excepted ones before bubblewrap starts.
//!
//! Another sandbox may be changing those folders meanwhile, and bubblewrap would follow a link that
//! it slipped in. So these mounts are made by descriptor, in a mount namespace of the launch's own.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, mkdir, mknodat, openat2};
use rustix::io::{self, Errno};
use rustix::mount::{
    MountFlags, MoveMountFlags, OpenTreeFlags, mount, mount_remount, move_mount, open_tree,
};

use super::{Step, Workspace};
use crate::{Access, Error, Spec};

/// In the workspace's scratch space.
pub const FOLDER: &CStr = c"/sys/covers";
const EMPTY_FILE: &CStr = c"/sys/covers/file";
const EMPTY_FOLDER: &CStr = c"/sys/covers/folder";
/// The helper's program, which may itself lie in an excepted folder.
pub const HELPER: &CStr = c"/sys/covers/helper";
/// The sandbox must have these mounts, for the pins to hold in it.
pub const PINS: &CStr = c"/sys/covers/pins";

pub struct Covers {
    helper: CString,
    /// Each folder that must keep its name, and a place in [`PINS`].
    pins: Vec<(CString, CString)>,
    excepted: Vec<CString>,
}

impl Covers {
    /// `None` if nothing is excepted.
    pub fn new(spec: &Spec, workspace: &Workspace, helper: &Path) -> Result<Option<Self>, Error> {
        if spec.excepted.is_empty() {
            return Ok(None);
        }
        let (mut pins, mut excepted) = (BTreeSet::new(), BTreeSet::new());
        for mount in &spec.mounts {
            let source = workspace.source(mount)?;
            for rest in spec.excepted.iter().filter_map(|it| it.strip_prefix(&mount.path).ok()) {
                excepted.insert(source.join(rest));
                let above = rest.ancestors().skip(1).filter(|it| !it.as_os_str().is_empty());
                // An overlay renames none of the host's folders.
                pins.extend(
                    above.filter(|_| mount.access == Access::Write).map(|it| source.join(it)),
                );
            }
        }
        let name =
            |path: PathBuf| CString::new(path.into_os_string().into_vec()).step("hide files");
        let place = |index| name(format!("{}/{index}", PINS.to_string_lossy()).into());
        let pins = pins.into_iter().enumerate().map(|(index, it)| Ok((name(it)?, place(index)?)));
        Ok(Some(Self {
            helper: name(helper.canonicalize().step("find the sandbox's helper")?)?,
            pins: pins.collect::<Result<_, Error>>()?,
            excepted: excepted.into_iter().map(name).collect::<Result<_, _>>()?,
        }))
    }

    /// It runs between `fork` and `exec`, so it makes only system calls.
    pub fn lay(&self) -> std::io::Result<()> {
        // SAFETY: this flag changes nothing that Rust relies on, and there is one thread.
        if unsafe { libc::unshare(libc::CLONE_NEWNS) } != 0 {
            return Err(std::io::Error::last_os_error());
        }
        self.make_blanks()?;
        bind(&open(&self.helper)?, &open(HELPER)?)?;
        let (file, folder) = (open(EMPTY_FILE)?, open(EMPTY_FOLDER)?);
        // A folder can't be renamed while it is a mount point anywhere in the namespace. To be one
        // in its own place would also keep files from being renamed into it.
        for (pinned, place) in &self.pins {
            if let Some(pinned) = if_there(pinned)?.filter(is_folder) {
                bind(&pinned, &open(place)?)?;
                bind(&folder, &open(place)?)?;
            }
        }
        for path in &self.excepted {
            if let Some(target) = if_there(path)? {
                bind(if is_folder(&target) { &folder } else { &file }, &target)?;
            }
        }
        Ok(())
    }

    fn make_blanks(&self) -> io::Result<()> {
        let flags = MountFlags::NOSUID | MountFlags::NODEV;
        mount(c"tmpfs", FOLDER, c"tmpfs", flags, c"mode=755")?;
        for file in [EMPTY_FILE, HELPER] {
            mknodat(CWD, file, FileType::RegularFile, Mode::from_raw_mode(0o644), 0)?;
        }
        let places = self.pins.iter().map(|(_, place)| place.as_c_str());
        for folder in [EMPTY_FOLDER, PINS].into_iter().chain(places) {
            mkdir(folder, Mode::from_raw_mode(0o755))?;
        }
        mount_remount(FOLDER, flags | MountFlags::RDONLY, c"")
    }
}

/// If the path ends in a link, this is the link itself.
pub fn open(path: &CStr) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// It may have been removed since it was found, or in an overlay.
pub fn if_there(path: &CStr) -> io::Result<Option<OwnedFd>> {
    match open(path) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        opened => opened.map(Some),
    }
}

pub fn is_folder(file: &OwnedFd) -> bool {
    fstat(file).is_ok_and(|file| FileType::from_raw_mode(file.st_mode) == FileType::Directory)
}

pub fn bind(source: &OwnedFd, target: &OwnedFd) -> io::Result<()> {
    attach(&copy_of(source, OpenTreeFlags::AT_RECURSIVE)?, target)
}

/// A mount of this file or folder, which is attached nowhere yet.
pub fn copy_of(source: &OwnedFd, more: OpenTreeFlags) -> io::Result<OwnedFd> {
    let copy = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    open_tree(source, c"", copy | more)
}

pub fn attach(mount: &OwnedFd, target: &OwnedFd) -> io::Result<()> {
    let by_descriptor =
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(mount, c"", target, c"", by_descriptor)
}

pub fn set_read_only(mount: &OwnedFd, on: bool, flags: libc::c_int) -> std::io::Result<()> {
    let (set, clear) = if on { (libc::MOUNT_ATTR_RDONLY, 0) } else { (0, libc::MOUNT_ATTR_RDONLY) };
    set_attributes(mount, set, clear, flags)
}

pub fn set_attributes(
    mount: &OwnedFd,
    set: u64,
    clear: u64,
    flags: libc::c_int,
) -> std::io::Result<()> {
    let attributes: [u64; 4] = [set, clear, 0, 0];
    let (mount, path, flags) = (mount.as_raw_fd(), c"".as_ptr(), flags | libc::AT_EMPTY_PATH);
    let size = size_of_val(&attributes);
    // SAFETY: both pointers outlive the call, and the array has the layout of `mount_attr`.
    let status = unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount, path, flags, attributes.as_ptr(), size)
    };
    if status == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
}
