//! A git tool that makes a branch must make a new one, whose name means nothing else.

use super::{Call, Context};
use crate::constraint::selector::Selector;
use crate::policy::Tool;
use crate::policy::rule::VouchSource;
use crate::programs::git::git_folders;
use crate::refusal::{Code, Refusal};
use crate::text::quote;

const MAX_PACKED_BYTES: usize = 64 << 20;

/// A server may write the ref itself, and so succeed where git would refuse: it then moves a
/// packed branch. And it finds the current branch by name, so one that is named like a tag or a
/// commit would start the next made branch from an outsider's files.
pub(super) fn check_new(call: &Call, tool: &Tool, context: &Context) -> Result<(), Refusal> {
    let Some((git, made)) = tool.git.as_ref().zip(tool.makes.as_ref()) else { return Ok(()) };
    let text = |selector: &Selector| selector.select(&call.args).pop()?.value()?.as_str();
    let Some((worktree, given)) = text(&git.repository).zip(text(made)) else { return Ok(()) };
    let (name, disk) = (given.strip_prefix("refs/heads/").unwrap_or(given), context.disk);
    let is_in = |places: &[&str]| {
        let refs = Vec::from_iter(places.iter().map(|place| format!("{place}{name}")));
        git_folders(worktree, disk).iter().any(|folder| {
            let head = |file: &str, bytes| disk.head(&format!("{folder}/{file}"), bytes);
            let packed = head("packed-refs", MAX_PACKED_BYTES).unwrap_or_default();
            let mut names = packed.lines().filter_map(|line| Some(line.split_once(' ')?.1));
            refs.iter().flat_map(|it| head(it, 8)).any(|it| is_id(&it) || it.starts_with("ref:"))
                || packed.len() >= MAX_PACKED_BYTES
                || names.any(|name| refs.iter().any(|it| it.eq_ignore_ascii_case(name)))
        })
    };
    let is_special = is_id(name)
        || name == "@"
        || name.ends_with("HEAD")
        || ["refs/", "heads/", "tags/", "remotes/"].iter().any(|it| given.starts_with(it));
    let is_ambiguous = || is_special || is_in(&["", "refs/", "refs/tags/", "refs/remotes/"]);
    let fault = match context.policy.uses(&VouchSource::Made) {
        _ if name.contains("..") => "is not a valid branch name",
        _ if is_in(&["refs/heads/"]) => "names a branch that exists",
        true if is_ambiguous() => "could also mean a tag, a commit or another ref",
        _ => return Ok(()),
    };
    let reason = format!("{} {fault}", quote(&made.to_string()));
    Err(Refusal::new(Code::BadArgument, reason).with_hint(format!("it {fault}: choose a new name")))
}

fn is_id(text: &str) -> bool {
    text.len() >= 4 && text.chars().all(|c| c.is_ascii_hexdigit())
}
