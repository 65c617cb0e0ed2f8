//! The one spelling of a path, with no link, `.` or `..` in it.

use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

const MAX_PATH_BYTES: usize = 4096;
const MAX_LINKS: usize = 40;

pub fn resolve(path: &str) -> Result<String, String> {
    if path.len() > MAX_PATH_BYTES || path.contains('\0') {
        return Err("is too long or holds a NUL".into());
    }
    let has_parent_part = path.split('/').any(|part| part == "..");
    let path = Path::new(path);
    let resolved = match path.parent().zip(path.file_name()) {
        Some((folder, name)) if is_spelt_plainly(folder) => {
            walk(folder.into(), name.as_ref(), &mut 0)?
        }
        _ => walk(PathBuf::new(), path, &mut 0)?,
    };
    // The kernel applies `..` after a link, and many servers before it.
    if has_parent_part && resolved != walk(PathBuf::new(), &collapse(path), &mut 0)? {
        return Err("has a `..` after a symbolic link, which servers read in different ways".into());
    }
    resolved.into_os_string().into_string().map_err(|_| "leads to a name that is not UTF-8".into())
}

/// Whether this is a folder, and already its one spelling. The kernel tells in one look-up, where
/// [`walk`] takes one for each part.
#[cfg(target_os = "linux")]
fn is_spelt_plainly(folder: &Path) -> bool {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

    let parts = folder.to_str().and_then(|text| text.strip_prefix('/'));
    let how = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    parts.is_some_and(|parts| parts.split('/').all(|part| !matches!(part, "" | "." | "..")))
        && openat2(CWD, folder, how, Mode::empty(), ResolveFlags::NO_SYMLINKS).is_ok()
}

#[cfg(not(target_os = "linux"))]
fn is_spelt_plainly(_: &Path) -> bool {
    false
}

/// Unlike `canonicalize`, this goes on where a file doesn't exist yet, and follows a dangling link.
fn walk(mut at: PathBuf, path: &Path, links: &mut usize) -> Result<PathBuf, &'static str> {
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(at.pop()),
            Component::RootDir | Component::Prefix(_) => at.push(part),
            Component::Normal(name) => match fs::read_link(at.join(name)) {
                Ok(_) if *links >= MAX_LINKS => {
                    return Err("passes through too many symbolic links");
                }
                Ok(target) => {
                    *links += 1;
                    at = walk(at, &target, links)?;
                }
                Err(error) => match error.kind() {
                    ErrorKind::NotFound if has_twin(&at, &name.to_string_lossy()) => {
                        return Err("differs from an existing name only in its Unicode form");
                    }
                    ErrorKind::InvalidInput | ErrorKind::NotFound | ErrorKind::NotADirectory => {
                        at.push(name)
                    }
                    _ => return Err("can't be looked up"),
                },
            },
        }
    }
    Ok(at)
}

/// Some servers take a missing name for an equivalent one that exists, which could be a link.
fn has_twin(folder: &Path, name: &str) -> bool {
    // These three are the only ASCII characters that another character normalises to.
    let may_have = !name.is_ascii() || name.contains(['K', ';', '`']);
    let entries = may_have.then(|| fs::read_dir(folder).ok()).flatten();
    entries
        .into_iter()
        .flatten()
        .flatten()
        .any(|entry| entry.file_name().to_string_lossy().nfc().eq(name.nfc()))
}

fn collapse(path: &Path) -> PathBuf {
    let mut collapsed = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(collapsed.pop()),
            part => collapsed.push(part),
        }
    }
    collapsed
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_path_resolves_as_it_would_part_by_part() -> std::io::Result<()> {
        let scratch = tempfile::tempdir()?;
        let top = scratch.path().canonicalize()?;
        fs::create_dir_all(top.join("a/a"))?;
        for folder in [top.clone(), top.join("a")] {
            fs::write(folder.join("file"), "")?;
            symlink("a", folder.join("link"))?;
            symlink("missing", folder.join("dangling"))?;
        }
        let names = ["a", "file", "link", "dangling", "missing", ".", ""];
        for [a, b, c] in names.map(|a| names.map(|b| names.map(|c| [a, b, c]))).concat().concat() {
            let path = format!("{}/{a}/{b}/{c}", top.display());
            let walked = walk(PathBuf::new(), path.as_ref(), &mut 0).map_err(String::from);
            assert_eq!(resolve(&path), walked.map(|it| it.display().to_string()), "{path}");
        }
        Ok(())
    }
}
