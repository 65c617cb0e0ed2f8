//! What one command needs beyond its role's sandbox.

use std::collections::BTreeSet;
use std::path::Path;

use leastwise_core::Disk;
use leastwise_core::constraint::host;
use leastwise_core::constraint::path::may_be_within;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::trust::runnable;
use leastwise_review::command::{Asked, GitUse, Remotes};
use serde_json::{Value, json};

use super::git::{self, Remote, Settings};
use super::logins::Login;
use super::outside::Outside;
use super::plan::bad_asking;
use crate::Engine;
use crate::agents::Principal;
use crate::base::disk::LocalDisk;
use crate::execution::is_never_written;

/// Where a home folder keeps logins and keys.
#[rustfmt::skip]
const HOME_SECRETS: &[&str] = &[
    ".aws", ".azure", ".bash_history", ".cache/huggingface/token", ".cargo/credentials",
    ".cargo/credentials.toml", ".claude", ".claude.json", ".codex", ".config/chromium",
    ".config/gcloud", ".config/gh", ".config/git/credentials", ".config/google-chrome", ".docker",
    ".gemini", ".git-credentials", ".gnupg", ".kube", ".local/share/keyrings",
    ".local/share/opencode", ".m2/settings.xml", ".mozilla", ".netrc", ".npmrc", ".password-store",
    ".pgpass", ".pypirc", ".ssh", ".terraform.d", ".vault-token", ".zsh_history",
    "Library/Keychains",
];

/// In a repository that is pushed to, these stay as they are: git runs what they name.
const KEPT_IN_REMOTE: [&str; 2] = ["config", "hooks"];

#[derive(Default)]
pub(super) struct Needs {
    pub hosts: BTreeSet<String>,
    pub read: BTreeSet<String>,
    pub write: BTreeSet<String>,
    pub logins: Vec<Login>,
    /// Those of `write` that are repositories which it pushes to.
    pushed: BTreeSet<String>,
    /// Its git reads from a remote on the web, and hasn't asked for the user's login there.
    pub may_need_login: bool,
    /// Its push would also write the repository's settings, which no command can.
    pub sets_upstream: bool,
}

impl Needs {
    pub fn is_empty(&self) -> bool {
        [&self.hosts, &self.read, &self.write].iter().all(|it| it.is_empty())
            && self.logins.is_empty()
    }

    /// The arguments of `sandbox:widen`, which a yes is bound to.
    pub fn added_to(&self, mut args: Value) -> Value {
        let paths = self.read.iter().chain(&self.write);
        let runnable = self.write.difference(&self.pushed).filter(|it| runnable::is_named(it, ""));
        let lists = [
            ("hosts", self.hosts.clone()),
            ("read", self.read.clone()),
            ("write", self.write.clone()),
            ("credentials", self.logins.iter().map(Login::name).collect()),
            ("secrets", paths.flat_map(|path| secrets_at(path)).collect()),
            ("runnable", runnable.cloned().collect()),
        ];
        for (name, list) in lists.into_iter().filter(|(_, list)| !list.is_empty()) {
            args.as_object_mut().map(|args| args.insert(name.into(), json!(list)));
        }
        args
    }

    /// What to show read-only inside the paths that it may write.
    pub fn kept(&self) -> impl Iterator<Item = String> {
        let all =
            self.pushed.iter().flat_map(|it| KEPT_IN_REMOTE.map(|name| format!("{it}/{name}")));
        all.filter(|path| LocalDisk.resolve(path).as_ref() == Ok(path) && LocalDisk.exists(path))
    }
}

