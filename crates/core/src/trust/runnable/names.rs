//! The names by which common tools find what they run.

/// The hidden files that no common tool runs, or takes a command from.
#[rustfmt::skip]
pub(super) const HARMLESS: &[&str] = &[
    ".dockerignore", ".editorconfig", ".env.dist", ".env.example", ".env.sample", ".env.template",
    ".eslintignore", ".git-blame-ignore-revs", ".gitignore", ".gitkeep", ".keep", ".mailmap",
    ".nojekyll", ".npmignore", ".prettierignore", ".stylelintignore",
];

/// Files and folders that aren't hidden: agents' instructions, shells' set-up, and libraries.
#[rustfmt::skip]
pub(super) const NAMES: &[&str] = &[
    "agent.md", "agents.local.md", "agents.md", "agents.override.md", "claude.local.md",
    "claude.md", "copilot-instructions.md", "crush.md", "gemini.md", "qwen.md", "skill.md",
    "warp.md",

    "devenv.nix", "flake.nix", "mise", "mise-tasks", "shell.nix",

    "__pycache__", "__pypackages__", "conda-meta", "dist-packages", "node_modules", "pyvenv.cfg",
    "site-packages",
];

/// The same, whatever follows a dot.
#[rustfmt::skip]
pub(super) const STEMS: &[&str] = &[
    "commitlint", "dangerfile", "husky", "lint-staged", "rust-toolchain",
    "simple-git-hooks", "sitecustomize", "usercustomize",
];

/// Tools whose settings go by their name, as `mise.toml` and `azure-pipelines-release.yaml` do.
#[rustfmt::skip]
pub(super) const TOOLS: &[&str] = &[
    "amplify", "appveyor", "azure-pipeline", "azure-pipelines", "bitbucket-pipelines", "bitrise",
    "buildkite", "buildspec", "cloudbuild", "codefresh", "codemagic", "codeship", "netlify",
    "renovate", "screwdriver", "vercel", "wercker",

    "captainhook", "grumphp", "hk", "lefthook", "prek",

    "claude_desktop_config", "cline_mcp_settings", "crush", "devcontainer", "kilo", "leastwise",
    "mcp", "opencode",

    "devbox", "devenv", "mise",
];
pub(super) const SETTINGS: &[&str] = &["json", "json5", "jsonc", "pkl", "toml", "yaml", "yml"];

pub(super) const EXTENSIONS: &[&str] =
    &["code-workspace", "egg-link", "jenkinsfile", "pth", "sublime-project", "sublime-workspace"];

/// What a Python environment keeps its programs and libraries in.
pub(super) const ENVIRONMENT_FOLDERS: &[&str] = &["bin", "etc", "lib", "lib64", "scripts"];
