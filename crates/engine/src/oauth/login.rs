//! One server's login, which every process on the state folder shares.
//!
//! Its file is replaced whole, so anyone may read it. Only the holder of its lock writes it, or
//! spends the refresh token, and reads it afresh first.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::json;
use tokio_util::task::TaskTracker;
use url::Url;

use super::challenge::{self, Challenge};
use super::client::refusal;
use super::discovery::text;
use super::saved::{Saved, Summary, Tokens, VERSION};
use super::web::Web;
use super::{Target, refresh};
use crate::base::disk::private;
use crate::base::redact::Redactor;

const LOCK_WAIT: Duration = Duration::from_secs(90);
const LOCK_POLL: Duration = Duration::from_millis(20);
/// After a refresh has failed, this process tries no other for so long.
const BACKOFF: Duration = Duration::from_secs(1);
/// A token that was replaced may still be good, so the latest ones stay redacted.
const MAX_REDACTED: usize = 24;

pub struct Login {
    pub(crate) server: String,
    pub(super) folder: PathBuf,
    pub(super) redactor: Arc<Redactor>,
    tasks: TaskTracker,
    last_read: Mutex<LastRead>,
    /// The login that this process last acted on.
    noticed: Mutex<Option<String>>,
    is_needed: AtomicBool,
    last_failure: Mutex<Option<(Instant, String)>>,
}

#[derive(Default)]
struct LastRead {
    bytes: Vec<u8>,
    saved: Option<Arc<Saved>>,
    redacted: VecDeque<String>,
}

pub enum Logout {
    WasNotLoggedIn,
    Revoked,
    /// The tokens are deleted, but for this reason may still be good.
    Forgotten(String),
}

impl Login {
    pub(super) fn new(
        server: &str,
        folder: &Path,
        redactor: &Arc<Redactor>,
        tasks: &TaskTracker,
    ) -> Arc<Self> {
        let login = Arc::new(Self {
            server: server.into(),
            folder: folder.into(),
            redactor: redactor.clone(),
            tasks: tasks.clone(),
            last_read: Mutex::default(),
            noticed: Mutex::default(),
            is_needed: false.into(),
            last_failure: Mutex::default(),
        });
        login.has_changed();
        login
    }

    pub fn summary(&self, target: &Target) -> Option<Summary> {
        self.saved().filter(|saved| saved.is_for(target))?.summary()
    }

    /// The access token, and whether it is time to refresh it.
    pub(crate) fn token(&self, target: &Target) -> Option<(String, bool)> {
        let tokens = &self.saved().filter(|saved| saved.is_for(target))?.tokens;
        Some((tokens.access.clone()?, tokens.is_stale() && tokens.refresh.is_some()))
    }

    /// Replaces this access token, unless another process has. It goes on if the caller leaves.
    pub(crate) async fn refresh(self: &Arc<Self>, target: &Target, old: String) {
        if self.last_failure.lock().as_ref().is_some_and(|(at, _)| at.elapsed() < BACKOFF) {
            return;
        }
        let (login, target) = (self.clone(), target.clone());
        let work = self.tasks.spawn(async move {
            let failure = refresh::run(&login, &target, old).await.err();
            if let Some(cause) = &failure {
                tracing::warn!("the login to {} was not refreshed: {cause}", login.server);
            }
            *login.last_failure.lock() = failure.map(|cause| (Instant::now(), cause));
        });
        drop(work.await);
    }

    /// Why the last refresh failed, if another may yet work.
    pub(crate) fn passing_failure(&self) -> Option<String> {
        self.saved().filter(|saved| saved.tokens.refresh.is_some())?;
        self.last_failure.lock().as_ref().map(|(_, cause)| cause.clone())
    }

    /// `target` is for the policy's client secret. The tokens are deleted whatever the answer.
    pub async fn log_out(&self, target: Option<&Target>) -> Result<Logout, String> {
        drop(fs::remove_file(self.file("wanted")));
        if !self.file("json").exists() {
            return Ok(Logout::WasNotLoggedIn);
        }
        let _lock = self.lock().await?;
        let (saved, file) = (self.saved(), self.file("json"));
        fs::remove_file(&file)
            .map_err(|error| format!("can't delete {}: {error}", file.display()))?;
        let Some(saved) = saved else {
            return Ok(Logout::Forgotten("the file that held them can't be read".into()));
        };
        Ok(self.revoke(&saved, target).await.map_or_else(Logout::Forgotten, |()| Logout::Revoked))
    }

    pub(super) async fn revoke(
        &self,
        saved: &Saved,
        target: Option<&Target>,
    ) -> Result<(), String> {
        let (Tokens { access, refresh, .. }, web) = (&saved.tokens, Web::within(saved.zone));
        for (kind, token) in [("refresh_token", refresh), ("access_token", access)] {
            let Some(token) = token else { continue };
            let endpoint = saved.revocation_endpoint.as_ref();
            let endpoint =
                endpoint.ok_or("its authorization server offers no way to revoke a token")?;
            let caller = saved.client.caller(&web, target, &self.redactor).await?;
            let fields = [("token", token.as_str()), ("token_type_hint", kind)];
            let mut answer = caller.post(endpoint, &fields).await?;
            // The Python SDK's server wants this field even of a client that has no secret.
            if text(&answer.body, "error") == Some("invalid_request") {
                let padded = [&fields[..], &[("client_secret", "")]].concat();
                answer = caller.post(endpoint, &padded).await?;
            }
            // Many can't revoke an access token, or have just done so with its refresh token.
            if !answer.status.is_success() && (kind == "refresh_token" || refresh.is_none()) {
                return Err(refusal(&answer, endpoint, &self.redactor));
            }
        }
        Ok(())
    }

