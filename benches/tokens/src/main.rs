//! Times cold verifications of one three-link token, and prints the figures as JSON.

mod ours;
mod peers;

use std::hint::black_box;

use rustix::time::{ClockId, clock_gettime};
use serde_json::json;

const ROUNDS: usize = 300;
const BATCH: u32 = 10;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// One way to verify one token.
struct Case {
    name: &'static str,
    bytes: usize,
    /// Whether the token holds under the right root key, or else under another.
    verify: Box<dyn Fn(Trust) -> bool>,
}

#[derive(Clone, Copy)]
enum Trust {
    Right,
    Wrong,
}

impl Case {
    fn new(name: &'static str, bytes: usize, verify: impl Fn(Trust) -> bool + 'static) -> Self {
        Self { name, bytes, verify: Box::new(verify) }
    }

    /// Microseconds of this thread's CPU time for one verification.
    fn time(&self) -> f64 {
        let start = cpu_us();
        for _ in 0..BATCH {
            assert!((self.verify)(black_box(Trust::Right)), "{} refused its token", self.name);
        }
        (cpu_us() - start) / f64::from(BATCH)
    }
}

fn main() -> Result<()> {
    let token = ours::Token::issue()?;
    let reaches = token.reaches()?;
    let mut cases = token.cases()?;
    cases.extend([peers::biscuit(&reaches)?, peers::tenuo(&reaches)?]);
    for case in &cases {
        assert!(!(case.verify)(Trust::Wrong), "{} accepted an unknown root", case.name);
        case.time();
    }

    // Each round times every case and starts one later, so that other load falls on all alike.
    let mut times = vec![Vec::new(); cases.len()];
    for round in 0..ROUNDS {
        for index in (0..cases.len()).map(|turn| (round + turn) % cases.len()) {
            times[index].push(cases[index].time());
        }
    }
    let figures = cases.iter().zip(&times).map(|(case, own)| {
        let ratios = own.iter().zip(&times[0]).map(|(time, bare)| time / bare).collect();
        let (cpu_us, ratio) = (quartiles(own.clone())[1], quartiles(ratios));
        json!({
            "case": case.name,
            "bytes": case.bytes,
            "cpu_us": cpu_us,
            "ratio_quartiles": ratio,
        })
    });
    println!("{}", json!(figures.collect::<Vec<_>>()));
    Ok(())
}

fn cpu_us() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 * 1e6 + time.tv_nsec as f64 / 1e3
}

fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}
