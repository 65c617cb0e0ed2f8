//! The root keys. They live beside the store and not in it, so that no edit of it can add one.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use leastwise_core::authority::agent::Agent;
use leastwise_core::authority::token::Root;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::signing::jws::Key;
use leastwise_core::text::{quote, suggest};
use leastwise_store::ids;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::disk::private::{create_once, replace};
use super::secrets::Occasion;
use crate::Error;

const FILE: &str = "keys.json";
/// After a failure to load the keys, everything is refused for this long before another try.
const RETRY: Duration = Duration::from_secs(1);

/// The key file, read again whenever it changes.
pub struct Keys {
    path: PathBuf,
    loaded: Mutex<Loaded>,
    /// Files with other keys of this process's, which are kept from agents as the roots' are.
    guarded: Mutex<Vec<String>>,
}

struct Loaded {
    stamp: (u64, i64, i64),
    set: Arc<KeySet>,
    failure: Option<(Instant, Refusal)>,
}

pub struct KeySet {
    pub roots: Vec<Root>,
    /// Signs new chains and checkpoints.
    pub signer: Key,
    /// The files outside the state folder that hold private keys, or that print them.
    pub files: Vec<String>,
    /// By id, those of the valid roots whose private half could be had.
    private: HashMap<String, Key>,
}

/// Where a root's private key is kept.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Seed(String),
    /// A PKCS#8 PEM file.
    File(PathBuf),
    /// A program that prints one.
    Command(Vec<String>),
}

/// The last entry is the one that signs.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyFile {
    version: u8,
    roots: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    public: Root,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    private: Option<Source>,
}

impl Keys {
    pub fn create(folder: &Path, source: Source) -> Result<(), Error> {
        create_once(
            &folder.join(FILE),
            &KeyFile { version: 1, roots: vec![Entry::new(source)?] }.to_bytes(),
        )
    }

    pub fn exist(folder: &Path) -> bool {
        folder.join(FILE).exists()
    }

    pub fn open(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(FILE);
        let stamp = stamp(&path)?;
        let set = Arc::new(KeyFile::read(&path)?.unlock(&HashMap::new())?);
        Ok(Self {
            path,
            loaded: Mutex::new(Loaded { stamp, set, failure: None }),
            guarded: Mutex::default(),
        })
    }

    /// The keys as they stand now, so that a rotation or revocation holds from the next check.
    pub fn current(&self) -> Result<Arc<KeySet>, Refusal> {
        let (stamp, mut loaded) = (stamp(&self.path), self.loaded.lock());
        if stamp.as_ref().is_ok_and(|stamp| *stamp == loaded.stamp) {
            return Ok(loaded.set.clone());
        }
        if let Some((_, refusal)) = loaded.failure.as_ref().filter(|(at, _)| at.elapsed() < RETRY) {
            return Err(refusal.clone());
        }
        match stamp
            .and_then(|stamp| Ok((stamp, KeyFile::read(&self.path)?.unlock(&loaded.set.private)?)))
        {
            Ok((stamp, mut set)) => {
                set.files.extend(self.guarded.lock().iter().cloned());
                *loaded = Loaded { stamp, set: Arc::new(set), failure: None };
            }
            Err(error) => {
                let refusal = Refusal::new(
                    Code::StoreUnavailable,
                    format!("the keys can't be loaded: {error}"),
                );
                loaded.failure = Some((Instant::now(), refusal.clone()));
                return Err(refusal);
            }
        }
        Ok(loaded.set.clone())
    }

    pub fn guard(&self, file: Option<&Path>) -> Result<(), Error> {
        if let Some(file) = file.map(crate::base::disk::resolve).transpose()? {
            self.guarded.lock().push(file);
            self.loaded.lock().stamp = Default::default();
        }
        Ok(())
    }

    /// The public keys alone, which needs no vault.
    pub fn roots(folder: &Path) -> Result<Vec<Root>, Error> {
        Ok(KeyFile::read(&folder.join(FILE))?.roots.into_iter().map(|entry| entry.public).collect())
    }

