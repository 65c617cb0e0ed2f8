//! The log, on standard error. A runtime never waits for whoever reads that.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Lines that come while this much waits are dropped.
const MAX_QUEUED_BYTES: usize = 1 << 20;
/// How long the last lines get to leave.
const EXIT_WAIT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(20);

/// Each write is whole lines. Without a queue it goes straight out.
#[derive(Clone)]
pub struct Log(Option<Arc<Queue>>);

#[derive(Default)]
struct Queue {
    waiting: Mutex<Waiting>,
    changed: Condvar,
}

#[derive(Default)]
struct Waiting {
    text: Vec<u8>,
    /// How many lines were dropped after that text.
    dropped: u64,
    is_writing: bool,
}

impl Log {
    /// Other commands than those that serve agents may wait, as for a pager.
    pub fn start(level: LevelFilter, serves_agents: bool) -> Self {
        let log = Self(serves_agents.then(Queue::start).flatten());
        // Other crates' logs can hold whole messages, and so secrets.
        let (ours, writer) = (Targets::new().with_target("leastwise", level), log.clone());
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(move || writer.clone())
            .with_target(false)
            .without_time()
            .log_internal_errors(false);
        tracing_subscriber::registry().with(lines).with(ours).init();
        log
    }
}

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Some(queue) = &self.0 else { return io::stderr().write_all(line).map(|()| line.len()) };
        let mut waiting = queue.waiting.lock();
        match waiting.text.len() < MAX_QUEUED_BYTES {
            true => waiting.text.extend(line),
            false => waiting.dropped += 1,
        }
        queue.changed.notify_all();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Some(queue) = &self.0 {
            let is_busy = |it: &mut Waiting| it.is_writing || !it.text.is_empty();
            queue.changed.wait_while_for(&mut queue.waiting.lock(), is_busy, EXIT_WAIT);
        }
        Ok(())
    }
}

impl Queue {
    /// A file has no reader to wait for, and so needs none.
    fn start() -> Option<Arc<Self>> {
        let output = File::from(io::stderr().as_fd().try_clone_to_owned().ok()?);
        if output.metadata().is_ok_and(|it| it.is_file()) {
            return None;
        }
        let queue = Arc::new(Self::default());
        let drained = queue.clone();
        thread::Builder::new().name("log".into()).spawn(move || drained.drain(&output)).ok()?;
        Some(queue)
    }

    fn drain(&self, output: &File) {
        loop {
            let mut waiting = self.waiting.lock();
            waiting.is_writing = false;
            self.changed.notify_all();
            self.changed.wait_while(&mut waiting, |it| it.text.is_empty());
            let taken = Waiting { is_writing: true, ..Waiting::default() };
            let Waiting { mut text, dropped, .. } = std::mem::replace(&mut *waiting, taken);
            drop(waiting);
            if dropped > 0 {
                let cause = "standard error wasn't read in time";
                drop(writeln!(text, " WARN {dropped} log lines were dropped, since {cause}"));
            }
            // Line by line, since a pipe keeps a short write whole among other processes'.
            text.split_inclusive(|byte| *byte == b'\n').for_each(|line| write_line(output, line));
        }
    }
}

fn write_line(mut output: &File, mut line: &[u8]) {
    while !line.is_empty() {
        match output.write(line) {
            Ok(count @ 1..) => line = line.get(count..).unwrap_or_default(),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            // Whoever shares the pipe may have made it non-blocking.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => thread::sleep(RETRY),
            _ => return,
        }
    }
}
