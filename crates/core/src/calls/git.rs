//! A call of a git tool: keeping excepted files out of it, and finding the hooks that it runs.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use super::matching::LayerMatch;
use super::{Call, Context};
use crate::FileKind;
use crate::constraint::Constraint;
use crate::constraint::globs::literal;
use crate::constraint::path::may_be_within;
use crate::constraint::selector::{Found, Selector};
use crate::policy::rule::Rule;
use crate::policy::{Server, Tool};
use crate::programs::git::Repository;
use crate::programs::join;
use crate::refusal::{Code, Refusal};
use crate::text::quote;

const MAX_EXCLUSIONS: usize = 1024;
const MAX_COLONS: usize = 16;

/// Why the call would run the repository's code outside a sandbox, if it would.
pub(super) fn runs_code(
    call: &Call,
    server: &Server,
    tool: &Tool,
    context: &Context,
) -> Option<String> {
    let git =
        tool.git.as_ref().filter(|git| !git.hooks.is_empty() && server.sandbox().is_none())?;
    let Context { policy, disk, .. } = *context;
    strings(&git.repository, &call.args).iter().find_map(|worktree| {
        Repository::read(Some(worktree), &policy.startup(disk).git, disk).runs(&git.hooks, disk)
    })
}

/// The git folders that a call works in, of those that lie outside its working tree.
pub(super) fn shared_folders(call: &Call, tool: &Tool, context: &Context) -> Vec<String> {
    let worktrees = tool.git.iter().flat_map(|git| strings(&git.repository, &call.args));
    let outside = |worktree: String| {
        let mut folders = crate::programs::git::git_folders(&worktree, context.disk);
        folders.retain(|folder| !std::path::Path::new(folder).starts_with(&worktree));
        folders
    };
    worktrees.flat_map(outside).collect()
}

/// Refuses a call that names an excepted file, and has git leave such files out of whatever else a
/// pathspec matches. Git applies the exclusions itself, so no change to the disk can outrun them.
pub(super) fn keep_out_excepted(
    call: &mut Call,
    tool: &Tool,
    layers: &[LayerMatch],
    context: &Context,
) -> Result<(), Refusal> {
    let Some(git) = &tool.git else { return Ok(()) };
    let Some(worktree) = strings(&git.repository, &call.args).pop() else { return Ok(()) };
    for selector in tool.of_kind("ref") {
        let named = files_in_revisions(selector, &call.args, &worktree)?;
        if !named.is_empty() {
            refuse_named(selector, &named, &excepting(tool, layers, &named, context), context)?;
        }
    }
    let Some(selector) = &git.pathspecs else { return Ok(()) };
    let named = strings(selector, &call.args);
    let constraints = excepting(tool, layers, &named, context);
    refuse_named(selector, &named, &constraints, context)?;

    // The short list, which excludes more, will do for files that no `but` spares.
    let needs_exact = |path: &String| {
        let mut spared = constraints.iter().flat_map(|each| each.spared());
        context.disk.kind(path).is_none_or(|kind| kind == FileKind::Folder)
            || spared.any(|name| path.to_lowercase().contains(&name.to_lowercase()))
    };
    let excepted = match named.iter().any(needs_exact) {
        true => Constraint::excepted_exactly_beneath,
        false => Constraint::excepted_beneath,
    };
    let mut globs: BTreeSet<String> =
        constraints.iter().flat_map(|each| excepted(each, &worktree)).collect();
    let protected = context.policy.protected.iter().chain(context.key_files);
    globs.extend(protected.filter(|path| may_be_within(path, &worktree)).map(|path| {
        let inside = path.split('/').skip(worktree.trim_end_matches('/').split('/').count());
        literal(&Vec::from_iter(inside).join("/"))
    }));
    if globs.len() > MAX_EXCLUSIONS {
        let reason = format!(
            "the rules have over {MAX_EXCLUSIONS} `except` globs, too many to hide from git"
        );
        return Err(Refusal::new(Code::TooLarge, reason));
    }
    if globs.is_empty() {
        return Ok(());
    }
    // Exclusions alone would stand for every other file.
    let list = selector.argument().and_then(|name| call.args.get_mut(name)?.as_array_mut());
    let Some(list) = list.filter(|_| !named.is_empty()) else {
        let reason = format!("{} must be a list of paths", quote(&selector.to_string()));
        return Err(Refusal::new(Code::BadArgument, reason).with_hint("give a list of paths"));
    };
    // Where all paths start with one folder, git cuts that many letters from each exclusion too,
    // and may then stage nothing. `.git` lies in no folder, and is never staged.
    let is_at_top = |path: &String| Path::new(path).ancestors().take(2).any(|it| *it == *worktree);
    if !named.iter().any(is_at_top) {
        list.push(".git".into());
    }
    list.extend(globs.iter().flat_map(|glob| exclusions(glob)).map(Value::from));
    Ok(())
}

