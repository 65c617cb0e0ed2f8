//! Process 1 of a sandbox that lasts. It takes on Landlock itself, so that all its commands share
//! one domain, and can signal each other and connect to each other's sockets.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};
use seccompiler::BpfProgram;

use super::init::{Plan, TICK, ending};
use super::{Step, channel, confine, name_changes, notices, usage};
use crate::{Ending, Error, Limits, ShellCommand, ShellEnding};

/// The command is the first argument, and the second names a file for the folder that it ends in.
const SCRIPT: &str = r#"trap "builtin pwd 2>/dev/null >|$2" EXIT; eval "set --; $1""#;

/// As a shell gives it for a command that it can't run.
const NOT_RUN: i32 = 126;

struct Job {
    socket: UnixStream,
    process: Pid,
    exit: OwnedFd,
    cwd_file: PathBuf,
    is_killed: bool,
}

struct Server<'a> {
    plan: &'a Plan,
    filter: BpfProgram,
    jobs: Vec<Job>,
    started: u64,
    /// The sockets of commands that have ended, while any process is left.
    ended: Vec<UnixStream>,
}

pub fn serve(plan: &Plan, socket: &UnixStream, open: Vec<TcpListener>) -> Result<Ending, Error> {
    let (commands, theirs) = UnixStream::pair().step("make the shell's socket")?;
    let namespace = File::open("/proc/self/ns/mnt").step("keep the mount namespace open")?;
    let filter = confine::filter(&plan.spec, plan.in_cgroup)?;
    confine::restrict_files(&plan.spec)?;
    let changes =
        notices::listen(name_changes::CALLS).step("have seccomp report changes to file names")?;
    let all =
        open.iter().map(AsFd::as_fd).chain([changes.as_fd(), namespace.as_fd(), theirs.as_fd()]);
    channel::say_ready(socket, &Vec::from_iter(all))?;
    drop((open, changes, namespace, theirs));
    let mut server = Server { plan, filter, jobs: Vec::new(), started: 0, ended: Vec::new() };
    server.watch(socket, &commands).step("watch the commands")
}

