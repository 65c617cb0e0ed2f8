//! The sandbox's namespaces and files, as arguments for bubblewrap.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, fstat, openat2};

use super::{Step, Workspace, covers};
use crate::{Access, Error, Mount, Spec, WORKSPACE};

/// Of `/etc`, only what programs need in order to run. Root could read the rest, `shadow` included.
#[rustfmt::skip]
const SYSTEM: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64",
    "/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl/certs", "/etc/ssl/cert.pem",
    "/etc/ca-certificates/extracted", "/etc/pki/ca-trust/extracted", "/etc/pki/tls/certs",
    "/etc/pki/tls/cert.pem",
];

/// Scratch space beside the workspace, which is new for each program.
pub const TEMPORARY: [&str; 2] = ["/tmp", "/dev/shm"];

/// The sandbox has its own of these, which no mount may replace or reach into.
const OWN: [&str; 4] = ["/proc", "/dev", "/sys", HELPER];
const HELPER: &str = "/.leastwise";

/// Files that process 1 writes in `/tmp`, and that these names link to.
pub const GENERATED: [(&str, &str); 2] =
    [("/etc/hosts", "/tmp/.hosts"), ("/etc/passwd", "/tmp/.passwd")];

#[derive(Default)]
struct Arguments(Vec<OsString>);

impl Arguments {
    fn add(&mut self, option: &str, values: &[&dyn AsRef<OsStr>]) {
        self.0.push(option.into());
        self.0.extend(values.iter().map(|value| value.as_ref().to_owned()));
    }
}

/// What is seen at each path: where it comes from, and whether it can be written.
type Binds = BTreeMap<PathBuf, (PathBuf, bool)>;

pub fn arguments(
    spec: &Spec,
    workspace: &Workspace,
    helper: &Path,
) -> Result<Vec<OsString>, Error> {
    let mut all = Arguments::default();
    for option in ["user", "pid", "ipc", "net", "uts", "cgroup"] {
        all.add(&format!("--unshare-{option}"), &[]);
    }
    for option in ["--die-with-parent", "--new-session", "--as-pid-1"] {
        all.add(option, &[]);
    }
    all.add("--cap-drop", &[&"ALL"]);
    all.add("--hostname", &[&"sandbox"]);
    all.add("--proc", &[&"/proc"]);
    all.add("--dev", &[&"/dev"]);
    for folder in TEMPORARY {
        all.add("--size", &[&spec.limits.disk.to_string(), &"--tmpfs", &folder]);
    }
    if spec.excepted.is_empty() {
        all.add("--ro-bind", &[&helper, &HELPER]);
    } else {
        all.add("--ro-bind", &[&OsStr::from_bytes(covers::HELPER.to_bytes()), &HELPER]);
        all.add("--ro-bind", &[&OsStr::from_bytes(covers::PINS.to_bytes()), &"/dev/.pins"]);
    }

    let mut binds = Binds::from([(WORKSPACE.into(), (Workspace::files(), true))]);
    let is_mounted = |path: &Path| spec.mounts.iter().any(|mount| path.starts_with(&mount.path));
    for path in SYSTEM.iter().map(Path::new).filter(|path| !is_mounted(path)) {
        match path.read_link() {
            Ok(target) => all.add("--symlink", &[&target, &path]),
            Err(_) => binds.extend(path.exists().then(|| (path.into(), (path.into(), false)))),
        }
    }
    for (name, file) in GENERATED.into_iter().filter(|(name, _)| !is_mounted(Path::new(name))) {
        all.add("--symlink", &[&file, &name]);
    }
    for mount @ Mount { path, access } in &spec.mounts {
        check(path, spec).step(mounting(path))?;
        binds.insert(path.clone(), (workspace.source(mount)?, *access != Access::Read));
    }
    let mut hidden = showing(&spec.hidden, &binds);
    hidden.retain(|path| !spec.excepted.iter().any(|above| path.starts_with(above)));
    for path in spec.mounts.iter().map(|mount| mount.path.as_path()).chain(hidden.iter().copied()) {
        pin(path, &mut binds);
    }
    // Bubblewrap makes the folders on the way to a mount, and would follow a link that code had
    // left in the workspace to the host's files. So it makes them in a `tmpfs` of their own.
    let mut stubs = BTreeSet::new();
    for (path, (source, writable)) in &binds {
        let top = path.ancestors().skip(1).find(|above| above.parent() == Some(WORKSPACE.as_ref()));
        if let Some(top) = top.filter(|top| !binds.contains_key(*top) && stubs.insert(*top)) {
            all.add("--tmpfs", &[&top]);
        }
        all.add(if *writable { "--bind" } else { "--ro-bind" }, &[source, path]);
    }
    for path in hidden {
        match path.is_dir() {
            true => all.add("--tmpfs", &[&path, &"--remount-ro", &path]),
            false => all.add("--ro-bind", &[&"/dev/null", &path]),
        }
    }
    for folder in stubs.into_iter().chain(["/proc", "/dev", "/"].map(Path::new)) {
        all.add("--remount-ro", &[&folder]);
    }
    all.add("--", &[&HELPER]);
    Ok(all.0)
}

