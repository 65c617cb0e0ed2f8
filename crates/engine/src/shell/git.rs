//! Git's settings, and where a remote leads by them. Asking git for these runs no hook or helper.

use std::path::{Path, PathBuf};
use std::time::Duration;

use leastwise_core::constraint::host;
use leastwise_review::command::GitUse;
use url::Url;

use super::outside::{Outside, output};
use super::ssh::SshRemote;

/// An agent can make a repository whose settings include a pipe.
const WAIT: Duration = Duration::from_secs(3);
const MAX_URLS: usize = 4;

pub(super) enum Remote {
    /// With its `host:port`.
    Web(Url, String),
    Ssh(SshRemote),
    Local(PathBuf),
}

#[derive(Default)]
pub(super) struct Settings(pub Vec<Setting>);

pub(super) struct Setting {
    /// It is the repository's, and not the user's or the system's.
    pub is_local: bool,
    pub key: String,
    pub value: String,
}

/// What git prints in a folder.
pub(super) async fn ask(outside: &Outside, folder: &Path, words: &[&str]) -> Option<String> {
    let text = output(outside.command("git")?.current_dir(folder).args(words), "", WAIT).await?;
    Some(text.trim_end_matches('\n').into())
}

impl Settings {
    pub async fn read(outside: &Outside, folder: &Path) -> Option<Self> {
        let text = ask(outside, folder, &["config", "--list", "--null", "--show-scope"]).await?;
        let mut fields = text.split('\0');
        let settings = std::iter::from_fn(|| {
            let (scope, entry) = (fields.next()?, fields.next()?);
            let (key, value) = entry.split_once('\n').unwrap_or((entry, ""));
            let is_local = ["local", "worktree"].contains(&scope);
            Some(Setting { is_local, key: key.into(), value: value.into() })
        });
        Some(Self(settings.collect()))
    }

    /// The last value that the user's own files give a key.
    pub fn of_user(&self, key: &str) -> Option<&str> {
        self.0.iter().rfind(|it| !it.is_local && it.key == key).map(|it| it.value.as_str())
    }

    pub fn has_credential_helper(&self) -> bool {
        let mut helpers = self.0.iter().filter(|it| !it.is_local && !it.value.is_empty());
        helpers.any(|it| it.key.starts_with("credential.") && it.key.ends_with(".helper"))
    }

    fn all(&self, key: &str) -> Vec<&str> {
        self.0.iter().filter(|it| it.key == key).map(|it| it.value.as_str()).collect()
    }

    /// Where one use of git goes. `folder` is where it runs, and `branch` is checked out there.
    pub fn remotes(&self, used: &GitUse, folder: &Path, branch: &str) -> Vec<Remote> {
        let of_branch = |key| format!("branch.{branch}.{key}");
        let keys = [of_branch("pushremote"), "remote.pushdefault".into(), of_branch("remote")];
        let mut chosen = keys.iter().skip(if used.pushes { 0 } else { 2 });
        let name = used.remote.as_deref().or_else(|| chosen.find_map(|key| self.all(key).pop()));
        let name = name.unwrap_or("origin");
        let [mut urls, for_push] =
            ["url", "pushurl"].map(|it| self.all(&format!("remote.{name}.{it}")));
        let rules: &[&str] = match used.pushes {
            true if for_push.is_empty() => &[".pushinsteadof", ".insteadof"],
            _ => &[".insteadof"],
        };
        if used.pushes && !for_push.is_empty() {
            urls = for_push;
        } else if urls.is_empty() {
            urls.push(name);
        }
        let urls = urls.into_iter().take(if used.pushes { MAX_URLS } else { 1 }).map(|url| {
            rules.iter().find_map(|rule| self.rewritten(url, rule)).unwrap_or_else(|| url.into())
        });
        urls.filter_map(|url| Remote::parse(&url, folder, used.pushes)).collect()
    }

    /// The longest match wins.
    fn rewritten(&self, url: &str, rule: &str) -> Option<String> {
        let matches = self.0.iter().filter_map(|it| {
            Some((it.key.strip_prefix("url.")?.strip_suffix(rule)?, url.strip_prefix(&it.value)?))
        });
        matches.min_by_key(|(_, rest)| rest.len()).map(|(base, rest)| format!("{base}{rest}"))
    }
}

impl Remote {
    fn parse(text: &str, folder: &Path, pushes: bool) -> Option<Self> {
        let path = match text.split_once("://") {
            Some(("http" | "https", _)) => {
                let url = Url::parse(text).ok()?;
                let (name, port) =
                    (host::canonical(url.host_str()?)?, url.port_or_known_default()?);
                return Some(Self::Web(url, format!("{name}:{port}")));
            }
            Some(("ssh", rest)) => return SshRemote::of_url(rest, pushes).map(Self::Ssh),
            Some(("file", path)) => path,
            Some(_) => return None,
            None => match text.split_once(':').filter(|(login, _)| !login.contains('/')) {
                Some((login, path)) => {
                    return SshRemote::new(login, None, path, pushes).map(Self::Ssh);
                }
                None => text,
            },
        };
        // Git tries these in turn, and needs nothing of a working tree but its `.git`.
        let tried =
            ["/.git", "", ".git/.git", ".git"].map(|end| folder.join(format!("{path}{end}")));
        tried.into_iter().find(|it| it.join("objects").is_dir()).map(Self::Local)
    }
}
