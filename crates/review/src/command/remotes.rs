//! Finding where a command's `git` and `gh` would go, in a line of any shape.

use std::path::PathBuf;

use super::{MAX_BYTES, plain};
use crate::Language;
use crate::syntax::{self, Budget, Step, fields, source};
use crate::text::listed;

const ACTIONS: [&str; 5] = ["push", "fetch", "pull", "clone", "ls-remote"];
/// A person has to read them all.
const MAX_USES: usize = 8;

#[derive(Debug, Default, PartialEq)]
pub struct Remotes {
    pub git: Vec<GitUse>,
    /// Whether `gh` would call GitHub.
    pub gh: bool,
    /// Whether a push has `-u`.
    pub sets_upstream: bool,
}

#[derive(Debug, PartialEq)]
pub struct GitUse {
    /// Where git runs, from where the line starts.
    pub folder: PathBuf,
    pub pushes: bool,
    /// A name, a URL or a path. With none, git chooses.
    pub remote: Option<String>,
}

/// Leaves out what it can't read, such as a remote in a variable.
pub fn remotes(line: &str) -> Remotes {
    let mut found = Remotes::default();
    let words = || line.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    let has_git = words().any(|it| it == "git") && words().any(|it| ACTIONS.contains(&it));
    if line.len() > MAX_BYTES || !has_git && !words().any(|it| it == "gh") {
        return found;
    }
    let budget = Budget::new();
    let Some(tree) = syntax::parse(Language::Bash, line, &budget) else { return found };
    let (mut folder, mut outer) = (PathBuf::new(), Vec::new());
    let walked = syntax::walk(&tree, &budget, |step, node, _| match (step, node.kind()) {
        (Step::Enter, "subshell" | "command_substitution") => outer.push(folder.clone()),
        (Step::Leave, "subshell" | "command_substitution") => {
            folder = outer.pop().unwrap_or_default();
        }
        (Step::Enter, "command") => {
            let nodes = fields(node, "name").into_iter().chain(fields(node, "argument"));
            let words = Vec::from_iter(nodes.map(|it| Some(plain::word(source(line, it))?.0)));
            let words = Vec::from_iter(words.iter().map(Option::as_deref));
            match words.as_slice() {
                [Some("cd"), Some(to)] => folder.push(to),
                [Some("git"), rest @ ..] | [Some("timeout"), _, Some("git"), rest @ ..] => {
                    let used = git(rest, folder.clone());
                    found.sets_upstream |= used.as_ref().is_some_and(|it| it.pushes)
                        && rest.iter().flatten().any(|it| listed("-u --set-upstream", it));
                    found.git.extend(used);
                }
                [Some("gh"), first, rest @ ..] => {
                    let is_local = first.is_some_and(|it| listed("--version version help", it));
                    found.gh |= !is_local && ![&[*first], rest].concat().contains(&Some("--help"));
                }
                _ => {}
            }
        }
        _ => {}
    });
    found.git.truncate(MAX_USES);
    walked.map_or_else(|_| Remotes::default(), |()| found)
}

/// A word is `None` if the shell would expand it.
fn git(words: &[Option<&str>], mut folder: PathBuf) -> Option<GitUse> {
    let mut words = words.iter().copied();
    let action = loop {
        match words.next()?? {
            "-C" => folder.push(words.next()??),
            "-c" => drop(words.next()),
            option if option.starts_with('-') => {}
            action => break ACTIONS.contains(&action).then_some(action)?,
        }
    };
    let valued = "-o --push-option --depth --deepen --filter --shallow-since -j --jobs -b --branch \
        --origin --reference -c --config -s --strategy -X --strategy-option --sort";
    let remote = loop {
        match words.next() {
            None => break None,
            Some(Some("--help" | "-h") | None) => return None,
            Some(Some("--repo")) => {}
            Some(Some(option)) if listed(valued, option) => drop(words.next()),
            Some(Some(option)) if option.starts_with('-') => {}
            Some(Some(remote)) => break Some(remote.into()),
        }
    };
    Some(GitUse { folder, pushes: action == "push", remote })
}
