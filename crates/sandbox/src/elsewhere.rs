//! Systems other than Linux have no sandbox, so no launcher can be made.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use crate::{Abilities, Complaint, Cover, Error, Mount, Sandbox, ShellCommand, ShellEnding, Spec};

pub enum Launcher {}

pub enum Workspace {}

impl Launcher {
    pub fn new(_: PathBuf) -> Result<Self, Error> {
        Err(Error { step: "isolate code".into(), cause: "the sandbox needs Linux".into() })
    }

    pub fn abilities(&self) -> Abilities {
        match *self {}
    }

    pub fn limits_by(&self) -> &'static str {
        match *self {}
    }

    pub async fn workspace(&self, _: u64, _: &[Mount]) -> Result<Workspace, Error> {
        match *self {}
    }

    pub async fn shell_workspace(&self, _: u64, _: &[Mount]) -> Result<Workspace, Error> {
        match *self {}
    }

    pub async fn launch(&self, _: &Workspace, _: Spec) -> Result<Sandbox, Error> {
        match *self {}
    }
}

impl Workspace {
    pub fn lacks(&self, _: &Mount) -> bool {
        match *self {}
    }
}

pub enum Shell {}

impl Shell {
    pub async fn cover(&self, _: Vec<(PathBuf, Cover)>) -> Result<(), Error> {
        match *self {}
    }

    pub async fn run(&self, _: &ShellCommand, _: [OwnedFd; 3]) -> Result<Running, Error> {
        match *self {}
    }
}

pub struct NameHold(());

impl NameHold {
    pub async fn take() -> Result<Self, Error> {
        Ok(Self(()))
    }
}

pub enum Running {}

impl Running {
    pub async fn wait(&mut self) -> Option<ShellEnding> {
        match *self {}
    }

    pub async fn kill(&mut self) {
        match *self {}
    }

    pub async fn flush(&mut self) -> BTreeSet<Complaint> {
        match *self {}
    }

    pub async fn all_ended(self) {
        match self {}
    }
}

pub enum Watcher {}

impl Watcher {
    pub fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn add(&self, _: &Path) -> io::Result<i32> {
        match *self {}
    }

    pub fn wait(&self, _: Duration) {
        match *self {}
    }

    pub fn changes(&self) -> Option<Vec<(i32, Option<OsString>)>> {
        match *self {}
    }
}

pub fn open_unlinked(_: &Path) -> io::Result<OwnedFd> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn help() -> ExitCode {
    ExitCode::FAILURE
}
