//! Passing on one of a command's streams, to keep a secret out of it or to see what it holds.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::egress::Scrubber;

const MAX_KEPT_BYTES: usize = 1 << 20;
/// A process that the command left behind can hold the stream open.
const END_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Relay(oneshot::Receiver<Vec<u8>>);

impl Relay {
    /// Puts a pipe in the place of `stream`.
    pub fn start(stream: &mut OwnedFd, secrets: &[String]) -> io::Result<Self> {
        let (mut from, into) = io::pipe()?;
        let mut to = File::from(std::mem::replace(stream, into.into()));
        let mut scrubbers = Vec::from_iter(secrets.iter().map(|it| Scrubber::new(it.as_bytes())));
        let (done, kept) = oneshot::channel();
        std::thread::Builder::new().spawn(move || {
            let (mut chunk, mut start) = ([0; 8192], Vec::new());
            loop {
                let size = from.read(&mut chunk).unwrap_or(0);
                let mut bytes = chunk.get(..size).unwrap_or_default().to_vec();
                for scrubber in &mut scrubbers {
                    bytes = scrubber.pass(&bytes);
                    bytes.extend(if size == 0 { scrubber.rest() } else { Vec::new() });
                }
                start.extend(bytes.iter().take(MAX_KEPT_BYTES - start.len()));
                if to.write_all(&bytes).is_err() || size == 0 {
                    break;
                }
            }
            drop(to);
            drop(done.send(start));
        })?;
        Ok(Self(kept))
    }

    /// The start of what passed, once it all has.
    pub async fn finish(self) -> Vec<u8> {
        tokio::time::timeout(END_WAIT, self.0).await.ok().and_then(Result::ok).unwrap_or_default()
    }
}
