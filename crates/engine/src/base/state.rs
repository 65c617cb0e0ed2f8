//! The state folder: where it is, and the private files in it.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leastwise_core::authority::agent::Agent;
use leastwise_core::authority::token::Root;
use leastwise_core::json::digest;
use leastwise_core::record::Event;
use leastwise_core::refusal::Refusal;
use leastwise_core::signing::jws::Key;
use leastwise_store as store;
use leastwise_store::{Address, Store, ids};

use super::disk;
use super::disk::private::create_once;
use super::keys::{Keys, Source};
use super::redact::Redactor;
use super::run_secrets::{OpenRuns, RunSecrets};
use crate::Error;

const STORE_FILE: &str = "leastwise.db";
/// Its presence says that the store is in PostgreSQL.
const ELSEWHERE: &str = "store-is-in-postgresql";

/// An open state folder. Several processes can have one open at once.
#[derive(Clone)]
pub struct State {
    pub folder: PathBuf,
    pub keys: Arc<Keys>,
    pub(crate) store: Store,
    /// Takes out the operator's secrets. Text of a run's goes through that run's redactor.
    pub redactor: Arc<Redactor>,
    runs: OpenRuns,
    pub(crate) observing: bool,
}

impl State {
    /// The folder for a policy, unless one is given. It lies outside any workspace.
    pub fn locate(policy: &Path, given: Option<&Path>) -> Result<PathBuf, Error> {
        if let Some(folder) = given {
            return disk::resolve(folder).map(PathBuf::from);
        }
        let home = dirs::state_dir().or_else(dirs::data_local_dir);
        let home = home.ok_or_else(|| {
            Error::setup("there is no home folder to keep the state in; give --state")
        })?;
        let name: String = digest(disk::resolve(policy)?)
            .chars()
            .filter(char::is_ascii_alphanumeric)
            .take(16)
            .collect();
        disk::resolve(&home.join("leastwise").join(name)).map(PathBuf::from)
    }

    pub fn exists(folder: &Path) -> bool {
        Keys::exist(folder) || folder.join(STORE_FILE).exists()
    }

    /// Opens the folder, and first makes it if it is new, with the root key from `key` or a fresh
    /// one. Without a `url`, the store is a file in it.
    pub fn create(folder: PathBuf, url: Option<&str>, key: Option<Source>) -> Result<Self, Error> {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(|error| {
            Error::setup(format!("can't make the state folder {}: {error}", folder.display()))
        })?;
        // New keys beside an old store would disown all that it holds.
        let is_new = !Self::exists(&folder);
        if is_new {
            Keys::create(&folder, key.unwrap_or_else(Source::fresh))?;
            // If the folder is put in a repository, `git add` must not pick up the keys.
            create_once(&folder.join(".gitignore"), b"*\n")?;
        }
        match address(&folder, url)? {
            Address::File(file) if file.exists() => {}
            Address::File(file) => {
                if !is_new && is_old(&folder) {
                    tracing::warn!("{} is missing, so a new record starts", file.display());
                }
                create_once(&file, &store::empty_file().map_err(|it| Error::file(&file, it))?)?
            }
            Address::Postgres(_) => create_once(&folder.join(ELSEWHERE), b"")?,
        }
        Self::open(folder, url)
    }

    pub fn open(folder: PathBuf, url: Option<&str>) -> Result<Self, Error> {
        let address = address(&folder, url)?;
        if !Self::exists(&folder) {
            return Err(Error::file(
                &folder,
                "nothing is recorded here yet; start an agent under this policy first, or check \
                 --policy and --state",
            ));
        }
        let (keys, redactor) = (Arc::new(Keys::open(&folder)?), Arc::new(Redactor::new()));
        for file in url.map(store::secret_files).unwrap_or_default() {
            keys.guard(Some(&file))?;
        }
        let runs = OpenRuns::default();
        let keyholder = Box::new(Keyholder {
            keys: keys.clone(),
            redactor: redactor.clone(),
            runs: runs.clone(),
        });
        let store = Store::open(&address, keyholder)
            .map_err(|fault| store_error("open", &address, fault))?;
        Ok(Self { folder, keys, store, redactor, runs, observing: false })
    }

    pub(crate) fn secrets_of(&self, agent: &Agent) -> Arc<RunSecrets> {
        self.runs.open((&agent.run, &agent.root), &self.keys, &self.store, &self.redactor)
    }

    /// Whether the operator started this process to observe the runs that it opens.
    pub fn is_observing(&self) -> bool {
        self.observing
    }

