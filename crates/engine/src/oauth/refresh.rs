//! Spending a refresh token.
//!
//! The answer holds the only copy of the next one, and clients often kill their gateway. So a
//! short-lived process of its own does this, and saves the answer whatever becomes of its parent.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::process::Child;
use tokio_util::task::TaskTracker;

use super::client::{Caller, refusal};
use super::discovery::text;
use super::saved::{Saved, Tokens};
use super::web::Web;
use super::{Login, Target};
use crate::base::open_files;
use crate::base::redact::Redactor;
use crate::sandboxes::OWN_PROGRAM;

/// The command that calls [`serve`].
pub const COMMAND: &str = "refresh-login";

/// It goes on that command's input, since anyone can see its arguments.
#[derive(Serialize, Deserialize)]
struct Job {
    folder: PathBuf,
    server: String,
    /// The access token to replace.
    old: String,
    client_secret: Option<String>,
}

pub(super) async fn run(login: &Login, target: &Target, old: String) -> Result<(), String> {
    let Some(saved) = refreshable(login, &old) else { return Ok(()) };
    let client_secret = saved.client.fetch_secret(Some(target), &login.redactor).await?;
    let job =
        Job { folder: login.folder.clone(), server: login.server.clone(), old, client_secret };
    // A host that embeds the library has no such program.
    let Some(mut child) = OWN_PROGRAM.get().and_then(|program| start(program)) else {
        return spend(login, job).await;
    };
    let input = serde_json::to_vec(&job).map_err(|error| error.to_string())?;
    if let Some(mut pipe) = child.stdin.take() {
        drop(pipe.write_all(&input).await);
    }
    let output = child
        .wait_with_output()
        .await
        .map_err(|error| format!("can't wait for `leastwise {COMMAND}`: {error}"))?;
    match String::from_utf8_lossy(&output.stdout).trim() {
        "" if output.status.success() => Ok(()),
        "" => Err(format!("`leastwise {COMMAND}` failed with {}", output.status)),
        cause => Err(cause.into()),
    }
}

/// Does the job that is on standard input.
pub async fn serve() -> Result<(), String> {
    let job: Job = serde_json::from_reader(std::io::stdin()).map_err(
        |_| "this command is for Leastwise's own use; to log in, run `leastwise login SERVER`",
    )?;
    let redactor = Arc::new(Redactor::new());
    for secret in job.client_secret.iter() {
        redactor.learn(secret).map_err(|error| error.to_string())?;
    }
    spend(&Login::new(&job.server, &job.folder, &redactor, &TaskTracker::new()), job).await
}

/// In a group of its own, which no signal to the gateway's reaches.
fn start(program: &Path) -> Option<Child> {
    let mut command = open_files::command(program);
    command.arg(COMMAND).process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()
}

async fn spend(login: &Login, job: Job) -> Result<(), String> {
    let _lock = login.lock().await?;
    let Some(saved) = refreshable(login, &job.old) else { return Ok(()) };
    // A disk that can't take the new token must show that before the old one is spent.
    login.save(&saved)?;
    let fields = [
        ("grant_type", "refresh_token"),
        ("refresh_token", saved.tokens.refresh.as_deref().unwrap_or_default()),
        ("resource", &saved.resource),
    ];
    let web = Web::within(saved.zone);
    let caller = Caller { client: &saved.client, secret: job.client_secret, web: &web };
    let answer = caller.post(&saved.token_endpoint, &fields).await?;
    if let Some(tokens) = saved.tokens.after(&answer) {
        return login.save(&Saved { tokens, ..Saved::clone(&saved) });
    }
    let has_ended = match text(&answer.body, "error") {
        Some("invalid_grant") => true,
        // The policy's client may only have the wrong secret.
        Some("invalid_client") => !saved.client.is_preregistered,
        _ => false,
    };
    if has_ended {
        login.save(&Saved { tokens: Tokens::default(), ..Saved::clone(&saved) })?;
    }
    Err(refusal(&answer, &saved.token_endpoint, &login.redactor))
}

/// The login, if it still has this access token and a way to replace it.
fn refreshable(login: &Login, old: &str) -> Option<Arc<Saved>> {
    let saved = login.saved().filter(|saved| saved.tokens.refresh.is_some())?;
    (saved.tokens.access.as_deref() == Some(old)).then_some(saved)
}
