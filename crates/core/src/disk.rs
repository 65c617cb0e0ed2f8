//! The local machine, as the core is allowed to see it.

/// What loading a policy and checking a path need to know about the local machine. The provided
/// methods describe a machine with nothing on it but policies.
pub trait Disk {
    /// The text of a file.
    fn read(&self, path: &str) -> Result<String, String>;

    /// The one spelling of an absolute path, with no link, `.` or `..` in it. It need not exist.
    fn resolve(&self, path: &str) -> Result<String, String>;

    /// Whether anything stands at this path.
    fn exists(&self, path: &str) -> bool;

    /// What a path leads to, through any links.
    fn kind(&self, _path: &str) -> Option<FileKind> {
        None
    }

    /// The start of a regular file, with whatever isn't UTF-8 replaced.
    fn head(&self, _path: &str, _max_bytes: usize) -> Option<String> {
        None
    }

    /// What a folder holds.
    fn entries(&self, _folder: &str) -> Vec<FolderEntry> {
        Vec::new()
    }

    /// The runtime's own environment variables.
    fn environment(&self) -> Variables {
        Variables::new()
    }

    /// The runtime's own working folder, which a host that started it shares.
    fn working_folder(&self) -> Option<String> {
        None
    }

    /// The account's home folder, which `~` means to a program that has no `HOME`.
    fn home(&self) -> Option<String> {
        None
    }
}

pub type Variables = std::collections::BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileKind {
    Folder,
    Executable,
    Plain,
}

pub struct FolderEntry {
    pub name: String,
    pub is_link: bool,
}
