//! Login links, which work once, and the sessions that they open. Only digests are stored.

use leastwise_core::Time;
use leastwise_core::json::digest;
use leastwise_core::record;
use leastwise_core::refusal::Refusal;
use leastwise_store as store;
use leastwise_store::{ConsoleToken, Mode, Scope, Tx, ids};

use super::Console;
use crate::base::channel;

const LINK_LIFE: Time = 5 * 60_000;
pub const SESSION_LIFE: Time = 12 * 3_600_000;
/// Counts stop here.
pub const MAX_COUNT: usize = 100;

/// A session that is current, and what waits for its operator.
pub struct Session {
    pub secret: String,
    /// What the login link was made for.
    pub origin: String,
    pub open_alerts: usize,
    pub waiting: usize,
}

impl Console {
    /// The code of a new login link.
    pub async fn login_code(&self, origin: String) -> Result<String, Refusal> {
        let work = move |tx: &mut Tx| {
            tx.drop_passes_expired_by(ids::now())?;
            issue(tx, ConsoleToken::Link, &origin, LINK_LIFE)
        };
        self.state.store.write(Scope::common(), Mode::Write, work).await
    }

    /// Spends a link's code, if it is good, and returns the new session's origin and secret.
    pub async fn log_in(&self, code: &str) -> Result<Option<(String, String)>, Refusal> {
        let (store, code, now) = (&self.state.store, digest(code), ids::now());
        // A stranger's guess must not cost a write lock.
        let presented = code.clone();
        let link = store.read(move |tx| tx.pass(ConsoleToken::Link, &presented, now));
        if link.await?.is_none() {
            return Ok(None);
        }
        let work = move |tx: &mut Tx| {
            let Some(origin) = tx.spend_pass(ConsoleToken::Link, &code, now)? else {
                return Ok(None);
            };
            let login = record::Login { by: channel::CONSOLE.into(), origin: origin.clone() };
            tx.append(store::event(&ids::fresh("login"), login))?;
            let secret = issue(tx, ConsoleToken::Session, &origin, SESSION_LIFE)?;
            Ok(Some((origin, secret)))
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
        let work = move |tx: &mut Tx| {
            let now = ids::now();
            for secret in secrets {
                if let Some(origin) = tx.pass(ConsoleToken::Session, &digest(&secret), now)? {
                    let open_alerts = tx.count_open_alerts(MAX_COUNT)?;
                    let waiting = tx.waiting_ids(now, "", MAX_COUNT)?.len();
                    return Ok(Some(Session { secret, origin, open_alerts, waiting }));
                }
            }
            Ok(None)
        };
        self.state.store.read(work).await
    }
}

/// The secret looks like a credential, so that it is struck from whatever is recorded.
fn issue(tx: &Tx, kind: ConsoleToken, origin: &str, life: Time) -> store::Result<String> {
    let secret = ids::credential(rand::random());
    tx.insert_pass(kind, &digest(&secret), origin, ids::now() + life).map(|()| secret)
}
