//! Putting a refused handle into words. Nothing here decides.

use crate::refusal::{Code, Refusal};
use crate::text::quote;

pub fn unknown_handle(id: &str) -> Refusal {
    Refusal::new(Code::UnknownHandle, format!("this agent was given no handle {}", quote(id)))
}

pub(super) fn misplaced_handle() -> Refusal {
    let reason = "a handle may be used only in an argument that the profile lists as `content`";
    Refusal::new(Code::MisplacedHandle, reason)
        .with_fix("open the handle, and pass its text instead")
}

pub(super) fn too_many_handles(most: usize) -> Refusal {
    Refusal::new(Code::TooLarge, format!("one request may hold at most {most} handles"))
}

pub(super) fn handles_too_large() -> Refusal {
    Refusal::new(Code::TooLarge, "the text behind one call's handles may be at most 32 MiB")
}
