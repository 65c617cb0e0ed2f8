//! Files that make things run, which `under` doesn't vouch for.

use std::path::Path;

use crate::call::Context;
use crate::policy::Tool;

/// Files and folders whose content gets run: by git, by CI, by an agent, by an editor or a shell.
#[rustfmt::skip]
const RUNS_THINGS: &[&str] = &[
    ".git", ".gitattributes", ".gitconfig", ".githooks", ".gitmodules", ".husky", ".lefthook.yml",
    ".pre-commit-config.yaml", "lefthook.yaml", "lefthook.yml",

    ".buildkite", ".ci", ".circleci", ".drone.yml", ".forgejo", ".gitea", ".github", ".gitlab",
    ".gitlab-ci.yml", ".semaphore", ".travis.yml", ".woodpecker", ".woodpecker.yml", "appveyor.yml",
    "azure-pipelines.yml", "bitbucket-pipelines.yml", "buildspec.yml", "cloudbuild.yaml",
    "jenkinsfile",

    ".agents", ".aider.conf.yml", ".amazonq", ".claude", ".claude.json", ".clinerules", ".codex",
    ".continue", ".cursor", ".cursorrules", ".gemini", ".junie", ".kiro", ".mcp.json", ".opencode",
    ".roo", ".windsurf", ".windsurfrules", "agents.md", "agents.override.md", "claude.local.md",
    "claude.md", "claude_desktop_config.json", "gemini.md", "leastwise.toml", "mcp.json",
    "opencode.json",

    ".bash_profile", ".bashrc", ".cargo", ".config", ".devcontainer", ".devcontainer.json", ".envrc",
    ".idea", ".npmrc", ".profile", ".ssh", ".vscode", ".zed", ".zprofile", ".zshenv", ".zshrc",
];

/// Whether writing `path`, which lies in the permitted folder `root`, could make something run.
pub(crate) fn is_runnable(path: &str, root: &str, _tool: &Tool, _context: &Context) -> bool {
    let path = Path::new(path);
    let runs =
        |part: &std::ffi::OsStr| RUNS_THINGS.iter().any(|name| part.eq_ignore_ascii_case(name));
    path.iter().any(|part| part.eq_ignore_ascii_case(".git"))
        || path.strip_prefix(root).unwrap_or(path).iter().any(runs)
}
