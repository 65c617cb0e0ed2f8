//! The messages in the body of a server's HTTP response: one, or a stream of server-sent events.

use std::io;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use reqwest::Response;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use tokio::io::AsyncReadExt;
use tokio_util::bytes::Bytes;
use tokio_util::io::StreamReader;

use super::MAX_MESSAGE_BYTES;
use crate::base::lines::{self, Line};

type Body = StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>;

pub struct Events {
    lines: lines::Reader<Body>,
    /// The name of the last event, or nothing if it had none.
    pub kind: Vec<u8>,
    /// By which an older server lets the stream be taken up again, and how soon.
    pub last_id: Option<HeaderValue>,
    pub retry: Option<Duration>,
}

pub fn is_stream(response: &Response) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes).unwrap_or_default();
    kind.to_ascii_lowercase().starts_with(b"text/event-stream")
}

/// A whole body as one message.
pub async fn whole(response: Response, limit: usize) -> io::Result<Line> {
    let mut bytes = Vec::new();
    body(response, |chunk| chunk).take(limit as u64 + 1).read_to_end(&mut bytes).await?;
    if bytes.starts_with("\u{feff}".as_bytes()) {
        bytes.drain(..3);
    }
    Ok(if bytes.len() > limit { Line::Oversized(lines::ends(&bytes)) } else { Line::Whole(bytes) })
}

impl Events {
    pub fn new(response: Response) -> Self {
        let mut after_return = false;
        let body = body(response, move |chunk| with_line_feeds(chunk, &mut after_return));
        let lines = lines::Reader::new(body, MAX_MESSAGE_BYTES);
        Self { lines, kind: Vec::new(), last_id: None, retry: None }
    }

    /// The data of the next event that has any.
    pub async fn next(&mut self) -> Option<Line> {
        let mut data = Vec::new();
        self.kind.clear();
        while let Some(line) = self.lines.line().await {
            let mut line = match line {
                Line::Whole(line) => line,
                Line::Oversized(ends) => {
                    return Some(Line::Oversized(ends.strip_prefix(b"data:")?.into()));
                }
            };
            let field = |name| Some(line.strip_prefix(name)?.trim_ascii());
            if let Some(id) = field(b"id:".as_slice()) {
                self.last_id = HeaderValue::from_bytes(id).ok().filter(|id| !id.is_empty());
            } else if let Some(kind) = field(b"event:") {
                self.kind = kind.into();
            } else if let Some(digits) = field(b"retry:") {
                let milliseconds = String::from_utf8_lossy(digits).parse();
                self.retry = milliseconds.map(Duration::from_millis).ok().or(self.retry);
            } else if line.starts_with(b"data:") {
                line.drain(..b"data:".len());
                if data.is_empty() { data = line } else { data.extend(line) }
            } else if line.trim_ascii().is_empty() && !data.trim_ascii().is_empty() {
                break;
            } else if line.trim_ascii().is_empty() {
                // Or each further blank line would read through the same spaces again.
                data.clear();
                self.kind.clear();
            }
            if data.len() > MAX_MESSAGE_BYTES {
                return Some(Line::Oversized(lines::ends(&data)));
            }
        }
        (!data.trim_ascii().is_empty()).then_some(Line::Whole(data))
    }
}

/// A line of a stream may end with CR, LF or both, and a chunk may end between the two.
fn with_line_feeds(chunk: Bytes, after_return: &mut bool) -> Bytes {
    if chunk.is_empty() || !*after_return && memchr::memchr(b'\r', &chunk).is_none() {
        return chunk;
    }
    let (mut fed, mut rest) = (Vec::with_capacity(chunk.len()), &*chunk);
    loop {
        if *after_return {
            rest = rest.strip_prefix(b"\n").unwrap_or(rest);
        }
        let Some(end) = memchr::memchr(b'\r', rest) else { break };
        fed.extend_from_slice(rest.get(..end).unwrap_or_default());
        fed.push(b'\n');
        (rest, *after_return) = (rest.get(end + 1..).unwrap_or_default(), true);
    }
    fed.extend_from_slice(rest);
    *after_return = chunk.ends_with(b"\r");
    fed.into()
}

fn body(response: Response, each: impl FnMut(Bytes) -> Bytes + Send + 'static) -> Body {
    StreamReader::new(response.bytes_stream().map_ok(each).map_err(io::Error::other).boxed())
}
