//! The client's environment, less its secrets and what points at the host's services.

use crate::base::redact::Redactor;

/// A name that holds one of these is taken for a secret's.
#[rustfmt::skip]
const SECRET_WORDS: &[&str] = &[
    "ACCESS_KEY", "APIKEY", "API_KEY", "COOKIE", "CREDENTIAL", "PASSPHRASE", "PASSWD", "PASSWORD",
    "PRIVATE", "SECRET", "TOKEN",
];
/// And one that has such a part between underscores, for a secret's or a socket's.
#[rustfmt::skip]
const PARTS: &[&str] = &[
    "ASKPASS", "AUTH", "AUTHORIZATION", "BEARER", "CREDS", "DSN", "HEADERS", "JWT", "KEY", "KEYS",
    "PASS", "PAT", "PROXY", "PW", "SESSION", "SOCK", "SOCKET", "WEBHOOK",
];
#[rustfmt::skip]
const PREFIXES: &[&str] = &[
    "ANTHROPIC_", "BASH_", "CLAUDE_", "CODEX_", "DBUS_", "DOCKER_", "GEMINI_", "GIT_CONFIG", "GPG_",
    "LEASTWISE_", "OPENAI_", "OPENCODE_", "SSH_", "SUDO_", "TMUX", "VSCODE_", "WAYLAND_", "XDG_",
];
const NAMES: &[&str] =
    &["DISPLAY", "MYSQL_PWD", "OLDPWD", "STY", "TEMP", "TMP", "TMPDIR", "XAUTHORITY"];

/// How the tokens of common services start.
#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "-----BEGIN", "AIza", "AKIA", "eyJ", "gho_", "ghp_", "ghs_", "github_pat_", "glpat-", "hf_",
    "npm_", "pypi-", "sk-", "sk_", "xoxb-", "xoxp-",
];

pub fn harmless(all: &[(String, String)], redactor: &Redactor) -> Vec<(String, String)> {
    let is_kept = |(name, value): &&(String, String)| {
        let upper = name.to_uppercase();
        !(NAMES.contains(&upper.as_str())
            || PREFIXES.iter().any(|start| upper.starts_with(start))
            || is_secret_name(name)
            || holds_secret(value)
            || redactor.text(value) != **value)
    };
    all.iter().filter(is_kept).cloned().collect()
}

/// For a variable, or a key in a file of settings.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_uppercase();
    let mut parts = name.split(|c: char| !c.is_ascii_alphanumeric());
    name != "GOPRIVATE" && SECRET_WORDS.iter().any(|word| name.contains(word))
        || parts.any(|part| PARTS.contains(&part))
}

pub fn holds_secret(value: &str) -> bool {
    let has_login = |rest: &str| rest.split(['/', ' ']).next().is_some_and(|it| it.contains('@'));
    let value = value.trim_matches([' ', '"', '\'']);
    let lower = value.to_lowercase();
    value.split("://").skip(1).any(has_login)
        || ["password=", "token=", "secret=", "key="].iter().any(|it| lower.contains(it))
        || value.len() >= 20 && TOKENS.iter().any(|start| value.starts_with(start))
}