impl Engine {
    pub(super) async fn needs(
        &self,
        principal: &Principal,
        asked: Asked,
        remotes: Remotes,
        cwd: &Path,
    ) -> Result<Needs, Refusal> {
        let paths = |written: &[String]| -> Result<_, Refusal> {
            written.iter().map(|path| located(path, cwd)).collect()
        };
        let hosts = asked.hosts.iter().map(|text| address(text).ok_or_else(bad_asking));
        let mut needs = Needs {
            hosts: hosts.collect::<Result<_, _>>()?,
            read: paths(&asked.read)?,
            write: paths(&asked.write)?,
            sets_upstream: remotes.sets_upstream,
            ..Needs::default()
        };
        if remotes.gh {
            let site = std::env::var("GH_HOST").ok().and_then(|it| host::canonical(&it));
            let site = site.unwrap_or_else(|| "github.com".into());
            needs.hosts.insert(format!("{site}:443"));
            needs.hosts.extend((site == "github.com").then(|| "api.github.com:443".into()));
            needs.logins.push(Login::Gh(site));
        }
        for used in &remotes.git {
            self.add_git(principal, &mut needs, used, cwd, asked.credentials).await;
        }
        // The sandbox would withhold it, so a question would be for nothing.
        if needs.write.iter().any(|path| is_never_written(Path::new(path))) {
            let reason = "the command asks to write a path that makes things run outside the \
                          sandbox, such as a git hook";
            return Err(Refusal::new(Code::ProtectedPath, reason).with_hint(
                "that path can make things run outside the sandbox, so no sandboxed command may \
                 write it",
            ));
        }
        needs.read.retain(|path| !needs.write.contains(path));
        Ok(needs)
    }

    /// A remote that can't be found adds nothing, and git then says what is wrong.
    async fn add_git(
        &self,
        principal: &Principal,
        needs: &mut Needs,
        used: &GitUse,
        cwd: &Path,
        wants_login: bool,
    ) -> Option<()> {
        let (outside, folder) = (Outside::new(self.policy()), cwd.join(&used.folder));
        let settings = Settings::read(&outside, &folder).await?;
        let branch = git::ask(&outside, &folder, &["symbolic-ref", "--short", "HEAD"]).await;
        for remote in settings.remotes(used, &folder, &branch.unwrap_or_default()) {
            match remote {
                Remote::Web(url, address) if used.pushes || wants_login => {
                    needs.hosts.insert(address);
                    let is_needed = settings.has_credential_helper() && url.password().is_none();
                    needs.logins.extend(is_needed.then_some(Login::Git(url)));
                }
                Remote::Web(..) => needs.may_need_login = settings.has_credential_helper(),
                Remote::Ssh(remote) => needs.logins.push(Login::Ssh(remote)),
                Remote::Local(path) => {
                    let path = LocalDisk.resolve(path.to_str()?).ok()?;
                    let access = if used.pushes { "write" } else { "read" };
                    if self.is_mounted(principal, Path::new(&path), access) {
                        continue;
                    }
                    if used.pushes {
                        needs.pushed.insert(path.clone());
                        needs.write.insert(path);
                    } else {
                        needs.read.insert(path);
                    }
                }
            }
        }
        Some(())
    }
}

/// The home folder's secrets that a path is in, or holds.
pub(super) fn secrets_at(path: &str) -> Vec<String> {
    let homes = BTreeSet::from_iter(std::env::var("HOME").into_iter().chain(LocalDisk.home()));
    let all =
        homes.iter().flat_map(|home| HOME_SECRETS.iter().map(move |it| format!("{home}/{it}")));
    let there = all.filter(|it| LocalDisk.exists(it)).filter_map(|it| LocalDisk.resolve(&it).ok());
    there.filter(|secret| may_be_within(path, secret) || may_be_within(secret, path)).collect()
}

fn address(text: &str) -> Option<String> {
    let (name, port) = text.rsplit_once(':').unwrap_or((text, "443"));
    let port = port.parse::<u16>().ok().filter(|port| *port > 0)?;
    Some(format!("{}:{port}", host::canonical(name)?))
}

/// The one spelling of a path that the model named.
fn located(path: &str, cwd: &Path) -> Result<String, Refusal> {
    let full = match Path::new(path).strip_prefix("~") {
        Ok(rest) => dirs::home_dir().map(|home| home.join(rest)),
        Err(_) => Some(cwd.join(path)),
    };
    let resolved = full.and_then(|full| LocalDisk.resolve(full.to_str()?).ok());
    // These would show the host's processes and devices, and the sockets of its services.
    let is_system =
        |it: &String| ["/proc", "/sys", "/dev", "/run"].iter().any(|at| may_be_within(it, at));
    resolved.filter(|it| LocalDisk.kind(it).is_some() && !is_system(it)).ok_or_else(|| {
        Refusal::new(
            Code::BadArgument,
            "the command asks for a path that is not an ordinary file or folder",
        )
        .with_hint("name a file or folder that exists, outside /proc, /sys, /dev and /run")
    })
}
