//! The library's one error type.

use leastwise_core::policy::Problem;
use leastwise_core::refusal::Refusal;

/// A refusal, or a reason why the runtime can't start.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Cause);

#[derive(Clone, Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Refused(Refusal),
    #[error(transparent)]
    Policy(Problem),
    #[error("{0}")]
    Setup(String),
}

impl Error {
    /// The stable name of the cause, as in the HTTP API.
    pub fn code(&self) -> &'static str {
        match &self.0 {
            Cause::Refused(refusal) => refusal.code.name(),
            Cause::Policy(_) => "bad_policy",
            Cause::Setup(_) => "bad_setup",
        }
    }

    #[doc(hidden)]
    pub fn setup(message: impl AsRef<str>) -> Self {
        let message = leastwise_core::reword::plainly(message.as_ref());
        Self(Cause::Setup(leastwise_core::text::printable(&message)))
    }

    #[doc(hidden)]
    pub fn file(path: &std::path::Path, cause: impl std::fmt::Display) -> Self {
        Self::setup(format!("{}: {cause}", path.display()))
    }
}

#[doc(hidden)]
impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self(Cause::Refused(refusal))
    }
}

#[doc(hidden)]
impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self(Cause::Policy(problem))
    }
}
