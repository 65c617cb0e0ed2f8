//! Process 1 of the sandbox. Nothing inside can signal or trace it, and all dies with it.

use std::fs;
use std::io::{self, Write};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, DumpableBehavior, Pid, PidfdFlags, WaitOptions, WaitStatus};
use serde::{Deserialize, Serialize};

use super::confine::confine;
use super::{Step, channel, folder_renames, layout, shell_init, system, usage};
use crate::{Ending, Error, Limit, Spec};

/// How often the totals over all processes are looked at.
pub const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 25_000_000 };

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub spec: Spec,
    pub expected: Vec<(PathBuf, u64, u64)>,
    /// The text of `/etc/group`.
    pub groups: String,
    pub in_cgroup: bool,
}

/// The last words of process 1.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub ending: Ending,
    /// Nothing else runs in the sandbox.
    pub is_alone: bool,
}

/// The program's processes and threads, and the one that process 1 may start.
pub fn max_threads(spec: &Spec) -> u64 {
    spec.limits.processes.saturating_add(folder_renames::is_needed(spec).into())
}

impl Plan {
    pub fn carry_out(self, mut socket: &UnixStream) -> Result<(), Error> {
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .step("stop other processes from tracing the sandbox")?;
        for (path, device, inode) in &self.expected {
            let file = layout::open(path).and_then(|file| Ok(rustix::fs::fstat(file)?));
            if !file.is_ok_and(|file| (file.st_dev, file.st_ino) == (*device, *inode)) {
                return Err("it was replaced after Leastwise checked it")
                    .step(layout::mounting(path));
            }
        }
        self.write_files().step("write the sandbox's own files")?;
        let listen = |address| {
            let listener = TcpListener::bind(address)?;
            listener.set_nonblocking(true).map(|()| listener)
        };
        let listeners = self.spec.listen.iter().map(listen).collect::<io::Result<Vec<_>>>();
        let listeners = listeners.step("listen inside the sandbox")?;
        let ending = if self.spec.shell.is_some() {
            shell_init::serve(&self, socket, listeners)?
        } else {
            let program = self.spawn()?;
            channel::say_ready(socket, &Vec::from_iter(listeners.iter().map(AsFd::as_fd)))?;
            drop(listeners);
            self.watch(program, socket).step("watch the program")?
        };
        // Every process in here descends from this one. Its own threads may be moving files.
        let is_alone =
            self.spec.shell.is_none() && !folder_renames::is_needed(&self.spec) && has_no_child();
        // The launcher may have left, which is one way to end.
        drop(socket.write_all(&serde_json::to_vec(&Report { ending, is_alone }).step("report")?));
        Ok(())
    }

    fn write_files(&self) -> io::Result<()> {
        let (spec, scratch) = (&self.spec, layout::scratch(&self.spec));
        for (at, target) in spec.links.iter().filter(|(at, _)| at.parent() == Some(scratch)) {
            drop(std::os::unix::fs::symlink(target, at));
        }
        let mut files = system::generate(spec, &self.groups).chain(spec.files.iter().cloned());
        files.try_for_each(|(path, text)| fs::write(path, text))
    }

    fn spawn(&self) -> Result<Pid, Error> {
        let Spec { command, env, cwd, .. } = &self.spec;
        let (program, arguments) =
            command.split_first().ok_or("it is empty").step("run the command")?;
        std::env::set_current_dir(cwd).step(format!("enter {}", cwd.display()))?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(env.iter().cloned());
        let (spec, in_cgroup) = (self.spec.clone(), self.in_cgroup);
        let (ours, theirs) = UnixStream::pair().step("make a socket")?;
        let confined = move || {
            folder_renames::listen(&spec, &theirs)?;
            confine(&spec, in_cgroup).map_err(|error| {
                // Only a number gets back to the parent.
                drop(writeln!(io::stderr(), "{error}"));
                io::Error::from_raw_os_error(libc::EPERM)
            })
        };
        // SAFETY: this process has one thread, so its child may allocate and lock as it likes.
        unsafe { command.pre_exec(confined) };
        let child = command.spawn().step(format!("run {program}, as the sandbox sees it"))?;
        folder_renames::answer(&self.spec, &ours).step("handle renames in overlays")?;
        Ok(Pid::from_child(&child))
    }

    fn watch(&self, program: Pid, socket: &UnixStream) -> io::Result<Ending> {
        let (exit, limits) =
            (process::pidfd_open(program, PidfdFlags::empty())?, &self.spec.limits);
        let (started, mut spent) = (Instant::now(), usage::Spent::default());
        loop {
            let mut events =
                [PollFd::new(socket, PollFlags::IN), PollFd::new(&exit, PollFlags::IN)];
            poll(&mut events, Some(&TICK))?;
            if !events[0].revents().is_empty() {
                return Ok(Ending::killed(None));
            }
            // Bounded, or a stream of orphans could keep the limits from being looked at.
            let reaped = std::iter::from_fn(|| process::wait(WaitOptions::NOHANG).ok().flatten());
            if let Some((_, status)) = reaped.take(4096).find(|(pid, _)| *pid == program) {
                return Ok(ending(status));
            }
            let late = limits.time.filter(|time| started.elapsed() >= *time).map(|_| Limit::Time);
            if let Some(limit) = late.or(usage::exceeded(limits, self.in_cgroup, &mut spent)?) {
                return Ok(Ending::killed(Some(limit)));
            }
        }
    }
}

fn has_no_child() -> bool {
    let of_any_kind = WaitOptions::from_bits_retain(libc::__WALL as u32);
    process::wait(WaitOptions::NOHANG | of_any_kind).is_err_and(|it| it == rustix::io::Errno::CHILD)
}

pub fn ending(status: WaitStatus) -> Ending {
    let signal = status.terminating_signal().unwrap_or(0);
    let limit = match signal {
        libc::SIGXCPU => Some(Limit::Cpu),
        libc::SIGXFSZ => Some(Limit::Disk),
        _ => None,
    };
    Ending { exit_code: status.exit_status().unwrap_or(128 + signal), limit }
}
