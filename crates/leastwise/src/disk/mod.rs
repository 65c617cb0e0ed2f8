//! The local disk, as the core sees it.

pub mod private;
mod spelling;

use std::fs;
use std::io::Read;
use std::path::Path;

use leastwise_core::Disk;

const MAX_FILE_BYTES: u64 = 16 << 20;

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
}

/// A path from the command line, as the disk spells it.
pub fn resolve(path: &Path) -> Result<String, crate::Error> {
    let absolute = std::path::absolute(path).map_err(|error| crate::Error::file(path, error))?;
    let text =
        absolute.to_str().ok_or_else(|| crate::Error::file(path, "the path is not UTF-8"))?;
    LocalDisk.resolve(text).map_err(|cause| crate::Error::file(path, format!("the path {cause}")))
}
