//! Where something is written in a policy, and what is wrong there.

use std::fmt;

use crate::text::printable;

/// Something wrong in a policy: where, what, and how to mend it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{location}: {message}\n  help: {help}")]
pub struct Problem {
    pub location: Location,
    pub message: String,
    pub help: String,
}

/// A file and line. Rules that came as JSON have a path in place of the file, and no line.
#[derive(Clone, Debug, Default)]
pub struct Location {
    pub file: String,
    pub line: Option<usize>,
}

/// A role's name, and its location if the policy still has it.
#[derive(Clone, Debug)]
pub struct Citation {
    pub role: String,
    pub location: Option<Location>,
}

impl Location {
    pub(crate) fn problem(&self, message: impl AsRef<str>, help: impl AsRef<str>) -> Problem {
        Problem {
            location: self.clone(),
            message: printable(message.as_ref()),
            help: printable(help.as_ref()),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&printable(&self.file))?;
        self.line.map_or(Ok(()), |line| write!(out, ":{line}"))
    }
}

impl fmt::Display for Citation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.location {
            Some(location) => write!(out, "roles.{} ({location})", self.role),
            None => write!(out, "roles.{} (no longer in the policy)", self.role),
        }
    }
}
