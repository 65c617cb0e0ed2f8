//! What must be covered in one mount, kept current as its folders change.
//!
//! The kernel doesn't say who made a file. A protected name counts as a command's if it appears
//! while one could write, unless the host had it a moment ago, or a tool was allowed to write it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, FileType};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirEntryExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use leastwise_core::calls::exceptions::Exceptions;
use leastwise_sandbox::Watcher;

use super::{aside, names};

/// How many files and folders one search looks at.
const MAX_ENTRIES: usize = 2_000_000;
/// Each becomes a mount.
const MAX_COVERS: usize = 2000;
const MAX_ROUNDS: usize = 16;
/// An editor takes a file away for a moment when it saves it.
const RETURN_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guard {
    Hidden,
    ReadOnly,
    /// Within a folder that is read-only.
    Writable,
}

/// Where a folder's entries lie.
#[derive(Clone, Copy, PartialEq)]
enum Within {
    Open,
    Guarded(Guard),
    Made,
}

#[derive(Clone)]
pub struct Subject {
    pub top: PathBuf,
    /// Whether `top` is itself a git folder, whatever its name.
    pub is_git: bool,
    pub is_writable: bool,
    pub exceptions: Arc<Exceptions>,
    /// What no sandbox is shown.
    pub hidden: Vec<PathBuf>,
}

pub struct Index {
    subject: Subject,
    /// Without one, or past its limit, each look is a whole search.
    watcher: Option<Arc<Watcher>>,
    folders: HashMap<i32, PathBuf>,
    /// With each one's inode.
    pub found: BTreeMap<PathBuf, (Guard, u64)>,
    /// The protected names that commands made, and when.
    pub made: BTreeMap<PathBuf, Instant>,
    /// The host's own names, which may come back or be written until then.
    pub awaited: Vec<(PathBuf, u64, Instant)>,
    /// What links and git's settings point at.
    pointed: BTreeSet<PathBuf>,
    /// The paths that have changed, or have come to be pointed at.
    changed: BTreeSet<PathBuf>,
    /// By inode, the files in what is guarded, whose other names are guarded alike.
    files: HashMap<u64, (PathBuf, Guard)>,
    /// Whether a command could be writing.
    pub is_active: bool,
    /// Rises whenever a cover may be missing.
    pub version: u64,
    /// Whether git's settings may have changed.
    pub is_git_stale: bool,
    is_stale: bool,
    entries: usize,
}

impl Index {
    pub fn new(subject: Subject, watcher: Option<Arc<Watcher>>) -> Self {
        Self {
            subject,
            watcher,
            folders: HashMap::new(),
            found: BTreeMap::new(),
            made: BTreeMap::new(),
            awaited: Vec::new(),
            pointed: BTreeSet::new(),
            changed: BTreeSet::new(),
            files: HashMap::new(),
            is_active: false,
            version: 1,
            is_git_stale: true,
            is_stale: true,
            entries: 0,
        }
    }

    pub fn is_watched(&self) -> bool {
        self.watcher.is_some()
    }

    pub fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn point_at(&mut self, path: PathBuf) {
        let top = &self.subject.top;
        let inside =
            Vec::from_iter(path.ancestors().take_while(|it| it.starts_with(top) && it != top));
        let first = inside.iter().rev().find(|it| it.is_symlink()).or(inside.first());
        if let Some(first) = first.filter(|_| !self.pointed.contains(&path)) {
            // What is there already was no protected name when it was made.
            if let Ok(file) = first.symlink_metadata() {
                self.awaited.push((first.into(), file.ino(), Instant::now() + RETURN_WAIT));
            }
            self.changed.insert(first.into());
            self.pointed.insert(path);
        }
    }

    /// Takes in all that has changed. After a failure the next call searches afresh.
    pub fn refresh(&mut self) -> io::Result<()> {
        let changes = self.watcher.as_ref().and_then(|watcher| watcher.changes());
        self.is_stale |= changes.is_none();
        for (folder, name) in changes.unwrap_or_default() {
            match name {
                Some(name) => {
                    self.changed.extend(self.folders.get(&folder).map(|it| it.join(name)))
                }
                None => drop(self.folders.remove(&folder)),
            }
        }
        self.awaited.retain(|(.., until)| *until > Instant::now());
        let outcome = self.take_in();
        self.is_stale |= outcome.is_err();
        outcome
    }

