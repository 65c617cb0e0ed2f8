//! The secrets that the host gives a run: its user's own credentials for upstreams.
//!
//! The store holds them under a key that is derived from the run's root key. So every process that
//! can serve the run can read them, and a rotation leaves them readable as long as the run lasts.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, Weak};

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use leastwise_core::policy::Policy;
use leastwise_core::record::Event;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::suggest;
use leastwise_store::{self as store, Store, Tx};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::keys::Keys;
use super::redact::{MIN_SECRET_BYTES, Redactor};

const MAX_SECRET_BYTES: usize = 8 << 10;
/// A token that was replaced may still be valid, so this many of them stay redacted.
const MAX_REPLACED: usize = 16;

/// Secrets by name. No `Debug` and no error shows one.
#[derive(Clone, Default, PartialEq, Serialize, schemars::JsonSchema)]
pub struct Secrets(BTreeMap<String, String>);

impl Secrets {
    pub fn insert(&mut self, name: String, secret: String) {
        self.0.insert(name, secret);
    }

    /// Each must be one that the policy takes, and fit to be sent and to be redacted. A name is
    /// not repeated, in case it is the secret in the wrong place.
    pub fn checked(&self, policy: &Policy) -> Result<Self, Refusal> {
        let check = |(name, secret): (&String, &String)| {
            if !policy.run_secrets().any(|taken| taken == name) {
                let fix = match policy.run_secrets().next() {
                    Some(_) => suggest(name, policy.run_secrets()),
                    None => "name it in the policy, as in bearer = { run = \"MAIL_TOKEN\" }".into(),
                };
                let reason =
                    "`secrets` has a name that no `{ run = \"NAME\" }` in the policy asks for";
                return Err(Refusal::malformed(reason).with_fix(fix));
            }
            let secret = secret.trim();
            if !(MIN_SECRET_BYTES..=MAX_SECRET_BYTES).contains(&secret.len())
                || secret.contains(char::is_control)
            {
                return Err(Refusal::malformed(format!(
                    "the secret {name} must have from {MIN_SECRET_BYTES} to {MAX_SECRET_BYTES} \
                     bytes, and no control character"
                )));
            }
            Ok((name.clone(), secret.to_owned()))
        };
        self.0.iter().map(check).collect::<Result<_, _>>().map(Self)
    }

    pub fn get(&self, name: &str) -> Result<&String, Refusal> {
        self.0.get(name).ok_or_else(|| {
            Refusal::new(Code::UpstreamUnavailable, format!("this run has no secret {name}"))
                .with_fix(format!(
                    "the host must pass it when it opens the run: secrets={{\"{name}\": ...}}"
                ))
        })
    }

    /// Just these, all of which must be there.
    pub fn only<'a>(&self, names: impl Iterator<Item = &'a String>) -> Result<Self, Refusal> {
        let copy = |name: &String| Ok((name.clone(), self.get(name)?.clone()));
        names.map(copy).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_set().entries(self.0.keys()).finish()
    }
}

/// The usual error would quote a value of the wrong type.
impl<'de> Deserialize<'de> for Secrets {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let wrong = |_| serde::de::Error::custom("`secrets` must be an object of strings");
        BTreeMap::deserialize(deserializer).map(Self).map_err(wrong)
    }
}

/// The runs that this process has an agent of.
#[derive(Clone, Default)]
pub struct OpenRuns(Arc<Mutex<HashMap<String, Weak<RunSecrets>>>>);

impl OpenRuns {
    pub fn redact(&self, event: &mut Event) {
        let found = event.run.as_ref().and_then(|run| self.0.lock().get(run)?.upgrade());
        if let Some(secrets) = found {
            secrets.redactor.event(event);
        }
    }

    pub fn open(
        &self,
        (run, root): (&str, &str),
        keys: &Arc<Keys>,
        store: &Store,
        common: &Arc<Redactor>,
    ) -> Arc<RunSecrets> {
        let mut runs = self.0.lock();
        runs.get(run).and_then(Weak::upgrade).unwrap_or_else(|| {
            let secrets = Arc::new(RunSecrets {
                redactor: Arc::new(Redactor::of_run(common)),
                run: run.into(),
                root: root.into(),
                keys: keys.clone(),
                store: store.clone(),
                open: self.clone(),
                last: Default::default(),
            });
            runs.insert(run.into(), Arc::downgrade(&secrets));
            secrets
        })
    }
}

