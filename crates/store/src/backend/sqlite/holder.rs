//! Naming the process that keeps the store locked.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use leastwise_core::text::printable;

use crate::Fault;

/// The byte of the `-shm` file that a writer locks.
const WRITE_LOCK: &str = "120";

pub fn locked(file: &Path) -> Fault {
    let Some(id) = holder(file) else {
        return Fault("another process keeps it locked".into());
    };
    let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default();
    let field = |name| status.lines().find_map(|it| it.strip_prefix(name)).map_or("", str::trim);
    let advice = match field("State:").starts_with(['T', 't']) {
        true => format!(", and is stopped; let it go on with `kill -CONT {id}`, or end it"),
        false => String::new(),
    };
    Fault(format!("process {id} ({}) keeps it locked{advice}", printable(field("Name:"))))
}

/// From the kernel's list, since closing a descriptor of that file would drop this process's locks.
fn holder(file: &Path) -> Option<u32> {
    let inode = format!(":{}", file.with_extension("db-shm").metadata().ok()?.ino());
    fs::read_to_string("/proc/locks").ok()?.lines().find_map(|line| {
        match Vec::from_iter(line.split_whitespace())[..] {
            [_, "POSIX", _, "WRITE", id, at, WRITE_LOCK, _] if at.ends_with(&inode) => {
                id.parse().ok()
            }
            _ => None,
        }
    })
}