fn check(path: &Path, spec: &Spec) -> Result<(), &'static str> {
    let overlaps = |own: &&str| path.starts_with(own) || Path::new(own).starts_with(path);
    if OWN.iter().any(overlaps) || [WORKSPACE, "/tmp"].map(Path::new).contains(&path) {
        return Err("the sandbox has its own; name a folder elsewhere, or one inside it");
    }
    if spec.excepted.iter().any(|other| path.starts_with(other)) {
        return Err("it is excepted, or can't be searched for what is");
    }
    match spec.hidden.iter().any(|other| path.starts_with(other)) {
        true => Err("it is kept from every sandbox"),
        false => Ok(()),
    }
}

/// The hidden paths that a mount would show.
fn showing<'a>(hidden: &'a [PathBuf], binds: &Binds) -> BTreeSet<&'a Path> {
    let shows = |path: &&Path| {
        let is_covered =
            path.ancestors().skip(1).any(|above| hidden.iter().any(|other| other == above));
        let top = path.ancestors().find(|above| binds.contains_key(*above));
        // The workspace is not the host's folder of the same name.
        !is_covered && top.is_some_and(|top| top != Path::new(WORKSPACE)) && path.exists()
    };
    hidden.iter().map(PathBuf::as_path).filter(shows).collect()
}

/// Makes a mount point of each writable folder on the way to `path`. Those can't be renamed, to
/// make room for a replacement of what is hidden or read-only there.
fn pin(path: &Path, binds: &mut Binds) {
    let nearest =
        path.ancestors().skip(1).find_map(|above| Some((above, binds.get(above)?.clone())));
    let Some((top, (source, true))) = nearest.filter(|(top, _)| *top != Path::new(WORKSPACE))
    else {
        return;
    };
    for folder in path.ancestors().skip(1) {
        binds.extend(
            folder
                .strip_prefix(top)
                .map(|rest| (folder.into(), (source.join(rest).components().collect(), true))),
        );
    }
}

/// The device and inode of each mount. Bubblewrap follows links, so process 1 compares these with
/// what it got, in case one was slipped in between.
pub fn identities(mounts: &[Mount]) -> Result<Vec<(PathBuf, u64, u64)>, Error> {
    let identify = |Mount { path, .. }: &Mount| {
        let file = open(path).and_then(|file| Ok(fstat(file)?)).step(mounting(path))?;
        Ok((path.clone(), file.st_dev, file.st_ino))
    };
    mounts.iter().filter(|mount| mount.access != Access::Overlay).map(identify).collect()
}

pub fn open(path: &Path) -> io::Result<OwnedFd> {
    Ok(openat2(
        CWD,
        path,
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?)
}

pub fn mounting(path: &Path) -> String {
    format!("mount {}", path.display())
}