    /// Each round can find links, which the next one follows.
    fn take_in(&mut self) -> io::Result<()> {
        for _ in 0..MAX_ROUNDS {
            self.entries = 0;
            let paths = std::mem::take(&mut self.changed);
            if std::mem::take(&mut self.is_stale) {
                let top = self.subject.top.clone();
                self.forget(&top);
                self.search(top, Within::Open)?;
            } else if !paths.is_empty() {
                // All are forgotten first, so that what was moved is known at its new place.
                paths.iter().for_each(|path| self.forget(path));
                let is_outermost =
                    |path: &&PathBuf| !path.ancestors().skip(1).any(|it| paths.contains(it));
                paths.iter().filter(is_outermost).try_for_each(|path| self.look_at(path))?;
            } else if self.found.len() > MAX_COVERS {
                return Err(io::Error::other(format!("there are over {MAX_COVERS} such files")));
            } else {
                return Ok(());
            }
        }
        Err(io::Error::other("its symbolic links lead through too many others"))
    }

    fn forget(&mut self, path: &Path) {
        let beneath =
            self.found.range(path.to_owned()..).take_while(|(it, _)| it.starts_with(path));
        for path in Vec::from_iter(beneath.map(|(path, _)| path.clone())) {
            if let Some((_, inode)) = self.found.remove(&path) {
                self.awaited.push((path, inode, Instant::now() + RETURN_WAIT));
                self.version += 1;
            }
        }
    }

    fn look_at(&mut self, path: &Path) -> io::Result<()> {
        let file = match self.retry(path, || path.symlink_metadata()) {
            Err(error) if is_gone(&error) => return Ok(()),
            file => file?,
        };
        let mut above = path.ancestors().skip(1);
        let within = above.find_map(|it| self.within(it)).unwrap_or(Within::Open);
        let inner = self.visit(path, file.file_type(), file.ino(), within);
        if file.is_dir() { self.search(path.into(), inner) } else { Ok(()) }
    }

    fn within(&self, folder: &Path) -> Option<Within> {
        match self.found.get(folder) {
            Some((Guard::Writable, _)) => Some(Within::Open),
            Some((guard, _)) => Some(Within::Guarded(*guard)),
            None => self.made.contains_key(folder).then_some(Within::Made),
        }
    }

    fn retry<T>(&self, path: &Path, work: impl Fn() -> io::Result<T>) -> io::Result<T> {
        work().or_else(|error| {
            if error.kind() != ErrorKind::PermissionDenied || !self.is_active {
                return Err(error);
            }
            aside::open_up(path, &self.subject.top);
            work()
        })
    }

