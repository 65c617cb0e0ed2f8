//! The system's files that every sandbox sees, and those that it has its own of.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::process::{getgid, getuid};

use super::etc::Entry;
use crate::{OWN_FILES, Spec, WORKSPACE};

#[rustfmt::skip]
const PROGRAMS: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64",
    "/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl/certs", "/etc/ssl/cert.pem",
    "/etc/ca-certificates/extracted", "/etc/pki/ca-trust/extracted", "/etc/pki/tls/certs",
    "/etc/pki/tls/cert.pem", "/etc/pki/java",
];
const SHELL_PROGRAMS: [&str; 2] = ["/opt", "/nix/store"];

/// Of the rest of `/etc`, what programs need in order to run, and what is no place for secrets, as
/// Maven's `settings.xml` is. Root could read all of it, `shadow` included.
#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    "bash.bashrc", "crypto-policies", "debian_version", "fonts", "gai.conf", "groff", "inputrc",
    "ld.so.conf", "ld.so.conf.d", "locale.alias", "localtime", "lsb-release", "m2.conf", "magic",
    "manpath.config", "matplotlibrc", "maven/logging", "maven/m2.conf", "maven/toolchains.xml",
    "mime.types", "mtab", "networks", "os-release", "papersize", "protocols", "rpc", "services",
    "shells", "ssl/openssl.cnf", "terminfo", "texmf", "timezone", "xml",
];
/// And what starts so, since these have a version in their names.
const VERSIONED: [&str; 5] = ["ImageMagick", "java", "perl", "python", "ruby"];

/// Names in `/etc` that link to files of process 1's.
pub const GENERATED: [&str; 3] = ["hosts", "passwd", "group"];

/// The paths to show, and what lies in them that the system keeps from ordinary users.
pub fn paths(for_shell: bool) -> (Vec<Entry>, Vec<PathBuf>) {
    let mut paths = Vec::from_iter(SETTINGS.iter().map(|name| Path::new("/etc").join(name)));
    let entries = fs::read_dir("/etc").into_iter().flatten().flatten();
    let is_wanted = |entry: &fs::DirEntry| {
        VERSIONED.iter().any(|start| entry.file_name().to_string_lossy().starts_with(start))
    };
    paths.extend(entries.filter(is_wanted).map(|entry| entry.path()));
    let private = private_among(paths.clone());
    paths.retain(|path| !private.contains(path));
    let more = SHELL_PROGRAMS.iter().filter(|_| for_shell);
    paths.extend(PROGRAMS.iter().chain(more).map(PathBuf::from));
    (paths.into_iter().filter_map(Entry::read).collect(), private)
}

fn private_among(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut private = Vec::new();
    while let Some(path) = paths.pop() {
        let Ok(file) = path.symlink_metadata() else { continue };
        let needed = if file.is_dir() { libc::S_IROTH | libc::S_IXOTH } else { libc::S_IROTH };
        if file.permissions().mode() & needed != needed {
            private.push(path);
        } else if file.is_dir() {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            // Anyone may read a link.
            let is_link = |it: &fs::DirEntry| it.file_type().is_ok_and(|kind| kind.is_symlink());
            paths.extend(entries.filter(|it| !is_link(it)).map(|it| it.path()));
        }
    }
    private
}

/// The host's groups, without their passwords and members.
pub fn groups() -> String {
    let text = fs::read_to_string("/etc/group").unwrap_or_default();
    let bare = |line: &str| {
        let mut fields = line.split(':');
        Some(format!("{}:x:{}:\n", fields.next()?, fields.nth(1)?))
    };
    text.lines().filter_map(bare).collect()
}

/// Where each of [`GENERATED`] lies, and its text.
pub fn generate(spec: &Spec, groups: &str) -> impl Iterator<Item = (PathBuf, String)> {
    let (user, group) = (getuid().as_raw(), getgid().as_raw());
    let (name, home, program) = match &spec.shell {
        Some(shell) => (shell.user.as_str(), shell.home.to_string_lossy(), "/bin/bash"),
        None => ("agent", WORKSPACE.into(), "/bin/sh"),
    };
    // The files of every other user are seen as nobody's.
    let nobody = "nobody:x:65534:65534::/nonexistent:/bin/false\n";
    let mut groups = groups.to_owned();
    if !groups.contains(&format!(":x:{group}:")) {
        groups += &format!("{name}:x:{group}:\n");
    }
    let texts = [
        "127.0.0.1 localhost sandbox\n::1 localhost\n".into(),
        format!("{name}:x:{user}:{group}::{home}:{program}\n{nobody}"),
        groups,
    ];
    GENERATED.map(|name| Path::new(OWN_FILES).join(name)).into_iter().zip(texts)
}
