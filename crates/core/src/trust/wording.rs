//! Putting a refused handle into words. Nothing here decides.

use crate::refusal::{Code, Refusal};
use crate::text::quote;

pub fn unknown_handle(id: &str) -> Refusal {
    Refusal::new(Code::UnknownHandle, format!("this agent was given no handle {}", quote(id)))
}

pub(super) fn misplaced_handle() -> Refusal {
    let reason = "a handle may stand only in an argument that the profile lists as `content`";
    Refusal::new(Code::MisplacedHandle, reason).with_fix("open it, and give its text")
}

pub(super) fn too_many_handles(most: usize) -> Refusal {
    Refusal::new(Code::TooLarge, format!("one request holds at most {most} handles"))
}

pub(super) fn handles_too_large() -> Refusal {
    Refusal::new(Code::TooLarge, "the handles of one call stand for at most 32 MiB")
}
