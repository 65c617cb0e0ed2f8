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
    let path = Path::new(path);
    let resolved = walk(PathBuf::new(), path, &mut 0)?;
    // The kernel applies `..` after a link, and many servers before it.
    if path.components().any(|part| part == Component::ParentDir)
        && resolved != walk(PathBuf::new(), &collapse(path), &mut 0)?
    {
        return Err("has a `..` after a link, which servers read in different ways".into());
    }
    resolved.into_os_string().into_string().map_err(|_| "leads to a name that is not UTF-8".into())
}

/// Unlike `canonicalize`, this goes on where a file doesn't exist yet, and follows a dangling link.
fn walk(mut at: PathBuf, path: &Path, links: &mut usize) -> Result<PathBuf, &'static str> {
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(at.pop()),
            Component::RootDir | Component::Prefix(_) => at.push(part),
            Component::Normal(name) => match fs::read_link(at.join(name)) {
                Ok(_) if *links >= MAX_LINKS => return Err("passes through too many links"),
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
