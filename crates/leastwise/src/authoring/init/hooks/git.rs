//! Keeping one machine's settings out of the project's repository.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::edit::Edit;

/// What git prints, if it succeeds.
fn git(folder: &Path, words: &[&str]) -> Option<String> {
    let mut git = Command::new("git");
    git.args(["-c", "core.fsmonitor=false", "--literal-pathspecs"]).args(words);
    let done = git.current_dir(folder).stdin(Stdio::null()).output().ok()?;
    let text = String::from_utf8(done.stdout).ok().filter(|_| done.status.success())?;
    Some(text.trim_end_matches('\n').into())
}

pub fn top(project: &Path) -> Option<PathBuf> {
    git(project, &["rev-parse", "--show-toplevel"]).map(PathBuf::from)
}

/// The first working tree of the project's repository.
pub fn first_tree(project: &Path) -> Option<PathBuf> {
    let common = git(project, &["rev-parse", "--path-format=absolute", "--git-common-dir"])?;
    Path::new(&common).parent().map(PathBuf::from)
}

pub fn is_committed(project: &Path, file: &Path) -> bool {
    git(project, &["ls-files", "--error-unmatch", "--", &file.to_string_lossy()]).is_some()
}

/// The edit by which git ignores a file, if that lies in the project's repository.
pub fn exclusion(project: &Path, file: &Path) -> Option<Edit> {
    let inside = file.strip_prefix(top(project)?).ok()?.to_string_lossy();
    let escaped = |c: char| if "\\*?[".contains(c) { format!("\\{c}") } else { c.to_string() };
    let list = project.join(git(project, &["rev-parse", "--git-path", "info/exclude"])?);
    Some(Edit::line(list, format!("/{}", String::from_iter(inside.chars().map(escaped)))))
}
