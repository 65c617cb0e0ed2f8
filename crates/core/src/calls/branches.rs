//! A git tool that makes a branch must make a new one.

use super::Call;
use crate::Disk;
use crate::constraint::selector::Selector;
use crate::policy::Tool;
use crate::programs::git::git_folders;
use crate::programs::join;
use crate::refusal::{Code, Refusal};
use crate::text::quote;

const MAX_PACKED_BYTES: usize = 64 << 20;

/// A server may write the ref itself, and so succeed where git would refuse: it then moves a
/// packed branch, or leaves one of the user's looking like the agent's own.
pub(super) fn check_new(call: &Call, tool: &Tool, disk: &dyn Disk) -> Result<(), Refusal> {
    let Some((git, made)) = tool.git.as_ref().zip(tool.makes.as_ref()) else { return Ok(()) };
    let text = |selector: &Selector| selector.select(&call.args).pop()?.value()?.as_str();
    let Some((worktree, name)) = text(&git.repository).zip(text(made)) else { return Ok(()) };
    let reference = format!("refs/heads/{}", name.strip_prefix("refs/heads/").unwrap_or(name));
    let has_it = |folder: &String| {
        let packed = disk.head(&join(folder, "packed-refs"), MAX_PACKED_BYTES).unwrap_or_default();
        let mut names = packed.lines().filter_map(|line| Some(line.split_once(' ')?.1));
        disk.exists(&join(folder, &reference))
            || packed.len() >= MAX_PACKED_BYTES
            || names.any(|name| name.eq_ignore_ascii_case(&reference))
    };
    if git_folders(worktree, disk).iter().any(has_it) {
        let reason = format!("{} names a branch that exists", quote(&made.to_string()));
        return Err(Refusal::new(Code::BadArgument, reason)
            .with_hint("that branch exists: check it out, or choose another name"));
    }
    Ok(())
}
