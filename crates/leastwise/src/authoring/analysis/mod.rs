//! Questions about a policy that run no agent: what it allows, what a change adds, and what of it
//! was ever used.

pub mod changes;
mod cover;
pub mod dangers;
mod exposure;
pub mod findings;
mod flow;
pub mod graph;
pub mod learn;
pub mod rehearsal;
pub mod reports;
pub mod sources;

use leastwise_core::Disk;
use leastwise_core::policy::Policy;
use leastwise_engine::base::disk::LocalDisk;

use crate::Error;

/// Loads `text` as if it stood in `file`, so that its relative paths mean the same.
pub fn load_as(shown: &str, file: &str, text: &str) -> Result<Policy, Error> {
    Ok(Policy::load(shown, file, &DiskWithText { file, text })?)
}

struct DiskWithText<'a> {
    file: &'a str,
    text: &'a str,
}

impl Disk for DiskWithText<'_> {
    fn read(&self, path: &str) -> Result<String, String> {
        if path == self.file { Ok(self.text.into()) } else { LocalDisk.read(path) }
    }

    fn resolve(&self, path: &str) -> Result<String, String> {
        LocalDisk.resolve(path)
    }

    fn exists(&self, path: &str) -> bool {
        LocalDisk.exists(path)
    }

    fn home(&self) -> Option<String> {
        LocalDisk.home()
    }
}