impl Server<'_> {
    fn watch(&mut self, launcher: &UnixStream, commands: &UnixStream) -> io::Result<Ending> {
        let (limits, in_cgroup) = (&self.plan.spec.limits, self.plan.in_cgroup);
        let is_sampled = limits.cpu.is_some() || !in_cgroup && limits.memory != Limits::NONE;
        let (mut spent, mut is_busy) = (usage::Spent::default(), false);
        loop {
            let sockets = self.jobs.iter().filter(|job| !job.is_killed).map(|job| &job.socket);
            let all = [launcher, commands].into_iter().chain(sockets).map(AsFd::as_fd);
            let all = all.chain(self.jobs.iter().map(|job| job.exit.as_fd()));
            let mut events =
                Vec::from_iter(all.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)));
            rustix::io::retry_on_intr(|| poll(&mut events, is_busy.then_some(&TICK)))?;
            let ready = Vec::from_iter(events.iter().map(|event| !event.revents().is_empty()));
            let [false, has_command, given_up @ ..] = ready.as_slice() else {
                return Ok(Ending::killed(None));
            };
            let live = self.jobs.iter_mut().filter(|job| !job.is_killed);
            for (job, _) in live.zip(given_up).filter(|(_, is_given_up)| **is_given_up) {
                job.is_killed = true;
                let _ = process::kill_process_group(job.process, Signal::KILL);
            }
            if *has_command {
                self.accept(commands)?;
            }
            is_busy = self.reap();
            if is_sampled && let Some(limit) = usage::exceeded(limits, in_cgroup, &mut spent)? {
                return Ok(Ending::killed(Some(limit)));
            }
        }
    }

    fn accept(&mut self, commands: &UnixStream) -> io::Result<()> {
        let given = <[OwnedFd; 4]>::try_from(channel::take_descriptors(commands)?);
        let [socket, streams @ ..] = given.map_err(|_| io::Error::other("a stream is missing"))?;
        let (socket, mut errors) = (UnixStream::from(socket), File::from(streams[2].try_clone()?));
        self.started += 1;
        let cwd_file = PathBuf::from(format!("/dev/shm/.cwd{}", self.started));
        match self.spawn(&socket, streams, &cwd_file) {
            Ok(process) => {
                let exit = process::pidfd_open(process, PidfdFlags::empty())?;
                self.jobs.push(Job { socket, process, exit, cwd_file, is_killed: false });
            }
            Err(error) => {
                drop(writeln!(errors, "leastwise: {error}"));
                self.report(
                    socket,
                    ShellEnding { exit_code: NOT_RUN, cwd: None, others_run: true },
                );
            }
        }
        Ok(())
    }

    fn spawn(&self, socket: &UnixStream, streams: [OwnedFd; 3], end: &Path) -> Result<Pid, Error> {
        let mut line = String::new();
        BufReader::new(socket).read_line(&mut line).step("read the command")?;
        let ShellCommand { text, env, cwd, files } =
            serde_json::from_str(&line).step("read the command")?;
        // They are conveniences, and an earlier command may have put anything in their place.
        files.iter().for_each(|(path, text)| drop(write_file(path, text)));
        let ([input, output, errors], mut command) = (streams, Command::new("/bin/bash"));
        command.arg0("bash").args(["-c", SCRIPT, "bash", &text]).arg(end).env_clear().envs(env);
        command.current_dir(&cwd).stdin(input).stdout(output).stderr(errors);
        let (spec, filter, in_cgroup) =
            (self.plan.spec.clone(), self.filter.clone(), self.plan.in_cgroup);
        let confined = move || {
            process::setsid()?;
            confine::restrict_process(&spec, &filter, in_cgroup).map_err(io::Error::other)
        };
        // SAFETY: this process has one thread, so its child may allocate and lock as it likes.
        unsafe { command.pre_exec(confined) };
        let child = command.spawn().step(format!("run bash in {}", cwd.display()))?;
        Ok(Pid::from_child(&child))
    }

    /// Whether any process is left.
    fn reap(&mut self) -> bool {
        let (mut finished, mut others_run) = (Vec::new(), true);
        // Bounded, or a stream of orphans could keep all else from being looked at.
        for _ in 0..4096 {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    let job = self.jobs.extract_if(.., |job| job.process == pid).next();
                    finished.extend(job.map(|job| (job, status)));
                }
                outcome => {
                    others_run = !matches!(outcome, Err(Errno::CHILD));
                    break;
                }
            }
        }
        for (job, status) in finished {
            let (exit_code, cwd) = (ending(status).exit_code, take_cwd(&job.cwd_file));
            self.report(job.socket, ShellEnding { exit_code, cwd, others_run });
        }
        self.ended.retain(|_| others_run);
        others_run
    }

    fn report(&mut self, mut socket: UnixStream, ending: ShellEnding) {
        let line = serde_json::to_string(&ending).unwrap_or_default() + "\n";
        // The launcher waits on one of them at most, and closes the others.
        self.ended.retain(|socket| {
            let mut events = [PollFd::new(socket, PollFlags::empty())];
            poll(&mut events, Some(&Timespec::default())) != Ok(1)
        });
        if socket.write_all(line.as_bytes()).is_ok() {
            self.ended.push(socket);
        }
    }
}

fn write_file(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    drop(fs::remove_file(path));
    File::create_new(path)?.write_all(text.as_bytes())
}

fn take_cwd(path: &Path) -> Option<PathBuf> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let (file, mut text) =
        (File::options().read(true).custom_flags(flags).open(path), String::new());
    drop(fs::remove_file(path));
    file.ok()?.take(4096).read_to_string(&mut text).ok()?;
    Some(text.strip_suffix('\n')?.into())
}
