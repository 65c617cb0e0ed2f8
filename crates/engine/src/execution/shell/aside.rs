//! Moving a file out of a project, where a command may be changing the folders meanwhile.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use leastwise_sandbox::open_unlinked;
use leastwise_store::ids;

/// Moves `path` into a new folder in `store`, and says where it is now.
pub fn set_aside(path: &Path, top: &Path, store: &Path) -> io::Result<PathBuf> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    open_up(path, top);
    let (held, id) = (open_unlinked(folder)?, ids::fresh("aside"));
    // First to a name that runs nothing, which can't fail for want of room elsewhere.
    let renamed = through(&held).join(&id);
    fs::rename(through(&held).join(name), &renamed)?;
    let target = store.join(&id).join(name);
    let moved = fs::create_dir_all(store.join(&id)).and_then(|()| {
        fs::rename(&renamed, &target).or_else(|_| {
            copy(&renamed, &target, 0)?;
            fs::remove_dir_all(&renamed).or_else(|_| fs::remove_file(&renamed))
        })
    });
    Ok(if moved.is_ok() { target } else { folder.join(id) })
}

/// Makes a file that is missing, and the folders above it. A command may hold the old one open.
pub fn write_anew(path: &Path, text: &str) -> io::Result<()> {
    let place = |path: &Path| {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        open_unlinked(folder).map(|held| (through(&held).join(name), held))
    };
    let missing = path.ancestors().skip(1).take_while(|it| it.symlink_metadata().is_err());
    for folder in Vec::from_iter(missing).into_iter().rev() {
        fs::create_dir(&place(folder)?.0)?;
    }
    fs::File::create_new(&place(path)?.0)?.write_all(text.as_bytes())
}

/// Gives the owner back the use of the folders down to `path`, which a command can take away.
pub fn open_up(path: &Path, top: &Path) {
    let folders = Vec::from_iter(path.ancestors().take_while(|it| it.starts_with(top)));
    for held in folders.into_iter().rev().map_while(|it| open_unlinked(it).ok()) {
        let mode = fs::metadata(through(&held)).ok().filter(|it| it.is_dir());
        if let Some(mode) = mode.map(|it| it.permissions().mode()).filter(|it| it & 0o700 != 0o700)
        {
            drop(fs::set_permissions(through(&held), Permissions::from_mode(mode | 0o700)));
        }
    }
}

fn through(held: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", held.as_raw_fd()).into()
}

fn copy(from: &Path, to: &Path, depth: usize) -> io::Result<()> {
    let kind = from.symlink_metadata()?.file_type();
    if kind.is_symlink() {
        symlink(from.read_link()?, to)
    } else if kind.is_dir() && depth < 64 {
        fs::create_dir(to)?;
        fs::read_dir(from)?.try_for_each(|entry| {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name), depth + 1)
        })
    } else if kind.is_file() {
        fs::copy(from, to).map(drop)
    } else {
        Err(ErrorKind::Unsupported.into())
    }
}