    fn search(&mut self, folder: PathBuf, within: Within) -> io::Result<()> {
        let mut waiting = vec![(folder, within)];
        while let Some((folder, within)) = waiting.pop() {
            if self.subject.hidden.contains(&folder) {
                continue;
            }
            // Watched before it is read, so that nothing falls between.
            let watched = self.watcher.as_ref().map(|it| self.retry(&folder, || it.add(&folder)));
            match watched {
                Some(Ok(number)) => drop(self.folders.insert(number, folder.clone())),
                Some(Err(error)) if error.kind() == ErrorKind::StorageFull => self.watcher = None,
                _ => {}
            }
            let entries = match self.retry(&folder, || fs::read_dir(&folder)) {
                Ok(entries) => entries,
                Err(error) if is_gone(&error) => continue,
                // A command could make it readable again, or know a name in it.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    self.keep(&folder, Guard::Hidden, 0);
                    continue;
                }
                Err(error) => return Err(error),
            };
            for entry in entries {
                self.entries += 1;
                if self.entries > MAX_ENTRIES {
                    return Err(io::Error::other(format!(
                        "the search takes over {MAX_ENTRIES} entries"
                    )));
                }
                let entry = match entry.and_then(|it| Ok((it.path(), it.file_type()?, it.ino()))) {
                    Err(error) if is_gone(&error) => continue,
                    entry => entry?,
                };
                let inner = self.visit(&entry.0, entry.1, entry.2, within);
                waiting.extend(entry.1.is_dir().then_some((entry.0, inner)));
            }
        }
        Ok(())
    }

    /// Notes what one entry needs, and says where that puts its own entries.
    fn visit(&mut self, path: &Path, kind: FileType, inode: u64, within: Within) -> Within {
        if within == Within::Guarded(Guard::Hidden) {
            self.note_file(path, kind, inode, Guard::Hidden);
            self.visit_hidden(path, kind, inode);
            return within;
        }
        let Subject { is_writable, exceptions, hidden, .. } = &self.subject;
        let is_hidden = hidden.iter().any(|it| it.as_os_str() == path.as_os_str());
        let is_excepted = exceptions.hides_entry(path);
        let is_open = *is_writable && within == Within::Open;
        let is_protected = is_open && (is_hidden || self.is_protected(path, kind));
        if is_open && let Some(head) = self.head_of_bare(path).filter(|_| self.is_active) {
            self.made.entry(head).or_insert_with(Instant::now);
        }
        if is_protected && (self.made.contains_key(path) || self.is_commands(path, inode)) {
            self.made.entry(path.into()).or_insert_with(Instant::now);
            return Within::Made;
        }
        // An older kernel doesn't keep a sandbox from the host's sockets and pipes.
        let is_hosts_channel = (kind.is_socket() || kind.is_fifo()) && !self.is_active;
        let guard = if is_hidden || is_excepted || is_hosts_channel {
            Some(Guard::Hidden)
        } else if is_protected && !path.ends_with(names::REBASE_PLAN) {
            Some(Guard::ReadOnly)
        } else if self.subject.is_writable && kind.is_dir() && path.ends_with(names::WORKTREES) {
            (within != Within::Made).then_some(Guard::Writable)
        } else {
            self.other_name(path, inode)
        };
        let inner = match (guard, within) {
            (Some(Guard::Writable), _) => Within::Open,
            (Some(guard), _) => Within::Guarded(guard),
            (None, _) => within,
        };
        if let Some(guard) = guard {
            self.keep(path, if kind.is_symlink() { Guard::ReadOnly } else { guard }, inode);
        }
        if let Within::Guarded(guard) = inner {
            self.note_file(path, kind, inode, guard);
            if kind.is_symlink() && guard == Guard::ReadOnly {
                self.follow(path);
            }
        }
        inner
    }

    /// A command can give a folder an excepted name, and the host's git obeys a repository in it.
    fn visit_hidden(&mut self, path: &Path, kind: FileType, inode: u64) {
        let inside = self.inside(path);
        let is_gits = inside.iter().any(|part| part.eq_ignore_ascii_case(".git"))
            && names::is_protected(&inside, kind.is_dir(), kind.is_symlink());
        if !is_gits || !self.subject.is_writable {
            return;
        }
        if self.made.contains_key(path) || self.is_commands(path, inode) {
            self.made.entry(path.into()).or_insert_with(Instant::now);
        } else {
            self.keep(path, Guard::Hidden, inode);
        }
    }

    /// The path as [`names`] takes it.
    fn inside(&self, path: &Path) -> PathBuf {
        let inside = path.strip_prefix(&self.subject.top).unwrap_or(path);
        if self.subject.is_git { Path::new(".git").join(inside) } else { inside.into() }
    }

    fn is_protected(&self, path: &Path, kind: FileType) -> bool {
        self.pointed.contains(path)
            // A link on the way to one would lead it anywhere.
            || kind.is_symlink() && self.pointed.iter().any(|it| it.starts_with(path))
            || names::is_protected(&self.inside(path), kind.is_dir(), kind.is_symlink())
    }

    /// With these entries git takes a plain folder for its own, and obeys its `config`.
    fn head_of_bare(&self, path: &Path) -> Option<PathBuf> {
        path.file_name()
            .filter(|name| ["HEAD", "objects", "commondir"].iter().any(|it| name == it))?;
        let folder = path.parent()?;
        let holds = |name: &str| folder.join(name).symlink_metadata().is_ok();
        let is_guarded = names::is_protected(&self.inside(&folder.join("config")), false, false);
        (!is_guarded && holds("HEAD") && (holds("objects") || holds("commondir")))
            .then(|| folder.join("HEAD"))
    }

    fn is_commands(&self, path: &Path, inode: u64) -> bool {
        let is_hosts = |(awaited, was, _): &(PathBuf, u64, Instant)| match *was {
            0 => awaited.starts_with(path),
            was => awaited == path || was == inode && awaited.file_name() == path.file_name(),
        };
        self.is_active && !self.found.contains_key(path) && !self.awaited.iter().any(is_hosts)
    }

    pub fn keep(&mut self, path: &Path, guard: Guard, inode: u64) {
        self.is_git_stale |= path.ends_with("config") || path.ends_with(".git");
        self.found.insert(path.into(), (guard, inode));
        self.version += 1;
    }

    fn note_file(&mut self, path: &Path, kind: FileType, inode: u64, guard: Guard) {
        if kind.is_file() && self.other_name(path, inode).is_none() {
            let is_new = self.files.insert(inode, (path.into(), guard)).is_none();
            self.is_stale |= is_new && path.symlink_metadata().is_ok_and(|it| it.nlink() > 1);
        }
    }

    /// How a file is guarded under another of its names.
    fn other_name(&self, path: &Path, inode: u64) -> Option<Guard> {
        let (other, guard) = self.files.get(&inode).filter(|(other, _)| other != path)?;
        let identity = |path: &Path| path.symlink_metadata().ok().map(|it| (it.dev(), it.ino()));
        (identity(other)? == identity(path)?).then_some(*guard)
    }

    fn follow(&mut self, link: &Path) {
        let (Some(folder), Ok(text)) = (link.parent(), link.read_link()) else { return };
        let target = folder.join(text);
        // The next link on the way is followed in its turn, and the end need not exist yet.
        let folder = target.parent().and_then(|it| it.canonicalize().ok());
        if let Some((folder, name)) = folder.zip(target.file_name()) {
            self.point_at(folder.join(name));
        }
    }
}

fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
