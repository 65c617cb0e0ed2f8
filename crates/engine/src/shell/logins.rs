//! The user's logins, which are fetched outside the sandbox after a yes, for one command.

use std::time::Duration;

use leastwise_review::command::quoted;
use url::Url;

use super::outside::{Outside, output};
use super::ssh::SshRemote;

/// A helper may ask the user to unlock a key store.
const WAIT: Duration = Duration::from_secs(60);

pub(super) enum Login {
    /// What the user's credential helper has for this remote.
    Git(Url),
    /// The token of `gh`, for this host.
    Gh(String),
    /// No key is handed over for this one.
    Ssh(SshRemote),
}

/// Logins as the command's environment carries them.
#[derive(Default)]
pub(super) struct Carried {
    pub env: Vec<(String, String)>,
    pub secrets: Vec<String>,
    /// The user has none for some remote.
    pub lacks_one: bool,
}

impl Login {
    /// As the question and the record have it.
    pub fn name(&self) -> String {
        match self {
            Self::Git(url) => format!("git:{}{}", origin(url), url.path()),
            Self::Gh(host) => format!("gh:{host}"),
            Self::Ssh(remote) => remote.name(),
        }
    }
}

pub(super) async fn fetch(outside: &Outside, logins: &[Login]) -> Carried {
    let (mut carried, mut helpers) = (Carried::default(), Vec::new());
    for (at, login) in logins.iter().enumerate() {
        let (variable, secret) = match login {
            Login::Ssh(_) => continue,
            Login::Gh(host) => {
                let name = if host == "github.com" { "GH_TOKEN" } else { "GH_ENTERPRISE_TOKEN" };
                (name.into(), from_gh(outside, host).await)
            }
            Login::Git(url) => {
                let (user, password) = from_git(outside, url).await.unzip();
                let [user_in, password_in] =
                    ["USER", "PASSWORD"].map(|it| format!("LEASTWISE_GIT_{it}_{at}"));
                helpers.push(format!(
                    "credential.{}.helper=!f() {{ test \"$1\" != get || \
                     printf 'username=%s\\npassword=%s\\n' \"${user_in}\" \
                     \"${password_in}\"; }}; f",
                    origin(url)
                ));
                carried.env.extend(user.map(|user| (user_in, user)));
                (password_in, password)
            }
        };
        carried.lacks_one |= secret.is_none();
        carried.secrets.extend(secret.clone());
        carried.env.extend(secret.map(|secret| (variable, secret)));
    }
    if !helpers.is_empty() {
        // An empty helper drops the others, one of which might store the login in the project.
        let all = ["credential.helper=".into()].into_iter().chain(helpers);
        let settings = Vec::from_iter(all.map(|setting: String| quoted(&setting))).join(" ");
        carried.env.push(("GIT_CONFIG_PARAMETERS".into(), settings));
    }
    carried
}

/// Git runs in no repository here, so only the user's own settings choose the helper.
async fn from_git(outside: &Outside, url: &Url) -> Option<(String, String)> {
    let mut git = outside.command("git")?;
    let answer = output(git.args(["credential", "fill"]), &format!("url={url}\n\n"), WAIT).await?;
    let field = |name| answer.lines().find_map(|line| line.strip_prefix(name)).map(String::from);
    field("username=").zip(field("password=").filter(|it| !it.is_empty()))
}

async fn from_gh(outside: &Outside, host: &str) -> Option<String> {
    let mut gh = outside.command("gh")?;
    let token = output(gh.args(["auth", "token", "--hostname", host]), "", WAIT).await?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}

fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}
