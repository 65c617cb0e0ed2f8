//! The caller's W3C `traceparent`, which goes into the records that its request makes.

use std::sync::LazyLock;

use leastwise_core::text::fixed_regex;
use regex::Regex;

tokio::task_local!(static CURRENT: Option<String>);

pub const KEY: &str = "traceparent";

#[derive(Clone, Copy)]
pub struct Parent {
    pub trace: u128,
    pub span: u64,
    pub sampled: bool,
}

impl Parent {
    pub fn parse(text: &str) -> Option<Self> {
        static SHAPE: LazyLock<Regex> =
            LazyLock::new(|| fixed_regex("^00-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})$"));
        let (_, [trace, span, flags]) = SHAPE.captures(text)?.extract();
        Some(Self {
            trace: u128::from_str_radix(trace, 16).ok().filter(|id| *id != 0)?,
            span: u64::from_str_radix(span, 16).ok().filter(|id| *id != 0)?,
            sampled: u8::from_str_radix(flags, 16).ok()? & 1 == 1,
        })
    }
}

/// One that isn't valid is ignored, as the standard asks.
pub fn within<F: Future>(given: Option<&str>, work: F) -> impl Future<Output = F::Output> + use<F> {
    CURRENT.scope(given.filter(|text| Parent::parse(text).is_some()).map(String::from), work)
}

pub fn current() -> Option<String> {
    CURRENT.try_with(Clone::clone).ok().flatten()
}