    /// Whether someone has logged in or out since this was last asked.
    pub(crate) fn has_changed(&self) -> bool {
        let mut noticed = self.noticed.lock();
        let id = self.saved().map(|saved| saved.id.clone());
        let has_changed = *noticed != id;
        if has_changed {
            (*noticed, *self.last_failure.lock()) = (id, None);
        }
        has_changed
    }

    /// Whether the server's last word to this process was that it takes a new login.
    pub fn is_needed(&self) -> bool {
        self.is_needed.load(Ordering::Relaxed)
    }

    pub(crate) fn set_needed(&self, is_needed: bool) {
        self.is_needed.store(is_needed, Ordering::Relaxed);
    }

    /// Keeps what the server asked for, for the next login. It may ask only on certain calls.
    pub(crate) fn note(&self, target: &Target, challenge: Challenge) {
        let earlier = self.wanted(target).unwrap_or_default();
        let all = Challenge {
            scopes: challenge::scopes(earlier.scopes.iter().chain(&challenge.scopes)),
            resource_metadata: challenge.resource_metadata,
            lacks_scope: false,
        };
        if all != earlier {
            let text = json!([target.url, all]).to_string();
            let write = |()| private::replace(&self.file("wanted"), text.as_bytes());
            if let Err(error) = self.make_folder().and_then(write) {
                tracing::warn!("can't save the scopes that {} asks for: {error}", self.server);
            }
        }
    }

    pub(super) fn wanted(&self, target: &Target) -> Option<Challenge> {
        let bytes = fs::read(self.file("wanted")).ok()?;
        let (url, challenge): (Url, Challenge) = serde_json::from_slice(&bytes).ok()?;
        (url == target.url).then_some(challenge)
    }

    /// Returns the login that this one replaces.
    pub(super) async fn replace(&self, saved: &Saved) -> Result<Option<Arc<Saved>>, String> {
        let _lock = self.lock().await?;
        let old = self.saved();
        self.save(saved)?;
        drop(fs::remove_file(self.file("wanted")));
        Ok(old)
    }

    /// As it is on disk now. The redactor learns its secrets before anything can use them.
    pub(super) fn saved(&self) -> Option<Arc<Saved>> {
        let mut last = self.last_read.lock();
        let bytes = fs::read(self.file("json")).unwrap_or_default();
        if bytes != last.bytes {
            let saved = serde_json::from_slice::<Saved>(&bytes).ok();
            let saved = saved.filter(|it| it.version == VERSION && self.redact(it, &mut last));
            if saved.is_none() && !bytes.is_empty() {
                tracing::warn!(
                    "{} can't be used as a login; run `leastwise login {}`",
                    self.file("json").display(),
                    self.server
                );
            }
            (last.bytes, last.saved) = (bytes, saved.map(Arc::new));
        }
        last.saved.clone()
    }

    fn redact(&self, saved: &Saved, last: &mut LastRead) -> bool {
        for secret in saved.secrets() {
            match last.redacted.iter().position(|known| known == secret) {
                Some(place) => drop(last.redacted.remove(place)),
                None if self.redactor.learn(secret).is_ok() => {}
                None => return false,
            }
            last.redacted.push_back(secret.clone());
        }
        let excess = last.redacted.len().saturating_sub(MAX_REDACTED);
        last.redacted.drain(..excess).for_each(|old| self.redactor.forget(&old));
        true
    }

    pub(super) fn save(&self, saved: &Saved) -> Result<(), String> {
        let bytes = serde_json::to_vec_pretty(saved).map_err(|error| error.to_string())?;
        private::replace(&self.file("json"), &bytes).map_err(|error| error.to_string())
    }

    /// It ends when the file is dropped, or its holder dies.
    pub(super) async fn lock(&self) -> Result<File, String> {
        self.make_folder().map_err(|error| error.to_string())?;
        let (path, began) = (self.file("lock"), Instant::now());
        let failed = |error| format!("can't lock {}: {error}", path.display());
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(&path);
        let file = file.map_err(failed)?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_WAIT => {
                    tokio::time::sleep(LOCK_POLL).await;
                }
                Err(error) => return Err(failed(error.into())),
            }
        }
    }

    fn make_folder(&self) -> Result<(), crate::Error> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.folder);
        made.map_err(|error| crate::Error::file(&self.folder, error))?;
        private::create_once(&self.folder.join(".gitignore"), b"*\n")
    }

    fn file(&self, kind: &str) -> PathBuf {
        self.folder.join(format!("{}.{kind}", self.server))
    }
}