    /// Makes a new key the signer, and returns its id. The old one's chains last for `overlap`.
    pub fn rotate(folder: &Path, source: Source, overlap: Duration) -> Result<String, Error> {
        KeyFile::edit(folder, |file| file.add(source, overlap))
    }

    /// Voids a key's chains. If it was the signer, a new one takes over, and its id is returned.
    pub fn revoke(
        folder: &Path,
        id: &str,
        replacement: Option<Source>,
    ) -> Result<Option<String>, Error> {
        KeyFile::edit(folder, |file| {
            let ids: Vec<String> = file.roots.iter().map(|entry| entry.public.key.id()).collect();
            let entry = file
                .roots
                .iter_mut()
                .zip(&ids)
                .find(|(_, other)| *other == id)
                .map(|(entry, _)| entry);
            let entry = entry.ok_or_else(|| {
                Error::setup(format!("there is no root key {}; {}", quote(id), suggest(id, &ids)))
            })?;
            entry.public.revoked = true;
            let source = match (replacement, &entry.private) {
                _ if ids.last().is_none_or(|last| last != id) => return Ok(None),
                (Some(source), _) => source,
                (None, Some(Source::Seed(_))) => Source::fresh(),
                (None, _) => {
                    return Err(Error::setup(
                        "this key signs new records, and is kept outside the state folder, so \
                         Leastwise can't make its replacement; name the next with --file or \
                         --command",
                    ));
                }
            };
            file.add(source, Duration::ZERO).map(Some)
        })
    }
}

impl KeySet {
    /// An agent's private key is derived from its root's, so none is ever stored.
    pub fn derive(&self, root: &str, name: &str) -> Result<Key, Refusal> {
        let missing = || {
            Refusal::new(
                Code::Revoked,
                "the root key that issued this agent's token can no longer sign; open a new run",
            )
        };
        self.private.get(root).map(|root| root.derive(name)).ok_or_else(missing)
    }

    /// For an agent that has its own key, this one signs nothing, and only makes secrets.
    pub fn key_of(&self, agent: &Agent) -> Result<Key, Refusal> {
        self.derive(&agent.root, &agent.id)
    }
}

impl Source {
    pub fn fresh() -> Self {
        Self::Seed(BASE64.encode(rand::random::<[u8; 32]>()))
    }

    fn file(&self) -> Option<&Path> {
        match self {
            Self::Seed(_) => None,
            Self::File(path) => Some(path),
            Self::Command(words) => words.first().map(Path::new).filter(|path| path.is_absolute()),
        }
    }

    fn load(&self) -> Result<Key, Error> {
        let pem = match self {
            Self::Seed(seed) => {
                let seed =
                    BASE64.decode(seed).ok().and_then(|bytes| <[u8; 32]>::try_from(bytes).ok());
                return seed.map(|seed| Key::from_seed(&seed)).ok_or_else(|| {
                    Error::setup(
                        "a root key's seed in the key file is not 32 bytes of base64; restore \
                         that file from a backup",
                    )
                });
            }
            Self::File(path) => fs::read(path).map_err(|error| Error::file(path, error))?,
            Self::Command(words) => Occasion::at(".")
                .run_blocking(words)
                .map_err(|cause| Error::setup(format!("can't load a root key: {cause}")))?
                .into(),
        };
        let key =
            Key::from_pem(String::from_utf8_lossy(&pem).trim_start_matches('\u{feff}').trim());
        key.ok_or_else(|| {
            Error::setup(
                "a root key must be Ed25519 in PKCS#8 PEM, as from \
            `openssl genpkey -algorithm ed25519`",
            )
        })
    }
}

impl Entry {
    fn new(source: Source) -> Result<Self, Error> {
        Ok(Self {
            public: Root { key: source.load()?.public(), exp: None, revoked: false },
            private: Some(source),
        })
    }
}