/// The pathspecs that leave out what a glob matches, and its contents.
fn exclusions(glob: &str) -> [String; 2] {
    // Git fails if a pathspec starts with the plain name of an ignored file, even to exclude it.
    let escape = if glob.starts_with(['*', '?', '[', '\\']) { "" } else { "\\" };
    // With `icase`, git matches a class or an escape against the name in lower case.
    let glob = glob.to_ascii_lowercase();
    ["", "/**"].map(|contents| format!(":(exclude,glob,icase){escape}{glob}{contents}"))
}

/// The constraints whose `except` binds this call: those of its own rules, and those that keep the
/// agent from reading, since what is staged can be shown.
fn excepting<'a>(
    tool: &'a Tool,
    layers: &'a [LayerMatch],
    named: &[String],
    context: &Context<'a>,
) -> Vec<&'a Constraint> {
    let on_paths = |rule: &'a Rule, tool: &'a Tool| {
        let is_path = |selector| tool.of_kind("path").any(|path| path == selector);
        let placed = rule.placed(tool).into_iter().filter(|placed| is_path(placed.selector));
        Vec::from_iter(placed.map(|placed| placed.constraint))
    };
    let rules = layers.iter().flat_map(|layer| &layer.rules);
    let mut found: Vec<_> = rules.flat_map(|rule| on_paths(rule, tool)).collect();

    let takes_all = |each: &Constraint| {
        each.except.is_none()
            && each.under.is_some()
            && named.iter().all(|path| each.check(Found::Value(&path.as_str().into())).is_ok())
    };
    for (server_name, server) in &context.policy.servers {
        for (name, reader) in server.tools.iter().filter(|(_, it)| it.is_read()) {
            let name = format!("{server_name}.{name}");
            for layer in layers.iter().filter(|layer| !layer.carried.asks()) {
                let rules =
                    layer.carried.layer.rules().iter().filter(|it| it.tools.contains(&name));
                let rules: Vec<_> = rules.map(|rule| (rule.ask, on_paths(rule, reader))).collect();
                // Within a layer, one rule that lets it read all of this is enough.
                if !rules.iter().any(|(asks, each)| !asks && each.iter().all(|it| takes_all(it))) {
                    found.extend(rules.into_iter().flat_map(|(_, each)| each));
                }
            }
        }
    }
    found.retain(|each| each.except.is_some());
    found.sort_by_key(|each| std::ptr::from_ref(*each));
    found.dedup_by_key(|each| std::ptr::from_ref(*each));
    found
}

fn refuse_named(
    selector: &Selector,
    named: &[String],
    constraints: &[&Constraint],
    context: &Context,
) -> Result<(), Refusal> {
    let argument = quote(&selector.to_string());
    let mut protected = context.policy.protected.iter().chain(context.key_files);
    if protected.any(|protected| named.iter().any(|path| may_be_within(path, protected))) {
        let reason = format!("{argument} leads to the policy, a secret or the runtime's state");
        return Err(Refusal::new(Code::ProtectedPath, reason));
    }
    if named.iter().any(|path| constraints.iter().any(|each| each.excepts(path))) {
        let reason = format!("{argument} names a file that this agent's rules list under `except`");
        return Err(Refusal::new(Code::Constraint, reason)
            .with_hint("it names a file that is excepted from the permitted folders")
            .with_fix(
                "to permit it: take the file out of `except`, in the rules for reading too",
            ));
    }
    Ok(())
}

/// The files that revisions such as `HEAD:.env` and `:0:.env` may name. Any colon may start one.
fn files_in_revisions(
    selector: &Selector,
    args: &Value,
    worktree: &str,
) -> Result<Vec<String>, Refusal> {
    let mut files = Vec::new();
    for revision in strings(selector, args) {
        let tails = revision.match_indices(':').filter_map(|(at, _)| revision.get(at + 1..));
        files.extend(
            tails.take(MAX_COLONS + 1).map(|it| join(worktree, it.trim_start_matches('/'))),
        );
    }
    if files.len() > MAX_COLONS {
        let reason = format!("a git revision may hold at most {MAX_COLONS} colons");
        return Err(Refusal::new(Code::TooLarge, reason));
    }
    Ok(files)
}

fn strings(selector: &Selector, args: &Value) -> Vec<String> {
    let found = selector.select(args).into_iter();
    found.filter_map(|found| found.value()?.as_str().map(String::from)).collect()
}
