//! Totals over the sandbox's processes, which an rlimit can't keep: it binds each one alone, and
//! the one on processes doesn't bind root.

use std::collections::HashMap;
use std::path::Path;
use std::{fs, io};

use super::{layout, workspace};
use crate::{Limit, Limits};

/// Processor time, in ticks. That of a child which nobody waits for is added to no parent's, so
/// what each process had at the last look is kept too.
#[derive(Default)]
pub struct Spent {
    by_process: HashMap<u32, u64>,
    seen: u64,
}

pub fn exceeded(limits: &Limits, in_cgroup: bool, spent: &mut Spent) -> io::Result<Option<Limit>> {
    let (mut ticks, mut threads, mut memory) = (0, 0, 0);
    let before = std::mem::take(&mut spent.by_process);
    for entry in fs::read_dir("/proc")? {
        let folder = entry?.path();
        let is_process = folder.file_name().and_then(|name| name.to_str()?.parse::<u32>().ok());
        // One that has just gone uses nothing.
        let Some(Ok(stat)) = is_process.map(|_| fs::read(folder.join("stat"))) else { continue };
        // The process chooses its own name, which ends at the last bracket.
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<&str> =
            stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
        let field =
            |number: usize| fields.get(number - 3).and_then(|text| text.parse::<u64>().ok());
        ticks += (14..=17).filter_map(field).sum::<u64>();
        let (pid, own) = (is_process.unwrap_or(0), (14..=15).filter_map(field).sum::<u64>());
        spent.seen += own.saturating_sub(before.get(&pid).copied().unwrap_or(0));
        spent.by_process.insert(pid, own);
        if pid != 1 && !in_cgroup {
            threads += field(20).unwrap_or(1);
            memory += resident(&folder)?;
        }
    }
    let cpu = ticks.max(spent.seen) as f64 / rustix::param::clock_ticks_per_second() as f64;
    let mut files = 0;
    for folder in layout::TEMPORARY {
        let counts = rustix::fs::statvfs(folder)?;
        files += counts.f_files.saturating_sub(counts.f_ffree);
    }
    let checks = [
        (limits.cpu.is_some_and(|limit| cpu > limit.as_secs_f64()), Limit::Cpu),
        (memory > limits.memory, Limit::Memory),
        (threads > limits.processes, Limit::Processes),
        (files > workspace::max_files(limits.disk), Limit::Disk),
    ];
    Ok(checks.into_iter().find_map(|(passed, limit)| passed.then_some(limit)))
}

/// The memory that no file backs. A first thread that has exited shows none, so the others are
/// asked.
fn resident(process: &Path) -> io::Result<u64> {
    let of_thread = |thread: fs::DirEntry| {
        let status = fs::read(thread.path().join("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let kib = |key: &str| -> Option<u64> {
            let line = status.lines().find_map(|line| line.strip_prefix(key))?;
            line.split_whitespace().next()?.parse().ok()
        };
        Some((kib("RssAnon:")? + kib("RssShmem:")?) << 10)
    };
    match fs::read_dir(process.join("task")) {
        Ok(threads) => Ok(threads.flatten().find_map(of_thread).unwrap_or(0)),
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => Ok(0),
        Err(error) => Err(error),
    }
}
