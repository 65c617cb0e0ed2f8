//! What is installed for one policy, and what each file was before.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use leastwise_core::json::digest;
use leastwise_engine::base::disk::{self, private};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::edit::{Before, Edit};
use super::{Guard, Installer, Site, git};
use crate::Error;
use crate::authoring::init::document;
use crate::authoring::init::wrap::{Backups, rewrite};

/// It holds the servers' secrets, so it lies in the state folder.
const RECORD: &str = "clients.json";
const VERSION: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Installed {
    version: u32,
    #[serde(skip)]
    state: PathBuf,
    pub clients: BTreeMap<String, Client>,
    /// By where each really is.
    files: BTreeMap<PathBuf, EditedFile>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    pub project: PathBuf,
    /// The hook's program and arguments.
    pub hook: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub taken: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct EditedFile {
    /// Its text without our edits, when we last wrote it. None if there was no such file.
    original: Option<String>,
    /// Of the text that we last wrote.
    digest: String,
    /// The folders that were made for it, the deepest first.
    folders: Vec<PathBuf>,
    /// In order, each with its client.
    edits: Vec<(String, Edit, Before)>,
}

/// A file that is about to be written, or with no `new` text to be removed.
pub struct Rewrite {
    pub file: PathBuf,
    old: Option<String>,
    new: Option<String>,
    /// Someone else has changed it since we last wrote it.
    was_edited: bool,
    folders: Vec<PathBuf>,
}

/// New texts for files, and the record that goes with them. Nothing is written until `commit`.
pub struct Plan {
    after: Installed,
    pub rewrites: Vec<Rewrite>,
}

impl Installed {
    pub fn load(state: &Path) -> Result<Self, Error> {
        let file = state.join(RECORD);
        let parse = |text: String| serde_json::from_str(&text).map_err(|it| Error::file(&file, it));
        let record: Option<Self> = read(&file)?.map(parse).transpose()?;
        if record.as_ref().is_some_and(|record| record.version != VERSION) {
            return Err(Error::file(
                &file,
                "a newer release of Leastwise wrote this file; use that release",
            ));
        }
        Ok(Self { version: VERSION, state: state.into(), ..record.unwrap_or_default() })
    }

    pub(super) fn without_edits(&self, file: &Path) -> Result<Option<String>, Error> {
        let text = read(file)?;
        match self.files.get(Path::new(&disk::resolve(file)?)) {
            Some(known) => known.without_edits(text.as_deref()),
            None => Ok(text),
        }
    }

    /// Installs a client, in place of what it has now.
    pub fn install(
        &self,
        site: &Site,
        client: &dyn Installer,
        guard: &Guard,
    ) -> Result<Plan, Error> {
        let mut edits = client.edits(site, guard)?;
        for file in BTreeSet::from_iter(edits.iter().map(|edit| edit.file.clone())) {
            let real = PathBuf::from(disk::resolve(&file)?);
            check_free(site, client, [&file, &real])?;
            edits.extend(git::exclusion(&site.project, &real));
        }
        let (name, mut after) = (client.name(), self.clone());
        let (project, hook) = (site.project.clone(), guard.hook_words());
        let (env, taken) = (guard.env.clone(), guard.taken.clone());
        after.clients.insert(name.into(), Client { project, hook, env, taken });
        after.plan(&[name], edits.into_iter().map(|edit| (name, edit)).collect())
    }

    pub fn uninstall(&self, clients: &[&str]) -> Result<Plan, Error> {
        let mut after = self.clone();
        after.clients.retain(|name, _| !clients.contains(&name.as_str()));
        after.plan(clients, Vec::new())
    }

    /// The files that hold a client's edits.
    fn files_of(&self, client: &str) -> Vec<&Path> {
        let is_its = |known: &EditedFile| known.edits.iter().any(|(whose, ..)| whose == client);
        self.files.iter().filter(|(_, known)| is_its(known)).map(|(it, _)| it.as_path()).collect()
    }

    /// An error if the client would not find all that was installed.
    pub fn check(&self, client: &str) -> Result<(), Error> {
        let all = self.files.values().flat_map(|known| &known.edits);
        for (_, edit, _) in all.filter(|(whose, ..)| whose == client) {
            if !edit.is_in(&read(&edit.file)?.unwrap_or_default())? {
                return Err(Error::file(&edit.file, "some of what `init` put there is gone"));
            }
        }
        Ok(())
    }

    /// Replaces the edits of `clients`. Other clients' edits of the same files stay.
    fn plan(mut self, clients: &[&str], edits: Vec<(&str, Edit)>) -> Result<Plan, Error> {
        let mut added = BTreeMap::<PathBuf, Vec<(String, Edit)>>::new();
        for file in clients.iter().flat_map(|client| self.files_of(client)) {
            added.entry(file.into()).or_default();
        }
        for (client, edit) in edits {
            added.entry(disk::resolve(&edit.file)?.into()).or_default().push((client.into(), edit));
        }
        let mut rewrites = Vec::new();
        for (file, added) in added {
            let old = read(&file)?;
            let known = self.files.remove(&file).unwrap_or_else(|| EditedFile::new(&file, &old));
            let (theirs, others): (Vec<_>, Vec<_>) = (known.edits.iter())
                .map(|(whose, edit, _)| (whose.clone(), edit.clone()))
                .partition(|(whose, _)| clients.contains(&whose.as_str()));
            let is_there = |(_, edit): &(_, Edit)| {
                edit.is_in(old.as_deref().unwrap_or_default()).unwrap_or(false)
            };
            if theirs == added && added.iter().all(is_there) {
                self.files.insert(file, known);
                continue;
            }
            let was_edited = old.as_ref().is_some_and(|text| digest(text) != known.digest);
            let original = known.without_edits(old.as_deref())?;
            let (mut new, mut edits) = (original.clone(), Vec::new());
            for (whose, edit) in others.into_iter().chain(added) {
                let (text, before) = edit.apply(new.as_deref().unwrap_or_default())?;
                new = Some(text);
                edits.push((whose, edit, before));
            }
            if fs::metadata(&file).is_ok_and(|about| about.permissions().readonly()) {
                return Err(Error::file(&file, "this file is read-only; make it writable"));
            }
            let folders = known.folders;
            if let Some(text) = new.as_ref().filter(|_| !edits.is_empty()) {
                let (digest, folders) = (digest(text), folders.clone());
                self.files.insert(file.clone(), EditedFile { original, digest, folders, edits });
            }
            rewrites.push(Rewrite { file, old, new, was_edited, folders });
        }
        Ok(Plan { after: self, rewrites })
    }

    fn save(&self) -> Result<(), Error> {
        let file = self.state.join(RECORD);
        match self.clients.is_empty() {
            true => fs::remove_file(&file).map_err(|error| Error::file(&file, error)),
            false => private::replace(&file, json!(self).to_string().as_bytes()),
        }
    }
}

impl EditedFile {
    fn new(file: &Path, text: &Option<String>) -> Self {
        let missing = file.ancestors().skip(1).take_while(|folder| !folder.exists());
        Self {
            original: text.clone(),
            digest: digest(text.as_deref().unwrap_or_default()),
            folders: missing.map(PathBuf::from).collect(),
            edits: Vec::new(),
        }
    }

    /// Byte for byte as it was, unless someone has changed it since. Their changes stay.
    fn without_edits(&self, text: Option<&str>) -> Result<Option<String>, Error> {
        let Some(text) = text else { return Ok(None) };
        if digest(text) == self.digest {
            return Ok(self.original.clone());
        }
        let mut edits = self.edits.iter().rev();
        let rest = edits.try_fold(text.to_owned(), |it, (_, edit, was)| edit.revert(&it, was))?;
        let is_blank = rest.chars().all(|c| c.is_whitespace() || "{}".contains(c));
        Ok(Some(rest).filter(|_| !is_blank || self.original.is_some()))
    }
}

impl Plan {
    /// Returns each file that someone else had changed, with a copy of it as it was until now.
    pub fn commit(&self) -> Result<Vec<(PathBuf, PathBuf)>, Error> {
        let mut copies = Vec::new();
        for Rewrite { file, old, was_edited, .. } in &self.rewrites {
            if read(file)? != *old {
                let help = "this file changed meanwhile; close the client and run this again";
                return Err(Error::file(file, help));
            }
            if let Some(old) = old.as_ref().filter(|_| *was_edited) {
                let copy = Backups::in_state(&self.after.state).keep(file, old.as_bytes())?;
                copies.push((file.clone(), copy));
            }
        }
        let mut written = 0;
        let mut write = |each: &Rewrite| each.write(&each.new).map(|()| written += 1);
        let done = self.rewrites.iter().try_for_each(&mut write).and_then(|()| self.after.save());
        // Half of it would leave a client with its servers off and no gateway, or the like.
        for each in self.rewrites.iter().take(written).filter(|_| done.is_err()) {
            drop(each.write(&each.old));
        }
        for folder in self.rewrites.iter().flat_map(|each| &each.folders) {
            // Only an empty one goes.
            drop(fs::remove_dir(folder));
        }
        done.map(|()| copies)
    }
}

impl Rewrite {
    pub fn is_removal(&self) -> bool {
        self.new.is_none()
    }

    fn write(&self, text: &Option<String>) -> Result<(), Error> {
        let (file, failed) = (&self.file, |error| Error::file(&self.file, error));
        match (text, file.exists()) {
            (None, false) => Ok(()),
            (None, true) => fs::remove_file(file).map_err(failed),
            (Some(text), true) => rewrite(file, text),
            (Some(text), false) => {
                fs::create_dir_all(file.parent().unwrap_or(file)).map_err(failed)?;
                private::replace(file, text.as_bytes())?;
                if text.starts_with("#!") {
                    fs::set_permissions(file, fs::Permissions::from_mode(0o700)).map_err(failed)?;
                }
                Ok(())
            }
        }
    }
}

/// Refuses a file that others would get, or that has the hooks of another policy.
fn check_free(site: &Site, client: &dyn Installer, [file, real]: [&Path; 2]) -> Result<(), Error> {
    if site.is_committed(file) || site.is_committed(real) {
        let help = format!(
            "git tracks this file, and the hooks for {} would put paths of this machine in it, \
             which must not be committed; stop tracking it with `git rm --cached`, and run this \
             again",
            client.title()
        );
        return Err(Error::file(file, help));
    }
    // As a command line, or as a list of arguments.
    let text = site.text(file)?.unwrap_or_default();
    let words = text.split(|c: char| c.is_whitespace() || "\",".contains(c));
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
    match words.windows(3).any(|words| words == ["hook", client.name(), "--policy"]) {
        true => Err(Error::file(
            file,
            "this file has hooks of a policy at another path; take them out with `leastwise init \
             --undo --policy THAT_POLICY`, or by hand if the project has moved",
        )),
        false => Ok(()),
    }
}

fn read(file: &Path) -> Result<Option<String>, Error> {
    file.exists().then(|| document::read(file)).transpose()
}
