//! The name of a run's user.

use leastwise_core::refusal::Refusal;

/// An empty name would be taken for no user, and share the answers of all such runs.
pub(crate) fn check_user(name: &str) -> Result<(), Refusal> {
    let is_fit = (1..=256).contains(&name.len());
    is_fit.then_some(()).ok_or_else(|| Refusal::malformed("`user` must have from 1 to 256 bytes"))
}
