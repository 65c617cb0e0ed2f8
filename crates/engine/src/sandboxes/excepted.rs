//! Finding the files in a sandbox's mounts that it must not see.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use leastwise_core::calls::exceptions::Exceptions;
use leastwise_core::refusal::{Code, Refusal};

/// How many files and folders one search looks at.
const MAX_ENTRIES: usize = 1_000_000;
/// Each becomes a mount of its own. A folder counts once, whatever it holds.
const MAX_FOUND: usize = 1000;

/// What to cover in these mounts: each excepted file or folder, each other name of such a file, and
/// each folder that can't be searched. No link is followed.
pub fn find(mounts: &[PathBuf], exceptions: &Exceptions) -> Result<Vec<PathBuf>, Refusal> {
    let mut search = Search::default();
    let (inside, open): (Vec<_>, Vec<_>) = mounts.iter().partition(|top| exceptions.hides(top));
    search.found.extend(inside.into_iter().cloned());
    let is_outermost = |top: &&Path| !open.iter().any(|it| it != top && top.starts_with(it));
    let tops = BTreeSet::from_iter(open.iter().map(|top| top.as_path()).filter(is_outermost));
    for top in tops.iter().filter(|top| exceptions.bear_on(top)) {
        search.walk(top, |path, entry| match exceptions.hides_entry(path) {
            true => Next::Cover,
            false if is_folder(entry) && exceptions.bear_on(path) => Next::Enter,
            false => Next::RightInUse,
        })?;
    }
    let linked = search.linked_files()?;
    if !linked.is_empty() {
        let inodes = HashSet::<_>::from_iter(linked.iter().map(|(_, inode)| *inode));
        let is_linked = |path: &Path| identity(path).is_some_and(|file| linked.contains(&file));
        let covered = search.found.clone();
        search.found.extend(open.iter().filter(|top| is_linked(top)).map(|top| (*top).clone()));
        for top in tops {
            search.walk(top, |path, entry| match is_folder(entry) {
                true if !covered.contains(path) => Next::Enter,
                false if inodes.contains(&entry.ino()) && is_linked(path) => Next::Cover,
                _ => Next::RightInUse,
            })?;
        }
    }
    Ok(search.found.into_iter().collect())
}

#[derive(Default)]
struct Search {
    found: BTreeSet<PathBuf>,
    entries: usize,
}

enum Next {
    Cover,
    Enter,
    RightInUse,
}

impl Search {
    fn walk(
        &mut self,
        top: &Path,
        mut next: impl FnMut(&Path, &fs::DirEntry) -> Next,
    ) -> Result<(), Refusal> {
        let mut folders = vec![top.to_owned()];
        while let Some(folder) = folders.pop() {
            let entries = match fs::read_dir(&folder) {
                Ok(entries) => entries,
                Err(error) if is_gone(&error) => continue,
                // Code could make it readable again, or know a name in it.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    self.cover(top, folder)?;
                    continue;
                }
                Err(error) => return Err(failed(top, error)),
            };
            for entry in entries {
                let entry = entry.map_err(|error| failed(top, error))?;
                self.entries += 1;
                if self.entries > MAX_ENTRIES {
                    return Err(failed(
                        top,
                        format!("the search takes over {MAX_ENTRIES} entries"),
                    ));
                }
                let path = entry.path();
                match next(&path, &entry) {
                    Next::Cover => self.cover(top, path)?,
                    Next::Enter => folders.push(path),
                    Next::RightInUse => {}
                }
            }
        }
        Ok(())
    }

    fn cover(&mut self, top: &Path, path: PathBuf) -> Result<(), Refusal> {
        self.found.insert(path);
        match self.found.len() > MAX_FOUND {
            true => Err(failed(top, format!("there are over {MAX_FOUND} such files"))),
            false => Ok(()),
        }
    }

    /// The device and inode of each file that was found, or lies in a folder that was, and that has
    /// another name.
    fn linked_files(&mut self) -> Result<HashSet<(u64, u64)>, Refusal> {
        let (found, mut linked) = (self.found.clone(), HashSet::new());
        for top in &found {
            linked.extend(identity(top));
            if top.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                self.walk(top, |path, entry| {
                    linked.extend(identity(path));
                    if is_folder(entry) { Next::Enter } else { Next::RightInUse }
                })?;
            }
        }
        // Whatever couldn't be searched there is covered already.
        self.found = found;
        Ok(linked)
    }
}

/// Of a file with several names.
fn identity(path: &Path) -> Option<(u64, u64)> {
    let file = path.symlink_metadata().ok().filter(|it| it.is_file() && it.nlink() > 1)?;
    Some((file.dev(), file.ino()))
}

/// In doubt it is, so that it gets searched.
fn is_folder(entry: &fs::DirEntry) -> bool {
    entry.file_type().map_or(true, |kind| kind.is_dir())
}

fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn failed(top: &Path, cause: impl std::fmt::Display) -> Refusal {
    let reason = format!("can't find the files in {} that `except` hides: {cause}", top.display());
    Refusal::new(Code::SandboxUnavailable, reason).with_fix(
        "mount smaller folders, or list a whole folder under `except` in place of its files",
    )
}