    pub fn is_in_postgres(&self) -> bool {
        self.folder.join(ELSEWHERE).exists()
    }

    /// Whether opening the folder would migrate its store, after which an older version refuses it.
    pub fn needs_migration(folder: &Path, url: Option<&str>) -> Result<bool, Error> {
        let address = address(folder, url)?;
        store::needs_migration(&address).map_err(|fault| store_error("open", &address, fault))
    }

    /// Whether the keys can be read, and the store written.
    pub async fn is_ready(&self) -> bool {
        let has_keys = self.keys.current().is_ok();
        self.store.is_ready().await && has_keys
    }

    /// Moves the folder's own store to PostgreSQL, and returns how many rows that was. The file is
    /// kept under another name, and a process that still has it open can write no more.
    pub fn move_store(folder: &Path, url: &str) -> Result<u64, Error> {
        let (file, kept, to) =
            (folder.join(STORE_FILE), folder.join("leastwise.moved.db"), postgres(url)?);
        let rename = |from: &Path, to: &Path| {
            fs::rename(from, to).and_then(|()| {
                fs::rename(from.with_extension("db-wal"), to.with_extension("db-wal"))
            })
        };
        let retire = || File::create(folder.join(ELSEWHERE)).and_then(|_| rename(&file, &kept));
        let from = address(folder, None)?;
        store::transfer(&from, &to, retire).map_err(|fault| match kept.exists() && !file.exists() {
            true => store_error(
                "move",
                &to,
                format!(
                    "{fault}; if the PostgreSQL store is still empty, rename {} back to \
                     {STORE_FILE} and try again",
                    kept.display()
                ),
            ),
            false => store_error("move", &to, fault),
        })
    }

    /// The digest of the credential in this file, which is made if it is missing.
    pub fn credential_digest(&self, name: &str) -> Result<String, Error> {
        let path = self.folder.join(name);
        create_once(&path, ids::credential(rand::random()).as_bytes())?;
        let text = fs::read_to_string(&path).map_err(|error| Error::file(&path, error))?;
        let credential = text.trim_start_matches('\u{feff}').trim();
        if credential.len() < 16 {
            return Err(Error::file(
                &path,
                "a credential must have at least 16 characters; delete the file to get a new one",
            ));
        }
        self.redactor.learn(credential)?;
        Ok(digest(credential))
    }
}

struct Keyholder {
    keys: Arc<Keys>,
    redactor: Arc<Redactor>,
    runs: OpenRuns,
}

impl store::Keyholder for Keyholder {
    fn signer(&self) -> Result<Key, Refusal> {
        Ok(self.keys.current()?.signer.clone())
    }

    fn roots(&self) -> Result<Vec<Root>, Refusal> {
        Ok(self.keys.current()?.roots.clone())
    }

    fn redact(&self, event: &mut Event) {
        self.redactor.event(event);
        self.runs.redact(event);
    }
}

/// As against one that another process is still making.
fn is_old(folder: &Path) -> bool {
    let made = folder.join(".gitignore").metadata().and_then(|file| file.modified());
    made.is_ok_and(|time| time.elapsed().is_ok_and(|age| age.as_secs() > 0))
}

fn store_error(step: &str, address: &Address, cause: impl std::fmt::Display) -> Error {
    match address {
        Address::File(file) => {
            Error::setup(format!("can't {step} the store {}: {cause}", file.display()))
        }
        Address::Postgres(_) => Error::setup(format!("can't {step} the store: {cause}")),
    }
}

/// One folder has one store. With two, an agent that is revoked in one would live on in the other.
fn address(folder: &Path, url: Option<&str>) -> Result<Address, Error> {
    let file = folder.join(STORE_FILE);
    match url {
        Some(_) if file.exists() => Err(Error::file(
            folder,
            "this state folder has a store of its own, in SQLite; move that to PostgreSQL with \
             `leastwise store move`, or use another --state",
        )),
        Some(url) => postgres(url),
        None if !file.exists() && folder.join(ELSEWHERE).exists() => Err(Error::file(
            folder,
            "its store is in PostgreSQL; give --store, or set LEASTWISE_STORE",
        )),
        None => Ok(Address::File(file)),
    }
}

fn postgres(url: &str) -> Result<Address, Error> {
    let is_known = ["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme));
    is_known
        .then(|| Address::Postgres(url.into()))
        .ok_or_else(|| Error::setup("a store's URL must start with postgres://"))
}
