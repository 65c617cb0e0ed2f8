//! The sandbox's namespaces and files, as arguments for bubblewrap.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, fstat, openat2};

use super::{Step, Workspace, covers, etc, live_covers, system};
use crate::{Access, Error, Mount, OWN_FILES, Spec, WORKSPACE};

/// Scratch space beside the workspace, which is new for each program.
pub const TEMPORARY: [&str; 2] = ["/tmp", "/dev/shm"];

/// The sandbox has its own of these, which no mount may replace or reach into.
const OWN: [&str; 4] = ["/proc", "/dev", "/sys", HELPER];
const HELPER: &str = "/.leastwise";
const OWN_FILES_SIZE: &str = "16777216";

/// Where the workspace's files are seen.
pub fn scratch(spec: &Spec) -> &'static Path {
    Path::new(if spec.shell.is_some() { "/tmp" } else { WORKSPACE })
}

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
    let scratch = scratch(spec);
    let size = spec.limits.disk.to_string();
    for folder in TEMPORARY.into_iter().filter(|folder| Path::new(folder) != scratch) {
        all.add("--size", &[&size, &"--tmpfs", &folder]);
    }
    all.add("--size", &[&OWN_FILES_SIZE, &"--tmpfs", &OWN_FILES]);
    if spec.shell.is_some() {
        all.add("--perms", &[&"0000", &"--tmpfs", &live_covers::FOLDER]);
        all.add("--remount-ro", &[&live_covers::FOLDER]);
    }
    if spec.excepted.is_empty() {
        all.add("--ro-bind", &[&helper, &HELPER]);
    } else {
        all.add("--ro-bind", &[&OsStr::from_bytes(covers::HELPER.to_bytes()), &HELPER]);
        all.add("--ro-bind", &[&OsStr::from_bytes(covers::PINS.to_bytes()), &"/dev/.pins"]);
    }

    let mut binds = Binds::from([(scratch.into(), (Workspace::files(), true))]);
    let is_mounted = |path: &Path| spec.mounts.iter().any(|mount| path.starts_with(&mount.path));
    let (system, mut private) = system::paths(spec.shell.is_some());
    let home = spec.shell.as_ref().map(|shell| &shell.home);
    let mut added = spec.mounts.iter().map(|it| &it.path).chain(spec.links.iter().map(|it| &it.0));
    let has_etc = workspace.has_etc(&system)
        && !added.any(|path| path.starts_with("/etc"))
        && !home.is_some_and(|home| home.starts_with("/etc"));
    let is_ready = |path: &Path| has_etc && path.starts_with("/etc");
    let mut own = Vec::from_iter(OWN.iter().map(PathBuf::from));
    for etc::Entry { path, target, .. } in system.into_iter().filter(|it| !is_mounted(&it.path)) {
        match target {
            Some(_) if is_ready(&path) => {}
            Some(target) => all.add("--symlink", &[&target, &path]),
            None => drop(binds.insert(path.clone(), (path.clone(), false))),
        }
        own.push(path);
    }
    private.retain(|path| own.iter().any(|top| path.starts_with(top)) && !is_mounted(path));
    for name in system::GENERATED {
        let path = Path::new("/etc").join(name);
        if !is_mounted(&path) && !has_etc {
            all.add("--symlink", &[&Path::new(OWN_FILES).join(name), &path]);
            own.push(path);
        }
    }
    for mount @ Mount { path, access } in &spec.mounts {
        check(path, spec, scratch).step(mounting(path))?;
        binds.insert(path.clone(), (workspace.source(mount)?, *access != Access::Read));
    }
    // A shell's paths are covered and pinned once it runs.
    let mut hidden = BTreeSet::new();
    if spec.shell.is_none() {
        hidden = showing(&spec.hidden, &binds);
        hidden.retain(|path| !spec.excepted.iter().any(|above| path.starts_with(above)));
        for path in spec.mounts.iter().map(|it| it.path.as_path()).chain(hidden.iter().copied()) {
            pin(path, &mut binds);
        }
    }
    let is_bound = |link: &Path| {
        let top = link
            .ancestors()
            .find(|it| binds.contains_key(*it) || home.is_some_and(|home| home == it));
        top.is_some_and(|top| top == link || top != scratch && binds.contains_key(top))
    };
    // The workspace may hold that name already, so process 1 tries to make a link there.
    let is_free = |at: &Path| {
        let overlaps = |own: &PathBuf| at.starts_with(own) || own.starts_with(at);
        !(is_bound(at)
            || own.iter().any(overlaps)
            || at == Path::new("/tmp")
            || at.parent() == Some(scratch))
    };
    let links = spec.links.iter().filter(|(at, _)| is_free(at));
    let links = BTreeMap::from_iter(links.map(|(at, target)| (at, target)));
    // Bubblewrap makes the folders on the way to a mount, and would follow a link that code had
    // left in the workspace to the host's files. So it makes them in a `tmpfs` of their own.
    let mut stubs = BTreeSet::new();
    for path in BTreeSet::from_iter(binds.keys().chain(home).chain(links.keys().copied())) {
        let top = path.ancestors().skip(1).find(|above| above.parent() == Some(scratch));
        let is_own = |top: &Path| binds.contains_key(top) || home.is_some_and(|home| home == top);
        if let Some(top) = top.filter(|top| !is_own(top) && stubs.insert(*top)) {
            all.add("--size", &[&size, &"--tmpfs", &top]);
        }
        match (binds.get(path), links.get(path)) {
            _ if is_ready(path) => {}
            (Some((source, true)), _) => all.add("--bind", &[source, path]),
            (Some((source, false)), _) => all.add("--ro-bind", &[source, path]),
            (None, Some(target)) => all.add("--symlink", &[target, path]),
            (None, None) => all.add("--size", &[&size, &"--tmpfs", path]),
        }
    }
    if has_etc {
        all.add("--ro-bind", &[&etc::FOLDER, &"/etc"]);
    }
    stubs.retain(|_| spec.shell.is_none());
    private.retain(|path| !hidden.iter().any(|above| path.starts_with(above)));
    for path in private.iter().map(PathBuf::as_path).chain(hidden.iter().copied()) {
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

fn check(path: &Path, spec: &Spec, scratch: &Path) -> Result<(), &'static str> {
    let overlaps = |own: &&str| path.starts_with(own) || Path::new(own).starts_with(path);
    if OWN.iter().any(overlaps) || [scratch, Path::new("/tmp")].contains(&path) {
        return Err(
            "the sandbox has its own folder at that path; name a folder elsewhere, or one inside \
             it",
        );
    }
    if spec.shell.as_ref().is_some_and(|shell| shell.home == path) {
        return Err("a shell is never given the whole home folder; name a folder inside it");
    }
    if spec.excepted.iter().any(|other| path.starts_with(other)) {
        return Err(
            "an `except` list hides it, or it can't be searched for the files that `except` hides",
        );
    }
    match spec.hidden.iter().any(|other| path.starts_with(other)) {
        true => Err("Leastwise hides it from every sandbox"),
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

/// A handle on a path that holds no symbolic link.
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
