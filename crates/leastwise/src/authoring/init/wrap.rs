//! Putting the gateway in place of a client's servers, and putting them back.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use leastwise_core::json::digest;
use leastwise_engine::base::disk::private;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::client::Config;
use super::document::Document;
use super::{document, unique};
use crate::Error;

/// The backups of one policy. They hold secrets, so they lie in its state folder, which only the
/// owner can read and no path argument can name.
pub struct Backups(PathBuf);

/// What `--wrap` did to one list of servers.
#[derive(Serialize, Deserialize)]
pub struct Wrapping {
    pub config: PathBuf,
    place: Vec<String>,
    /// The name of the gateway's entry, and the entry as it was written.
    gateway: String,
    entry: Value,
    pub moved: Vec<String>,
    /// Of the file as it was written, to tell whether anyone has edited it since.
    digest: String,
    /// The file before, by its name among the backups.
    original: String,
}

pub enum Undone {
    Exactly,
    /// Into a file that was edited since. There is a copy of it as it was then, and as it was
    /// first.
    Merged {
        edited: PathBuf,
        original: PathBuf,
    },
}

impl Backups {
    pub fn in_state(folder: &Path) -> Self {
        Self(folder.join("backups"))
    }

    pub fn wrappings(&self) -> Result<Vec<Wrapping>, Error> {
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|each| each.path());
        let read = |file: PathBuf| {
            serde_json::from_str(&document::read(&file)?).map_err(|error| Error::file(&file, error))
        };
        files.filter(|file| file.extension().is_some_and(|end| end == "wrap")).map(read).collect()
    }

    /// The wrapping that this list is under now.
    pub fn wrapping_of(&self, config: &Config) -> Result<Option<Wrapping>, Error> {
        Ok(self.wrappings()?.into_iter().find(|each| {
            (&each.config, &each.place) == (&config.path, &config.place)
                && config.servers.contains_key(&each.gateway)
        }))
    }

    /// Keeps a private copy of a file's text. No copy ever replaces another.
    pub fn keep(&self, file: &Path, text: &[u8]) -> Result<PathBuf, Error> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        made.map_err(|error| Error::file(&self.0, error))?;
        private::create_once(&self.0.join(".gitignore"), b"*\n")?;
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let copy = self.0.join(format!("{}-{}", short_digest(text), name.trim_start_matches('.')));
        private::create_once(&copy, text).map(|()| copy)
    }

    /// A wrapped file's text with its servers back, and with every edit that was made since.
    pub fn unwrapped(&self, wrapping: &Wrapping, text: &str) -> Result<String, Error> {
        let backup = self.0.join(&wrapping.original);
        let original = document::read(&backup)?;
        if digest(text) == wrapping.digest {
            return Ok(original);
        }
        let (place, original) = (&wrapping.place, Document::parse(&backup, &original)?);
        let document = Document::parse(&wrapping.config, text)?;
        let present = document.members(place);
        for name in wrapping.moved.iter().filter(|name| !present.contains_key(*name)) {
            document.copy_from(&original, place, name);
        }
        document.remove(place, &wrapping.gateway);
        Ok(document.to_string())
    }

    /// Replaces the servers `moved` by `entry`. Returns the backup, unless nothing had to change.
    pub fn wrap(
        &self,
        config: &Config,
        moved: Vec<String>,
        entry: Value,
    ) -> Result<Option<PathBuf>, Error> {
        let (mut original, mut edited) = (config.text.clone(), entry.clone());
        if let Some(earlier) = self.wrapping_of(config)? {
            let is_gone = |name| earlier.moved.contains(name) && !config.servers.contains_key(name);
            let is_same = moved.len() == earlier.moved.len() && moved.iter().all(is_gone);
            if is_same && entry == earlier.entry {
                return Ok(None);
            }
            original = self.unwrapped(&earlier, &config.text)?;
            keep_edits(&mut edited, &earlier.entry, config.servers.get(&earlier.gateway));
        }
        let document = Document::parse(&config.path, &original)?;
        let present = document.members(&config.place);
        let gateway = unique(config.gateway_name, |name| !present.contains_key(name));
        document.add(&config.place, &gateway, &edited);
        moved.iter().for_each(|name| document.remove(&config.place, name));
        let text = document.to_string();

        check_writable(&config.path, &config.text)?;
        let backup = self.keep(&config.path, original.as_bytes())?;
        let wrapping = Wrapping {
            config: config.path.clone(),
            place: config.place.clone(),
            gateway,
            // With the user's edits in the entry, undoing must keep a copy, as for any edit.
            digest: if edited == entry { digest(&text) } else { String::new() },
            entry,
            moved,
            original: backup.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        };
        private::replace(&self.record(&wrapping), json!(wrapping).to_string().as_bytes())?;
        rewrite(&config.path, &text).map(|()| Some(backup))
    }

    pub fn undo(&self, wrapping: &Wrapping) -> Result<Undone, Error> {
        let (file, original) = (&wrapping.config, self.0.join(&wrapping.original));
        if !file.exists() {
            let help = format!("this file is gone; the backup is {}", original.display());
            return Err(Error::file(file, help));
        }
        let text = document::read(file)?;
        let restored = self.unwrapped(wrapping, &text)?;
        check_writable(file, &text)?;
        let undone = match digest(&text) == wrapping.digest || text == restored {
            true => Undone::Exactly,
            false => Undone::Merged { edited: self.keep(file, text.as_bytes())?, original },
        };
        rewrite(file, &restored)?;
        let record = self.record(wrapping);
        fs::remove_file(&record).map_err(|error| Error::file(&record, error))?;
        Ok(undone)
    }

    fn record(&self, wrapping: &Wrapping) -> PathBuf {
        let list = json!([wrapping.config, wrapping.place]).to_string();
        self.0.join(format!("{}.wrap", short_digest(list.as_bytes())))
    }
}

