//! Login links, which work once, and the sessions that they open. Only digests are stored.

use leastwise_core::Time;
use leastwise_core::authority::token::Root;
use leastwise_core::json::digest;
use leastwise_core::record;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::quote;
use leastwise_store as store;
use leastwise_store::{ConsoleLogin, ConsoleToken, Mode, Scope, Tx, ids};

use super::{Console, questions};
use crate::approvals::{Approver, Users};
use crate::base::channel;
use crate::base::state::State;
use crate::operators;

const LINK_LIFE: Time = 5 * 60_000;
pub const SESSION_LIFE: Time = 12 * 3_600_000;
/// Counts stop here.
pub const MAX_COUNT: usize = 100;

/// A session that is current, and what waits for its operator.
pub struct Session {
    pub secret: String,
    /// What the login link was made for.
    pub origin: String,
    pub approver: Approver,
    pub open_alerts: usize,
    pub waiting: usize,
}

/// The code of a new login link: for a named approver, or else for whoever opens it.
pub async fn login_code(
    state: &State,
    origin: String,
    approver: Option<String>,
) -> Result<String, Refusal> {
    let unknown =
        format!("there is no approver {}", quote(approver.as_deref().unwrap_or_default()));
    let (login, roots) = (ConsoleLogin { origin, approver }, state.keys.current()?.roots.clone());
    let work = move |tx: &mut Tx| {
        tx.drop_passes_expired_by(ids::now())?;
        let known = approver_of(tx, &login, &roots)?;
        known.map(|_| issue(tx, ConsoleToken::Link, &login, LINK_LIFE)).transpose()
    };
    state.store.write(Scope::common(), Mode::Write, work).await?.ok_or_else(|| {
        Refusal::new(Code::NotFound, unknown)
            .with_fix("add one with `leastwise operators add NAME --as approver`")
    })
}

impl Console {
    /// Spends a link's code, if it is good, and returns the new session's origin and secret.
    pub async fn log_in(&self, code: &str) -> Result<Option<(String, String)>, Refusal> {
        let (store, code, now) = (&self.state.store, digest(code), ids::now());
        // A stranger's guess must not cost a write lock.
        let presented = code.clone();
        let link = store.read(move |tx| tx.pass(ConsoleToken::Link, &presented, now));
        if link.await?.is_none() {
            return Ok(None);
        }
        let roots = self.state.keys.current()?.roots.clone();
        let work = move |tx: &mut Tx| {
            let Some(login) = tx.spend_pass(ConsoleToken::Link, &code, now)? else {
                return Ok(None);
            };
            let Some(Approver { name, .. }) = approver_of(tx, &login, &roots)? else {
                return Ok(None);
            };
            let details = record::Login { by: name, origin: login.origin.clone() };
            tx.append(store::event(&ids::fresh("login"), details))?;
            let secret = issue(tx, ConsoleToken::Session, &login, SESSION_LIFE)?;
            Ok(Some((login.origin, secret)))
        };
        store.write(Scope::common(), Mode::Sync, work).await
    }

    pub async fn log_out(&self, secret: &str) -> Result<(), Refusal> {
        let session = digest(secret);
        let work = move |tx: &mut Tx| tx.spend_pass(ConsoleToken::Session, &session, ids::now());
        self.state.store.write(Scope::common(), Mode::Sync, work).await.map(drop)
    }

    /// The session of the first of these secrets that has one.
    pub async fn session(&self, secrets: Vec<String>) -> Result<Option<Session>, Refusal> {
        let roots = self.state.keys.current()?.roots.clone();
        let work = move |tx: &mut Tx| {
            for secret in secrets {
                if let Some(login) = tx.pass(ConsoleToken::Session, &digest(&secret), ids::now())?
                    && let Some(approver) = approver_of(tx, &login, &roots)?
                {
                    let open_alerts = match approver.users {
                        Users::All => tx.count_open_alerts(MAX_COUNT)?,
                        Users::Only(_) => 0,
                    };
                    let waiting = questions::waiting_ids(tx, &approver.users, "", MAX_COUNT)?.len();
                    let origin = login.origin;
                    return Ok(Some(Session { secret, origin, approver, open_alerts, waiting }));
                }
            }
            Ok(None)
        };
        self.state.store.read(work).await
    }
}

/// Read at each request, so that revoking an approver ends its sessions.
fn approver_of(tx: &Tx, login: &ConsoleLogin, roots: &[Root]) -> store::Result<Option<Approver>> {
    match &login.approver {
        Some(name) => operators::approver(tx, name, roots),
        None => Ok(Some(channel::CONSOLE.into())),
    }
}

/// The secret looks like a credential, so that it is struck from whatever is recorded.
fn issue(tx: &Tx, kind: ConsoleToken, login: &ConsoleLogin, life: Time) -> store::Result<String> {
    let secret = ids::credential(rand::random());
    tx.insert_pass(kind, &digest(&secret), login, ids::now() + life).map(|()| secret)
}
