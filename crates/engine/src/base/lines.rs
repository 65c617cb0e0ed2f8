//! JSON-RPC messages as lines on a pipe, with a limit on their size.

use std::io;
use std::sync::{Arc, LazyLock};

use leastwise_core::text::{fixed_regex, printable, shorten};
use regex::Regex;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::bulk;
use super::redact::Redactor;

/// How much of each end of an unreadable line is searched for its id.
const EDGE: usize = 256;
/// A line that runs on for this many times the limit is taken for a broken pipe.
const RUNAWAY: usize = 8;
/// A line this long gets room for the longest at once. Doubling would copy it again and again, and
/// room that is never written takes no memory.
const LONG: usize = 512 << 10;

pub enum Line {
    Whole(Vec<u8>),
    /// Over the limit. Only its two ends were kept.
    Oversized(Vec<u8>),
}

pub struct Reader<P> {
    pipe: BufReader<P>,
    limit: usize,
}

impl<P: AsyncRead + Unpin> Reader<P> {
    pub fn new(pipe: P, limit: usize) -> Self {
        Self { pipe: BufReader::with_capacity(64 << 10, pipe), limit }
    }

    /// The next line, with its ending. A caller that stops waiting loses a part of it.
    pub async fn line(&mut self) -> Option<Line> {
        next_line(&mut self.pipe, self.limit).await.ok()?
    }

    /// The next that isn't blank.
    pub async fn message(&mut self) -> Option<Line> {
        loop {
            match self.line().await? {
                Line::Whole(bytes) if bytes.trim_ascii().is_empty() => {}
                line => return Some(line),
            }
        }
    }
}

/// Logs what a program writes, as plain text without secrets. With a limit, it stops at that many
/// bytes and fires the token.
pub fn log(
    name: &str,
    pipe: impl AsyncRead + Send + Unpin + 'static,
    redactor: &Arc<Redactor>,
    limit: Option<(u64, CancellationToken)>,
) {
    let (name, redactor, (most, overflow)) =
        (name.to_owned(), redactor.clone(), limit.unwrap_or((u64::MAX, CancellationToken::new())));
    tokio::spawn(async move {
        let mut pipe = BufReader::new(pipe.take(most.saturating_add(1)));
        while let Ok(Some(line)) = next_line(&mut pipe, 1 << 20).await {
            if let Line::Whole(line) = line
                && !line.trim_ascii().is_empty()
            {
                let line =
                    redactor.text(&String::from_utf8_lossy(line.trim_ascii_end())).into_owned();
                tracing::info!("{name}: {}", printable(&shorten(&line, 500)));
            }
        }
        if pipe.get_ref().limit() == 0 {
            overflow.cancel();
        }
    });
}

async fn next_line(
    pipe: &mut BufReader<impl AsyncRead + Unpin>,
    limit: usize,
) -> io::Result<Option<Line>> {
    let mut line = Vec::new();
    for round in 0..RUNAWAY {
        let read = read_line(pipe, limit, &mut line).await?;
        let ended = read < limit || line.ends_with(b"\n");
        if round == 0 && ended {
            let line = line.strip_prefix("\u{feff}".as_bytes()).map(<[u8]>::to_vec).unwrap_or(line);
            return Ok((read > 0).then_some(Line::Whole(line)));
        }
        line.drain(EDGE.min(line.len())..line.len().saturating_sub(EDGE).max(EDGE.min(line.len())));
        if ended {
            return Ok(Some(Line::Oversized(line)));
        }
    }
    Ok(None)
}

/// Adds at most `limit` bytes to `line`, and returns how many.
async fn read_line(
    pipe: &mut BufReader<impl AsyncRead + Unpin>,
    limit: usize,
    line: &mut Vec<u8>,
) -> io::Result<usize> {
    let mut read = 0;
    loop {
        let most = bulk::SLICE.min(limit - read);
        let more = pipe.take(most as u64).read_until(b'\n', line).await?;
        read += more;
        if more < most || read == limit || line.ends_with(b"\n") {
            return Ok(read);
        }
        if read >= LONG {
            drop(line.try_reserve_exact(limit - read));
        }
        tokio::task::yield_now().await;
    }
}

/// What is kept of a line that may prove unreadable.
pub fn ends(line: &[u8]) -> Vec<u8> {
    let (start, rest) = line.split_at(EDGE.min(line.len()));
    [start, rest.rchunks(EDGE).next().unwrap_or_default()].concat()
}

/// The id of a message that can't be parsed, where it stands first or last as it does in practice.
pub fn id_of(line: &[u8]) -> Option<Value> {
    static FIRST: LazyLock<Regex> = LazyLock::new(|| {
        fixed_regex(
            r#"^\s*\{(?:\s*"\w+"\s*:\s*"[^"]*"\s*,)*?\s*"id"\s*:\s*(-?\d+|"[^"\\]*")\s*[,}]"#,
        )
    });
    static LAST: LazyLock<Regex> = LazyLock::new(|| {
        fixed_regex(r#""id"\s*:\s*(-?\d+|"[^"\\]*")\s*(?:,\s*"\w+"\s*:\s*"[^"]*"\s*)*\}\s*$"#)
    });
    let find = |pattern: &Regex, edge: Option<&[u8]>| {
        serde_json::from_str(pattern.captures(&String::from_utf8_lossy(edge?))?.get(1)?.as_str())
            .ok()
    };
    find(&FIRST, line.chunks(EDGE).next()).or_else(|| find(&LAST, line.rchunks(EDGE).next()))
}

/// Writes whole lines in the order given, several at a time when they queue up.
#[derive(Clone)]
pub struct Writer {
    /// `None` closes the pipe.
    lines: mpsc::UnboundedSender<Option<Vec<u8>>>,
    /// Bounds the queue in bytes, for a peer that has stopped reading.
    room: Arc<tokio::sync::Semaphore>,
}

impl Writer {
    const MAX_QUEUED_BYTES: usize = 128 << 20;

    /// The task ends, and closes the pipe, once it is closed and the queue is empty.
    pub fn start(
        mut pipe: impl AsyncWrite + Send + Unpin + 'static,
    ) -> (Self, tokio::task::JoinHandle<io::Result<()>>) {
        let (lines, mut queue) = mpsc::unbounded_channel::<Option<Vec<u8>>>();
        let room = Arc::new(tokio::sync::Semaphore::new(Self::MAX_QUEUED_BYTES));
        let freed = room.clone();
        let task = tokio::spawn(async move {
            let mut is_open = true;
            while is_open && let Some(mut bytes) = queue.recv().await.flatten() {
                // Other calls that are ready join this write, and the peer wakes once for all.
                tokio::task::yield_now().await;
                while is_open
                    && bytes.len() < 64 << 10
                    && let Ok(more) = queue.try_recv()
                {
                    is_open = more.is_some();
                    bytes.extend(more.unwrap_or_default());
                }
                pipe.write_all(&bytes).await?;
                pipe.flush().await?;
                freed.add_permits(bytes.len());
            }
            Ok(())
        });
        (Self { lines, room }, task)
    }

    pub fn write(&self, message: String) -> io::Result<()> {
        let mut line = message.into_bytes();
        line.push(b'\n');
        let room =
            u32::try_from(line.len()).ok().and_then(|size| self.room.try_acquire_many(size).ok());
        room.ok_or_else(|| io::Error::other("the peer has stopped reading"))?.forget();
        self.lines.send(Some(line)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    pub fn close(&self) {
        drop(self.lines.send(None));
    }
}
