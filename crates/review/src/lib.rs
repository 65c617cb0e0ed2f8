//! Reads Python and bash code without running it, and reports what it would do.
//!
//! A review may warn or refuse. It never grants: code can hide what it does, and the sandbox is
//! the defence. A variable has the last value that the text gave it, whichever branch would run,
//! and a path that starts with an unknown value is no finding.
//!
//! This crate is internal to `leastwise` and makes no promise of stability.

mod bash;
pub mod command;
mod places;
pub mod project;
mod python;
mod review;
mod syntax;
mod text;

/// Reviews `code`, and returns its findings sorted by line, at most 20 for each concern.
///
/// Relative paths start at `cwd`, and `~` and `$HOME` are `/workspace`. Writes are no finding
/// under `/workspace`, `/tmp` or a folder in `writable`, or to a device such as `/dev/null`.
/// Work is counted and bounded, and code over 256 KiB is [`Concern::Unreadable`].
pub fn snippet(language: Language, code: &str, cwd: &str, writable: &[&str]) -> Vec<Finding> {
    let budget = syntax::Budget::new();
    let mut review = review::Review::new(read, &budget, cwd, writable);
    let code = code.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    if code.len() > text::MAX_LEN {
        review.report(Concern::Unreadable, "is too long to review");
    } else {
        review.read(language, &code.replace(text::HOLE, "\u{fffd}"));
    }
    review.finish()
}

/// The language of a snippet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Python,
    Bash,
}

/// A kind of finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Concern {
    /// Changes a file outside the writable folders.
    Writes,
    Network,
    /// Starts a process. In bash, that is any program but a builtin or a function.
    Subprocesses,
    Credentials,
    /// Doesn't parse, is too deep or slow to parse, or runs code built at run time.
    Unreadable,
}

impl Concern {
    /// The word for this concern in policies and records.
    pub fn name(self) -> &'static str {
        match self {
            Self::Writes => "writes",
            Self::Network => "network",
            Self::Subprocesses => "subprocesses",
            Self::Credentials => "credentials",
            Self::Unreadable => "unreadable",
        }
    }
}

/// One thing that the code would do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub concern: Concern,
    /// From 1. Code inside a string or a here-document has the line of the command that runs it.
    pub line: usize,
    /// Fixed words, never the code's text, so they are safe to show to a model.
    pub what: &'static str,
}

fn read(review: &mut review::Review, language: Language, code: &str) {
    match language {
        Language::Python => python::read(review, code, None),
        Language::Bash => bash::read(review, code),
    }
}
