//! Taking a secret out of a stream, wherever its chunks are cut.

use axum::body::Bytes;
use futures::{Stream, StreamExt, stream};
use memchr::memmem;

pub struct Scrubber {
    secret: Vec<u8>,
    /// What may turn out to be the secret's start. Nothing else is ever held back.
    held: Vec<u8>,
}

impl Scrubber {
    pub fn new(secret: &[u8]) -> Self {
        Self { secret: secret.into(), held: Vec::new() }
    }

    pub fn over<E>(
        mut self,
        chunks: impl Stream<Item = Result<Bytes, E>>,
    ) -> impl Stream<Item = Result<Vec<u8>, E>> {
        chunks.map(Some).chain(stream::iter([None])).map(move |chunk| match chunk {
            Some(chunk) => chunk.map(|chunk| self.pass(&chunk)),
            None => Ok(self.rest()),
        })
    }

    /// What was held back, once the stream has ended.
    pub fn rest(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }

    pub fn pass(&mut self, chunk: &[u8]) -> Vec<u8> {
        let all = [&self.held, chunk].concat();
        let (mut out, mut rest) = (Vec::new(), all.as_slice());
        while let Some(at) = memmem::find(rest, &self.secret) {
            out.extend(rest.iter().take(at).chain(b"[redacted]"));
            rest = rest.split_at(at + self.secret.len()).1;
        }
        let tails = rest.len().saturating_sub(self.secret.len())..rest.len();
        let cut = tails.into_iter().find(|at| self.secret.starts_with(rest.split_at(*at).1));
        let (clear, doubtful) = rest.split_at(cut.unwrap_or(rest.len()));
        out.extend(clear);
        self.held = doubtful.into();
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_taken_out_however_the_stream_is_cut() {
        let text = b"s sk-sk-abc, sk-abcsk-abc sk-ab";
        for size in 1..=text.len() {
            let mut scrubber = Scrubber::new(b"sk-abc");
            let mut out: Vec<u8> =
                text.chunks(size).flat_map(|chunk| scrubber.pass(chunk)).collect();
            out.extend(scrubber.held);
            assert_eq!(out, b"s sk-[redacted], [redacted][redacted] sk-ab");
        }
    }

    #[test]
    fn an_event_that_cannot_start_the_secret_is_passed_on_whole() {
        assert_eq!(Scrubber::new(b"sk-abc").pass(b"data: one\n\n"), b"data: one\n\n");
    }
}
