//! The local disk, as the core sees it.

pub mod private;
mod spelling;

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use leastwise_core::{Disk, FileKind, FolderEntry, Variables};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_ENTRIES: usize = 16_384;

pub struct LocalDisk;

impl Disk for LocalDisk {
    fn read(&self, path: &str) -> Result<String, String> {
        let mut text = String::new();
        let read = fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES).read_to_string(&mut text));
        read.map(|_| text).map_err(|error| error.to_string())
    }

    fn resolve(&self, path: &str) -> Result<String, String> {
        spelling::resolve(path)
    }

    fn exists(&self, path: &str) -> bool {
        fs::symlink_metadata(path).is_ok()
    }

    fn kind(&self, path: &str) -> Option<FileKind> {
        let found = fs::metadata(path).ok()?;
        match found.permissions().mode() & 0o111 {
            _ if found.is_dir() => Some(FileKind::Folder),
            _ if !found.is_file() => None,
            0 => Some(FileKind::Plain),
            _ => Some(FileKind::Executable),
        }
    }

    fn head(&self, path: &str, max_bytes: usize) -> Option<String> {
        // Opening a pipe would wait for its writer.
        self.kind(path).filter(|kind| *kind != FileKind::Folder)?;
        let mut bytes = Vec::new();
        fs::File::open(path).ok()?.take(max_bytes as u64).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn entries(&self, folder: &str) -> Vec<FolderEntry> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_ENTRIES);
        let entry = |entry: fs::DirEntry| {
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            Some(FolderEntry { name: entry.file_name().into_string().ok()?, is_link })
        };
        entries.filter_map(entry).collect()
    }

    fn environment(&self) -> Variables {
        std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect()
    }

    fn working_folder(&self) -> Option<String> {
        std::env::current_dir().ok()?.into_os_string().into_string().ok()
    }

    fn home(&self) -> Option<String> {
        let user = rustix::process::getuid().as_raw().to_string();
        self.read("/etc/passwd").ok()?.lines().find_map(|line| {
            let mut fields = line.split(':');
            (fields.nth(2)? == user).then(|| fields.nth(2).map(String::from))?
        })
    }
}

/// A path from the command line, as the disk spells it.
pub fn resolve(path: &Path) -> Result<String, crate::Error> {
    let absolute = std::path::absolute(path).map_err(|error| crate::Error::file(path, error))?;
    let text =
        absolute.to_str().ok_or_else(|| crate::Error::file(path, "the path is not UTF-8"))?;
    LocalDisk.resolve(text).map_err(|cause| crate::Error::file(path, format!("the path {cause}")))
}
