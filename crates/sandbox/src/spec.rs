//! What to run and within what, and how it ended.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub command: Vec<String>,
    /// The whole environment.
    pub env: Vec<(String, String)>,
    pub cwd: PathBuf,
    /// Files to make first, in `/tmp` or [`crate::OWN_FILES`], and their text.
    pub files: Vec<(PathBuf, String)>,
    pub mounts: Vec<Mount>,
    /// Symbolic links to make outside the mounts, each with its target.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Files and folders that stay out of sight, whichever mount they lie in.
    pub hidden: Vec<PathBuf>,
    /// Files and folders in the mounts that are seen as empty, and can't be changed or moved. Code
    /// may have made them, so they are never followed. Only the launcher needs them.
    #[serde(skip)]
    pub excepted: Vec<PathBuf>,
    /// Loopback addresses inside, whose connections come to the launcher.
    pub listen: Vec<SocketAddr>,
    pub limits: Limits,
    /// Use the launcher's standard streams, in place of pipes.
    pub inherit: bool,
    /// With this, there is no `command`: the sandbox lasts, and runs what its `Shell` is given.
    pub shell: Option<ShellLayout>,
}

/// What this kernel's Landlock can do beyond the least.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Abilities {
    /// Let a file be renamed or linked into another folder, from Linux 5.19.
    pub renames: bool,
    /// Keep a program from the Unix sockets that were made outside, from Linux 7.1.
    pub unix_sockets: bool,
}

impl Abilities {
    pub fn of_landlock(version: i64) -> Self {
        Self { renames: version >= 2, unix_sockets: version >= 9 }
    }
}

/// What makes a sandbox look like the user's own shell.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShellLayout {
    pub user: String,
    /// It is empty scratch space, but for the mounts that lie in it.
    pub home: PathBuf,
    /// Whether [`Limits::disk`] holds for any one file too.
    pub limits_files: bool,
}

/// One command in a sandbox that lasts.
#[derive(Debug, Serialize, Deserialize)]
pub struct ShellCommand {
    /// For bash.
    pub text: String,
    /// The whole environment.
    pub env: Vec<(String, String)>,
    pub cwd: PathBuf,
    /// Files to write first, with no more rights than the command has.
    pub files: Vec<(PathBuf, String)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ShellEnding {
    pub exit_code: i32,
    /// Where the command says that it ended.
    pub cwd: Option<PathBuf>,
    /// Whether any process still runs in the sandbox.
    pub others_run: bool,
}

/// What a command's output seems to tell of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Complaint {
    /// It failed to change a covered file.
    Covered,
    /// It failed to rename something, as a folder in an overlay.
    Rename,
}

/// What is mounted over a path in a running sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cover {
    /// A file is seen as spaces, with its own size, time and mode. A folder is seen as empty, but
    /// for such stand-ins for the files that are listed, by their paths within it.
    Blank(Vec<String>),
    ReadOnly,
    /// Lifts the `ReadOnly` of a folder above.
    Writable,
    /// A folder that can't be renamed or removed.
    Pin,
}

/// A file or folder of the host's, at the same path inside. The path must hold no link.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mount {
    pub path: PathBuf,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    Read,
    /// Changes land in the workspace's scratch space, and go with it.
    Overlay,
    Write,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Limits {
    pub time: Option<Duration>,
    pub cpu: Option<Duration>,
    pub memory: u64,
    /// Threads count too.
    pub processes: u64,
    /// For each of the workspace, `/tmp` and `/dev/shm`, and for any one file.
    pub disk: u64,
    pub subprocesses: bool,
}

impl Limits {
    /// As `memory`, for no limit.
    pub const NONE: u64 = u64::MAX;
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Time,
    Cpu,
    Memory,
    Processes,
    Disk,
    /// Kept by whoever reads the pipes.
    Output,
}

impl Limit {
    /// As serde writes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Time => "time",
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Processes => "processes",
            Self::Disk => "disk",
            Self::Output => "output",
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ending {
    /// As a shell gives it: 128 and the number, for a signal.
    pub exit_code: i32,
    /// The limit that it ran into, where that is known.
    pub limit: Option<Limit>,
}

impl Ending {
    pub fn killed(limit: Option<Limit>) -> Self {
        Self { exit_code: 137, limit }
    }
}
