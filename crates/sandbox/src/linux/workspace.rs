//! Scratch space that outlasts one program and not the launcher.
//!
//! It is a `tmpfs` in a mount namespace that only two descriptors keep alive. So it has a hard
//! size, no path on the host, and nothing to clean up after a crash.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use super::{Step, channel, covers, etc, layout, system};
use crate::{Access, Error, Mount};

/// Where the scratch space lies in that namespace: over a folder that no sandbox is given.
const SCRATCH: &str = "/sys";

pub struct Workspace {
    plan: Plan,
    user: Arc<OwnedFd>,
    mount: Arc<OwnedFd>,
    refused: Refused,
}

/// What the kernel wouldn't make, and a workspace can do without.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Refused {
    /// By their places in the plan.
    overlays: Vec<usize>,
    etc: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Plan {
    disk: u64,
    overlays: Vec<PathBuf>,
    etc: Vec<etc::Entry>,
    is_lenient: bool,
}

impl Workspace {
    pub(super) fn new(
        plan: Plan,
        namespaces: Vec<OwnedFd>,
        refused: Refused,
    ) -> Result<Self, Error> {
        let both = <[OwnedFd; 2]>::try_from(namespaces).map_err(|_| "its namespaces are missing");
        let [user, mount] = both.step("make a workspace")?.map(Arc::new);
        Ok(Self { plan, user, mount, refused })
    }

    /// Whether this is an overlay of which it has no view.
    pub fn lacks(&self, mount: &Mount) -> bool {
        self.source(mount).is_err()
    }

    /// Whether its `/etc` was made from just these.
    pub(super) fn has_etc(&self, system: &[etc::Entry]) -> bool {
        !self.refused.etc && system.iter().filter(|it| it.is_in_etc()).eq(&self.plan.etc)
    }

    pub(super) fn namespaces(&self) -> (Arc<OwnedFd>, Arc<OwnedFd>) {
        (self.user.clone(), self.mount.clone())
    }

    pub(super) fn files() -> PathBuf {
        Path::new(SCRATCH).join("files")
    }

    /// Where a mount's files are in this namespace. An overlay's are in its view.
    pub(super) fn source(&self, mount: &Mount) -> Result<PathBuf, Error> {
        let folder = &mount.path;
        if mount.access != Access::Overlay {
            return Ok(folder.clone());
        }
        let index = self.plan.overlays.iter().position(|other| other == folder);
        let index = index.filter(|index| !self.refused.overlays.contains(index));
        let index = index.ok_or("the workspace was made without it");
        Ok(format!("{SCRATCH}/view{}", index.step(overlaying(folder))?).into())
    }
}

impl Plan {
    pub fn new(disk: u64, mounts: &[Mount]) -> Self {
        let overlays = mounts.iter().filter(|mount| mount.access == Access::Overlay);
        Self {
            disk,
            overlays: overlays.map(|mount| mount.path.clone()).collect(),
            etc: system::paths(false).0.into_iter().filter(etc::Entry::is_in_etc).collect(),
            is_lenient: false,
        }
    }

    pub fn lenient(self) -> Self {
        Self { is_lenient: true, ..self }
    }

    pub fn carry_out(self, mut socket: &UnixStream) -> Result<(), Error> {
        enter_namespaces().step("make a user namespace")?;
        let follow = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
        mount_change("/", follow).step("detach from the host's mounts")?;
        protect_devices().step("make /dev read-only")?;
        let options = format!("size={},nr_inodes={},mode=700", self.disk, max_files(self.disk));
        mount_new("tmpfs", SCRATCH, options).step("mount the scratch space")?;
        fs::create_dir(Workspace::files()).step("make the workspace")?;
        rustix::fs::mkdir(covers::FOLDER, rustix::fs::Mode::RWXU).step("make the workspace")?;
        let mut refused = Refused::default();
        for (index, folder) in self.overlays.iter().enumerate() {
            match overlay(index, folder) {
                Err(_) if self.is_lenient => refused.overlays.push(index),
                made => made.step(overlaying(folder))?,
            }
        }
        refused.etc = etc::make(&self.etc).is_err();
        let open =
            |name| File::open(format!("/proc/self/ns/{name}")).step("keep the namespaces open");
        channel::say_ready(socket, &[open("user")?.as_fd(), open("mnt")?.as_fd()])?;
        socket.write_all(&serde_json::to_vec(&refused).step("report")?).step("report")
    }
}

/// An empty file takes no disk, and still takes the kernel's memory.
pub(super) fn max_files(disk: u64) -> u64 {
    disk / 4096 + 1024
}

fn overlaying(folder: &Path) -> String {
    format!("overlay {}", folder.display())
}

fn enter_namespaces() -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    // SAFETY: these two flags change nothing that Rust relies on, and there is one thread.
    if unsafe { libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS) } != 0 {
        return Err(io::Error::last_os_error());
    }
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

/// Bubblewrap passes on the host's own `/dev/null`, which code run by root could `chmod`. On a
/// read-only mount a device still works.
fn protect_devices() -> io::Result<()> {
    covers::set_read_only(&layout::open(Path::new("/dev"))?, true, 0)
}

fn overlay(index: usize, folder: &Path) -> io::Result<()> {
    // By descriptor, so that no link can be slipped in and no comma in a name is an option.
    let lower = layout::open(folder)?;
    let [upper, work, view] =
        ["upper", "work", "view"].map(|name| format!("{SCRATCH}/{name}{index}"));
    [&upper, &work, &view].into_iter().try_for_each(fs::create_dir)?;
    let lower = format!("lowerdir=/proc/self/fd/{}", lower.as_raw_fd());
    mount_new("overlay", &view, format!("{lower},upperdir={upper},workdir={work},userxattr"))
}

fn mount_new(kind: &str, at: &str, options: String) -> io::Result<()> {
    Ok(mount(kind, at, kind, MountFlags::NOSUID | MountFlags::NODEV, &*CString::new(options)?)?)
}
