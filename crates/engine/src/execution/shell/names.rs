//! The names in a project that a shell may not write, because they make things run.
//!
//! A tool's write asks for any hidden file. Builds make hidden files of every name, so here the
//! hidden ones are listed.

use std::path::Path;

use leastwise_core::trust::runnable;

/// Hidden files and folders, whatever follows a further dot.
#[rustfmt::skip]
const HIDDEN: &[&str] = &[
    // CI.
    "appveyor", "azure", "azure-pipelines", "buildkite", "circleci", "cirrus", "drone", "forgejo",
    "gitea", "github", "gitlab", "gitlab-ci", "gitpod", "readthedocs", "renovaterc", "semaphore",
    "teamcity", "tekton", "travis", "woodpecker",
    // Git, and what installs its hooks.
    "gitconfig", "githooks", "git-hooks", "gitmodules", "husky", "huskyrc", "lefthook",
    "lefthook-local", "lfsconfig", "lintstagedrc", "overcommit", "pre-commit-config",
    "simple-git-hooks", "hg", "jj",
    // Agents and their clients.
    "agents", "aider", "amazonq", "augment", "claude", "clinerules", "codex", "continue", "crush",
    "cursor", "cursorrules", "gemini", "goosehints", "junie", "kilocode", "kiro", "leastwise", "mcp",
    "opencode", "qwen", "roo", "roomodes", "rules", "windsurf", "windsurfrules",
    // Editors and debuggers.
    "devcontainer", "dir-locals", "exrc", "fleet", "gdbinit", "helix", "idea", "lazy", "lldbinit",
    "nvim", "nvimrc", "vim", "vimrc", "vscode", "zed",
    // Shells, and the tools that they load on entering a folder.
    "bash_aliases", "bash_login", "bash_logout", "bash_profile", "bashrc", "direnv", "envrc",
    "mise", "profile", "ripgreprc", "rtx", "ssh", "tool-versions", "zlogin", "zprofile", "zshenv",
    "zshrc",
    // Package managers' settings, which can name a program.
    "cargo", "npmrc", "pnpmfile", "yarnrc",
];

/// Build folders and installed dependencies. In them only git's own files are protected.
#[rustfmt::skip]
const BUILT: &[&str] = &[
    "__pycache__", "__pypackages__", "bower_components", "conda-meta", "dist-packages",
    "node_modules", "site-packages", "target", "venv", ".cache", ".gradle", ".mypy_cache", ".next",
    ".nox", ".nuxt", ".pytest_cache", ".ruff_cache", ".terraform", ".tox", ".venv",
];

/// What makes git run something, or sends it elsewhere, in a git folder.
const IN_GIT: [&str; 8] = [
    "alternates",
    "branches",
    "commondir",
    "config",
    "config.worktree",
    "gitdir",
    "hooks",
    "remotes",
];

/// The commands of a rebase that is under way.
pub const REBASE_PLAN: &str = "git-rebase-todo";

/// Claude Code keeps working trees here, in a folder that is otherwise its settings.
pub const WORKTREES: &str = ".claude/worktrees";

/// `path` is relative to its mount, and none of the folders above it is protected.
pub fn is_protected(path: &Path, is_folder: bool, is_link: bool) -> bool {
    let path = path.to_string_lossy().to_lowercase();
    let parts = Vec::from_iter(path.split('/'));
    let Some((name, above)) = parts.split_last() else { return false };
    if *name == ".git" {
        return !is_folder;
    }
    if let Some(git) = above.iter().rposition(|part| *part == ".git") {
        let inside = above.get(git + 1..).unwrap_or_default();
        return is_link && *name != "head" || is_protected_in_git(inside, name);
    }
    !above.iter().any(|part| BUILT.contains(part)) && is_named(name)
}

fn is_protected_in_git(folders: &[&str], name: &str) -> bool {
    let is_ref = |pair: &[&str]| matches!(pair, ["refs", "heads" | "remotes" | "tags"]);
    match folders {
        [] => IN_GIT.contains(&name) || name == "info",
        ["objects", "info"] | ["rebase-merge"] => ["alternates", REBASE_PLAN].contains(&name),
        // A branch or a submodule can have any name.
        ["modules" | "worktrees"] | [.., "refs"] if name == "remotes" => false,
        ["modules" | "worktrees", ..] if !folders.windows(2).any(is_ref) => {
            IN_GIT.contains(&name) || [REBASE_PLAN, "attributes"].contains(&name)
        }
        _ => false,
    }
}

/// Whether no command may be given this absolute path to write.
pub fn is_never_written(path: &Path) -> bool {
    path.parent().is_some_and(|folder| folder.iter().any(|part| part == ".git"))
        || path.iter().any(|part| is_named(&part.to_string_lossy().to_lowercase()))
}

/// For a name in lower case.
pub fn is_named(name: &str) -> bool {
    if let Some(rest) = name.strip_prefix('.') {
        let stem = rest.split('.').next().unwrap_or_default();
        // Aider keeps its history and caches under that name too.
        return HIDDEN.contains(&stem) && (stem != "aider" || rest.starts_with("aider.conf"));
    }
    // These run only within an environment, or a folder that git takes for its own.
    let is_spared = BUILT.contains(&name)
        || ["head", "pyvenv.cfg"].contains(&name)
        || [".pth", ".egg-link"].iter().any(|ending| name.ends_with(ending));
    !is_spared && runnable::is_named(name, "")
}

pub fn is_built(path: &Path) -> bool {
    path.iter().any(|part| part.to_str().is_some_and(|part| BUILT.contains(&part)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_branch_or_a_dependency_may_have_a_protected_name() {
        let protects = |path: &str| is_protected(Path::new(path), false, false);
        for path in [
            ".git/config",
            ".git/modules/a/b/hooks",
            ".git/worktrees/w/commondir",
            "node_modules/x/.git/config",
            "sub/.git",
            "a/b/CLAUDE.md",
            ".gitlab-ci.yml",
        ] {
            assert!(protects(path), "{path}");
        }
        for path in [
            ".git/refs/heads/config",
            ".git/modules/a/refs/heads/hooks",
            ".git/modules/a/refs/remotes",
            ".git/index.lock",
            "node_modules/x/.github",
            ".coverage",
            "model.pth",
        ] {
            assert!(!protects(path), "{path}");
        }
    }
}