/// The client's entry for the gateway. A client starts it anywhere, and with few variables.
pub fn entry(
    config: &Config,
    [policy, state, role]: [&str; 3],
    env: Map<String, Value>,
) -> Result<Value, Error> {
    let program = super::own_program()?;
    let mut entry = Map::new();
    if config.place.last().is_some_and(|key| key != "mcpServers") {
        entry.insert("type".into(), "stdio".into());
    }
    entry.insert("command".into(), program.to_string_lossy().into());
    entry.insert(
        "args".into(),
        json!(["mcp", "--policy", policy, "--state", state, "--role", role]),
    );
    if !env.is_empty() {
        entry.insert("env".into(), env.into());
    }
    Ok(entry.into())
}

/// Carries over what the user changed in the earlier entry, such as a token that was renewed.
fn keep_edits(new: &mut Value, written: &Value, now: Option<&Value>) {
    let (Some(new), Some(now)) = (new.as_object_mut(), now.and_then(Value::as_object)) else {
        return;
    };
    for (key, value) in now.iter().filter(|(key, value)| written.get(key) != Some(value)) {
        match new.get_mut(key).filter(|inner| inner.is_object()) {
            Some(inner) => keep_edits(inner, written.get(key).unwrap_or(&Value::Null), Some(value)),
            None => drop(new.insert(key.clone(), value.clone())),
        }
    }
}

/// A running client rewrites its file at will, and servers can take a minute to start.
fn check_writable(file: &Path, as_read: &str) -> Result<(), Error> {
    if document::read(file)? != as_read {
        return Err(Error::file(
            file,
            "this file changed meanwhile; close the client and run this again",
        ));
    }
    match fs::metadata(file).is_ok_and(|about| about.permissions().readonly()) {
        true => Err(Error::file(file, "this file is read-only; make it writable")),
        false => Ok(()),
    }
}

pub fn rewrite(file: &Path, text: &str) -> Result<(), Error> {
    let permissions = fs::metadata(file).map_err(|error| Error::file(file, error))?.permissions();
    private::replace(file, text.as_bytes())?;
    fs::set_permissions(file, permissions).map_err(|error| Error::file(file, error))
}

fn short_digest(bytes: &[u8]) -> String {
    digest(bytes).chars().filter(char::is_ascii_alphanumeric).take(12).collect()
}
