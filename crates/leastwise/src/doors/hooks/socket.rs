//! Between a hook and its keeper: one request and one reply on a socket in the state folder.

use std::fs::{DirBuilder, File};
use std::io::{self, BufRead, BufReader, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde::{Deserialize, Serialize};

use super::ClientName;
use crate::Error;

const FOLDER: &str = "keepers";
/// What a keeper prints once it listens.
pub(super) const READY: &str = "ready\n";
/// As a shell gives it for a command that it found and could not run.
const NOT_RUN: u8 = 126;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Hook {
        event: String,
        variables: Vec<(String, String)>,
    },
    /// It comes with the three standard streams.
    Shell {
        ticket: String,
        cwd: PathBuf,
        env: Vec<(String, String)>,
    },
    /// As `Shell`, for a command that the client hands over itself, with no ticket.
    Command {
        conversation: String,
        command: String,
        cwd: PathBuf,
        env: Vec<(String, String)>,
    },
}

/// What the asking process is to print, and how it is to exit.
#[derive(Default, Serialize, Deserialize)]
pub struct Reply {
    pub stdout: String,
    pub stderr: String,
    pub code: u8,
    /// Where a command ended.
    pub cwd: Option<PathBuf>,
    /// A command that it is to run itself, since a person has let it out of the sandbox.
    pub unconfined: Option<String>,
    /// Or since it plainly only reads. That holds only in a shell with no aliases or functions.
    #[serde(default)]
    pub is_plain: bool,
}

impl Reply {
    pub fn not_run(cause: impl std::fmt::Display) -> Self {
        Self { stderr: format!("{cause}\n"), code: NOT_RUN, ..Self::default() }
    }
}

/// A keeper's socket.
pub struct Address(PathBuf);

impl Address {
    pub fn new(state: &Path, client: ClientName, role: &str, owner: i32) -> Self {
        let role = String::from_iter(leastwise_core::json::digest(role).chars().take(6));
        Self(state.join(FOLDER).join(format!("{}-{owner}-{role}", client.name())))
    }

    pub fn at(socket: PathBuf) -> Self {
        Self(socket)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The client's process.
    pub(super) fn owner(&self) -> Option<i32> {
        self.0.file_name()?.to_str()?.split('-').find_map(|part| part.parse().ok())
    }

    /// The first words of a `shell` that reaches only the keepers of this state folder.
    pub fn shell_within(&self, program: &str) -> [String; 4] {
        let folder = self.0.parent().unwrap_or(&self.0).to_string_lossy();
        [program, "shell", "--within", &folder].map(String::from)
    }

    /// Enters the socket's folder, and returns its name there. A whole path may be too long for one.
    pub(super) fn enter(&self) -> io::Result<&Path> {
        let (folder, name) =
            self.0.parent().zip(self.0.file_name()).ok_or(io::ErrorKind::NotFound)?;
        std::env::set_current_dir(folder).map(|()| Path::new(name))
    }

    /// `keeper` starts one if none listens.
    pub fn ask(&self, request: &Request, keeper: Option<Command>) -> Result<Reply, Error> {
        let failed = |error: io::Error| Error::setup(format!("the keeper of the hooks: {error}"));
        let stream = match (self.enter().and_then(UnixStream::connect), keeper) {
            (Err(_), Some(keeper)) => self.start(keeper),
            (connected, _) => connected,
        };
        exchange(&stream.map_err(failed)?, request).map_err(failed)
    }

    fn start(&self, mut keeper: Command) -> io::Result<UnixStream> {
        let folder = self.0.parent().ok_or(io::ErrorKind::NotFound)?;
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let (name, lock) = (self.enter()?, File::open(".")?);
        // A client may start several hooks at once.
        lock.lock()?;
        if let Ok(stream) = UnixStream::connect(name) {
            return Ok(stream);
        }
        let log = self.0.with_extension("log");
        keeper.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(&log)?);
        let (output, mut line) = (keeper.spawn()?.stdout, String::new());
        BufReader::new(output.ok_or(io::ErrorKind::BrokenPipe)?).read_line(&mut line)?;
        if line != READY {
            let said = std::fs::read_to_string(&log)?;
            std::fs::remove_file(log)?;
            let words = Vec::from_iter(said.trim_start_matches("error:").split_whitespace());
            return Err(io::Error::other(format!("it didn't start: {}", words.join(" "))));
        }
        UnixStream::connect(name)
    }
}

/// The stream stays open both ways, since its end tells the keeper that nobody waits any more.
fn exchange(mut stream: &UnixStream, request: &Request) -> io::Result<Reply> {
    let (input, output, errors) = (io::stdin(), io::stdout(), io::stderr());
    let streams = [input.as_fd(), output.as_fd(), errors.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut extra = SendAncillaryBuffer::new(&mut space);
    if !matches!(request, Request::Hook { .. }) {
        extra.push(SendAncillaryMessage::ScmRights(&streams));
    }
    sendmsg(stream, &[IoSlice::new(b".")], &mut extra, SendFlags::empty())?;
    stream.write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply)?;
    serde_json::from_slice(&reply).map_err(|_| io::Error::other("it ended without an answer"))
}
