//! A closed loop: each caller sends its next call when it has checked the answer to the last.

use std::time::{Duration, Instant};

use crate::Result;
use crate::caller::Caller;
use crate::json::find;

const WARM_UP: Duration = Duration::from_millis(500);

pub struct Load<'a> {
    pub duration: Duration,
    /// Between an answer and the next call.
    pub pause: Option<Duration>,
    pub tool: &'a str,
    /// Goes into JSON as it is.
    pub path: &'a str,
}

struct Lane<C> {
    caller: C,
    number: usize,
    calls: usize,
}

impl Load<'_> {
    /// Prints a line of JSON after the warm-up and another after the measurement. After each it
    /// waits for a line of input, so that the driver can read CPU times while nothing moves.
    pub fn run<C: Caller>(&self, callers: Vec<C>) -> Result<()> {
        let lane = |(number, caller)| Lane { caller, number, calls: 0 };
        let mut lanes: Vec<_> = callers.into_iter().enumerate().map(lane).collect();
        for duration in [WARM_UP, self.duration] {
            let start = Instant::now();
            let mut latencies = self.drive_all(&mut lanes, start + duration)?;
            let (calls, seconds) = (latencies.len(), start.elapsed().as_secs_f64());
            latencies.sort_unstable();
            let percentile = |rank: usize| {
                latencies.get(calls * rank / 100).map(Duration::as_secs_f64).ok_or("no calls")
            };
            let (p50, p99) = (percentile(50)?, percentile(99)?);
            println!(r#"{{"calls":{calls},"seconds":{seconds},"p50":{p50},"p99":{p99}}}"#);
            std::io::stdin().read_line(&mut String::new())?;
        }
        Ok(())
    }

    fn drive_all(&self, lanes: &mut [Lane<impl Caller>], end: Instant) -> Result<Vec<Duration>> {
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                lanes.iter_mut().map(|lane| scope.spawn(move || self.drive(lane, end))).collect();
            let mut latencies = Vec::new();
            for thread in threads {
                latencies.extend(thread.join().map_err(|_| "a caller panicked")??);
            }
            Ok(latencies)
        })
    }

    fn drive(&self, lane: &mut Lane<impl Caller>, end: Instant) -> Result<Vec<Duration>> {
        let (Self { tool, path, .. }, extra) = (self, lane.caller.extra_params());
        let mut latencies = Vec::new();
        while Instant::now() < end {
            lane.calls += 1;
            let id = lane.calls.to_string();
            // No two calls share a text, so a stale or misrouted answer fails the check.
            let text = format!("This is call {id} of caller {}, sent to be echoed.", lane.number);
            let request = format!(
                r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"{tool}","arguments":{{"path":"{path}","text":"{text}"}}{extra}}}}}"#
            );
            let sent = Instant::now();
            let answer = lane.caller.exchange(&request)?;
            latencies.push(sent.elapsed());
            if !echoes(&answer, &id, &text) {
                return Err(format!("a wrong answer to {request}: {answer}").into());
            }
            self.pause.into_iter().for_each(std::thread::sleep);
        }
        Ok(latencies)
    }
}

/// The text may come inside a label.
fn echoes(answer: &str, id: &str, text: &str) -> bool {
    find(answer, &["id"]) == Some(id)
        && find(answer, &["result", "isError"]) != Some("true")
        && find(answer, &["result", "content"]).is_some_and(|content| content.contains(text))
}

#[cfg(test)]
mod tests {
    use super::echoes;

    #[test]
    fn only_the_right_text_under_the_right_id_counts() {
        let answer = r#"{"id":7,"result":{"content":[{"text":"hello"}],"isError":false}}"#;
        assert!(echoes(answer, "7", "hello"));
        assert!(!echoes(answer, "8", "hello"));
        assert!(!echoes(answer, "7", "goodbye"));
        assert!(!echoes(&answer.replace("false", "true"), "7", "hello"));
        assert!(!echoes(r#"{"id":7,"error":{"message":"hello"}}"#, "7", "hello"));
    }
}