impl KeyFile {
    fn read(path: &Path) -> Result<Self, Error> {
        let text = fs::read(path).map_err(|error| Error::file(path, error))?;
        let file = serde_json::from_slice::<Self>(&text).ok().filter(|file| file.version == 1);
        file.ok_or_else(|| {
            Error::file(path, "this is not a key file of version 1; restore it from a backup")
        })
    }

    fn to_bytes(&self) -> Vec<u8> {
        format!("{:#}\n", json!(self)).into()
    }

    fn edit<T>(
        folder: &Path,
        change: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (path, lock) =
            (folder.join(FILE), File::open(folder).map_err(|error| Error::file(folder, error))?);
        lock.lock().map_err(|error| Error::file(folder, error))?;
        let mut file = Self::read(&path)?;
        let changed = change(&mut file)?;
        file.roots
            .iter_mut()
            .filter(|entry| !entry.public.is_valid(ids::now()))
            .for_each(|entry| entry.private = None);
        replace(&path, &file.to_bytes()).map(|()| changed)
    }

    fn add(&mut self, source: Source, overlap: Duration) -> Result<String, Error> {
        let new = Entry::new(source)?;
        if self.roots.iter().any(|entry| entry.public.key == new.public.key) {
            return Err(Error::setup(
                "this key is, or once was, a root key of this state folder; make a new one",
            ));
        }
        if let Some(old) = self.roots.last_mut() {
            old.public.exp = Some(
                (ids::now() + overlap.as_millis() as i64) / 1000 + i64::from(!overlap.is_zero()),
            );
        }
        let id = new.public.key.id();
        self.roots.push(new);
        Ok(id)
    }

    /// Fetches the private keys that aren't `known` yet. Only the signer's is indispensable.
    fn unlock(self, known: &HashMap<String, Key>) -> Result<KeySet, Error> {
        let (mut private, mut signer) = (
            HashMap::new(),
            Err(Error::setup("no root key is valid; run `leastwise keys rotate`")),
        );
        for Entry { public, private: source } in
            self.roots.iter().filter(|entry| entry.public.is_valid(ids::now()))
        {
            let (id, kept_nowhere) = (public.key.id(), || {
                Error::setup(
                    "the key file has no private half for the root key; run `leastwise keys \
                     rotate`",
                )
            });
            let fetch = || source.as_ref().ok_or_else(kept_nowhere)?.load();
            let replaced = || {
                Error::setup(format!(
                    "the file or command that held the root key {id} now gives another key; put \
                     the old key back, or use `leastwise keys rotate`"
                ))
            };
            signer =
                known.get(&id).cloned().map_or_else(fetch, Ok).and_then(|key| {
                    (key.public() == public.key).then_some(key).ok_or_else(replaced)
                });
            private.extend(signer.clone().ok().map(|key| (id, key)));
        }
        let files = self.roots.iter().filter_map(|entry| entry.private.as_ref()?.file());
        Ok(KeySet {
            signer: signer?,
            private,
            files: files.map(crate::base::disk::resolve).collect::<Result<_, _>>()?,
            roots: self.roots.into_iter().map(|entry| entry.public).collect(),
        })
    }
}

fn stamp(path: &Path) -> Result<(u64, i64, i64), Error> {
    fs::metadata(path)
        .map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
        .map_err(|error| Error::file(path, error))
}

/// The keys that are valid now, as a JWKS.
pub fn jwks(roots: &[Root]) -> Value {
    let member = |root: &Root| {
        let mut jwk = json!(root);
        if let Some(fields) = jwk.as_object_mut() {
            fields.extend(
                [("kid", root.key.id()), ("alg", "EdDSA".into()), ("use", "sig".into())]
                    .map(|(name, value)| (name.into(), value.into())),
            );
        }
        jwk
    };
    let valid = roots.iter().rev().filter(|root| root.is_valid(ids::now()));
    json!({ "keys": Vec::from_iter(valid.map(member)) })
}