/// The way to one run's secrets, which its agents in this process share.
pub struct RunSecrets {
    /// Takes out the operator's secrets and this run's, and never another run's.
    pub redactor: Arc<Redactor>,
    run: String,
    root: String,
    keys: Arc<Keys>,
    store: Store,
    open: OpenRuns,
    /// The row as it was last read, and what it held.
    last: tokio::sync::Mutex<Option<(String, Arc<Secrets>)>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Kept {
    current: Secrets,
    /// The latest first.
    replaced: Vec<String>,
}

impl RunSecrets {
    /// As the store has them now. The redactor knows each before it is returned.
    pub async fn current(&self) -> Result<Arc<Secrets>, Refusal> {
        let (mut last, run) = (self.last.lock().await, self.run.clone());
        let Some(sealed) = self.store.read(move |tx| tx.run_secrets(&run)).await? else {
            *last = None;
            return Ok(Arc::default());
        };
        if let Some((_, secrets)) = last.as_ref().filter(|(known, _)| *known == sealed) {
            return Ok(secrets.clone());
        }
        let kept = unseal(&self.key()?, &sealed).ok_or_else(|| {
            Refusal::new(Code::StoreUnavailable, "this run's secrets can't be decrypted")
                .with_fix("have the host pass the run's `secrets` again")
        })?;
        self.teach(&kept)?;
        Ok(last.insert((sealed, kept.current.into())).1.clone())
    }

    /// Puts these in the place of all that the run had.
    pub fn replace(&self, tx: &Tx, current: Secrets) -> store::Result<Result<(), Refusal>> {
        let before = tx.run_secrets(&self.run)?;
        let sealed = self.key().and_then(|key| {
            let before = before.and_then(|sealed| unseal(&key, &sealed)).unwrap_or_default();
            if before.current == current {
                return Ok(None);
            }
            let earlier = before.current.0.into_values().chain(before.replaced);
            let replaced = earlier.filter(|old| !current.0.values().any(|new| new == old));
            let kept = Kept { replaced: replaced.take(MAX_REPLACED).collect(), current };
            self.teach(&kept)?;
            seal(&key, &kept).map(Some).ok_or_else(cannot_encrypt)
        });
        match sealed {
            Ok(Some(sealed)) => tx.set_run_secrets(&self.run, &sealed).map(Ok),
            unchanged => Ok(unchanged.map(drop)),
        }
    }

    fn teach(&self, kept: &Kept) -> Result<(), Refusal> {
        let all = kept.current.0.values().chain(&kept.replaced).map(String::as_str);
        self.redactor.know_only(all).map_err(|it| Refusal::new(Code::TooLarge, it.to_string()))
    }

    /// Each run has its own, so a row that is copied to another run doesn't open.
    fn key(&self) -> Result<RandomizedNonceKey, Refusal> {
        let bytes = self.keys.current()?.derive(&self.root, &self.run)?.secret("run secrets");
        RandomizedNonceKey::new(&AES_256_GCM, &bytes).map_err(|_| cannot_encrypt())
    }
}

impl Drop for RunSecrets {
    fn drop(&mut self) {
        let mut runs = self.open.0.lock();
        if runs.get(&self.run).is_some_and(|known| known.strong_count() == 0) {
            runs.remove(&self.run);
        }
    }
}

fn seal(key: &RandomizedNonceKey, kept: &Kept) -> Option<String> {
    let mut bytes = serde_json::to_vec(kept).ok()?;
    let nonce = key.seal_in_place_append_tag(Aad::empty(), &mut bytes).ok()?;
    let nonce: &[u8; NONCE_LEN] = nonce.as_ref();
    Some(BASE64.encode([nonce.as_slice(), &bytes].concat()))
}

fn unseal(key: &RandomizedNonceKey, sealed: &str) -> Option<Kept> {
    let mut bytes = BASE64.decode(sealed).ok()?;
    let (nonce, rest) = bytes.split_at_mut_checked(NONCE_LEN)?;
    let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
    serde_json::from_slice(key.open_in_place(nonce, Aad::empty(), rest).ok()?).ok()
}

fn cannot_encrypt() -> Refusal {
    Refusal::new(Code::StoreUnavailable, "this run's secrets can't be encrypted")
}
