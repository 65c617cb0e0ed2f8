//! Keeps watch over one mount for all the shells that have it, and sets aside what they plant.

use std::collections::VecDeque;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use leastwise_core::programs::Load;
use leastwise_core::record::{self, Event};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::trust::runnable;
use leastwise_sandbox::Watcher;
use leastwise_store::{Store, ids};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::index::{Guard, Index, Subject};
use super::{aside, harmless, host_programs, names, notes};
use crate::agents::Principal;
use crate::base::disk::LocalDisk;
use crate::base::policies::Policies;

/// In the state folder.
pub const SET_ASIDE: &str = "set-aside";

const MAX_MOVED: usize = 16;
const TICK: Duration = Duration::from_millis(250);
/// How long what a command has made may stay while that command still runs.
const GRACE: Duration = Duration::from_secs(10);
/// How long a tool has for a write that was allowed.
const WRITE_WAIT: Duration = Duration::from_secs(30);

pub struct Watch {
    pub subject: Subject,
    policies: Policies,
    store: Store,
    aside: PathBuf,
    state: Mutex<State>,
    /// The version of the covers, or none while they aren't known.
    pub changes: watch::Sender<Option<u64>>,
}

struct State {
    index: Index,
    /// How many sandboxes may be writing, and how many commands are waited for.
    writers: usize,
    commands: usize,
    /// Who ran the last command, and its record.
    last: Option<(Arc<Principal>, String)>,
    notes: Vec<String>,
    /// The latest paths that were set aside, and where each is now.
    moved: VecDeque<(PathBuf, PathBuf)>,
    /// Empty folders that were made so that they could be covered.
    placeholders: Vec<PathBuf>,
}

/// While it lasts, a protected name that appears counts as a command's.
pub struct Writing {
    watch: Arc<Watch>,
    is_waited_for: bool,
}

impl Watch {
    pub fn start(subject: Subject, policies: &Policies, store: &Store, state: &Path) -> Arc<Self> {
        let watcher = Watcher::new().ok().map(Arc::new);
        let mut index = Index::new(subject.clone(), watcher.clone());
        if subject.is_writable {
            host_programs::all().into_iter().for_each(|program| index.point_at(program));
        }
        let (notes, placeholders) = (Vec::new(), Vec::new());
        let watch = Arc::new(Self {
            subject,
            policies: policies.clone(),
            store: store.clone(),
            aside: state.join(SET_ASIDE),
            state: State {
                index,
                writers: 0,
                commands: 0,
                last: None,
                notes,
                moved: VecDeque::new(),
                placeholders,
            }
            .into(),
            changes: watch::Sender::new(None),
        });
        let weak = Arc::downgrade(&watch);
        std::thread::spawn(move || attend(&weak, watcher.as_deref()));
        watch
    }

    /// Before a command. It may search the mount.
    pub fn begin(self: &Arc<Self>, by: &Arc<Principal>, call: &str) -> Result<Writing, Refusal> {
        let mut state = self.state.lock();
        self.hold_places(&mut state);
        self.refresh(&mut state)?;
        if state.writers == 0 {
            self.adopt(&mut state.index);
            state.index.awaited.retain(|(_, inode, _)| *inode == 0);
        }
        (state.writers, state.commands) = (state.writers + 1, state.commands + 1);
        state.index.is_active = self.subject.is_writable;
        state.last = Some((by.clone(), call.into()));
        self.publish(Some(state.index.version));
        Ok(Writing { watch: self.clone(), is_waited_for: true })
    }

    /// What was harmless when the last command ended, and isn't now, is the user's own work.
    fn adopt(&self, index: &mut Index) {
        let is_changed =
            |path: &PathBuf, _: &mut Instant| !harmless::is_harmless(path, &self.subject.top);
        for (path, _) in Vec::from_iter(index.made.extract_if(.., is_changed)) {
            if let Ok(file) = path.symlink_metadata() {
                index.keep(&path, Guard::ReadOnly, file.ino());
            }
        }
    }

    /// A tool was allowed to write this path, so it is no command's. A yes in a client's dialog is
    /// learned of only after the write. So a file that was set aside is made again, if its text is
    /// one of the call's own `texts`.
    pub fn expect(&self, path: &Path, texts: &[String]) {
        let (top, mut state) = (&self.subject.top, self.state.lock());
        if !path.starts_with(top) || state.writers == 0 {
            return;
        }
        drop(self.refresh(&mut state));
        if state.index.made.keys().any(|made| path.starts_with(made)) {
            self.settle(&mut state, Duration::ZERO);
        }
        state.index.awaited.push((path.into(), 0, Instant::now() + WRITE_WAIT));
        let written = state.moved.iter().find_map(|(was, now)| {
            let now: PathBuf = now.join(path.strip_prefix(was).ok()?).components().collect();
            Some((
                was.clone(),
                crate::sandboxes::plain_file::text(&now).filter(|text| texts.contains(text))?,
            ))
        });
        if let Some((was, text)) = written
            && aside::write_anew(path, &text).is_ok()
        {
            state.notes.retain(|note| *note != notes::set_aside(&was, top, true));
        }
    }

    pub fn covers(&self) -> Vec<(PathBuf, Guard)> {
        let state = self.state.lock();
        state.index.found.iter().map(|(path, (guard, _))| (path.clone(), *guard)).collect()
    }

    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().notes)
    }

    fn publish(&self, version: Option<u64>) {
        self.changes.send_if_modified(|known| std::mem::replace(known, version) != version);
    }

    fn refresh(&self, state: &mut State) -> Result<(), Refusal> {
        let mut refresh = || {
            state.index.refresh()?;
            if self.subject.is_writable && std::mem::take(&mut state.index.is_git_stale) {
                self.follow_git(&mut state.index)?;
            }
            Ok::<_, std::io::Error>(())
        };
        refresh().map_err(|cause| {
            self.publish(None);
            let top = self.subject.top.display();
            Refusal::new(
                Code::SandboxUnavailable,
                format!(
                    "can't find the files in {top} that the shell must not read or change: {cause}"
                ),
            )
            .with_fix(
                "mount smaller folders, or list a whole folder under `except` in place of its \
                 files",
            )
        })
    }

    /// A client loads its settings as soon as they appear. So where their folder is missing, an
    /// empty one is made, which can be covered.
    fn hold_places(&self, state: &mut State) {
        let Subject { top, hidden, is_writable, .. } = &self.subject;
        let folders = hidden.iter().filter_map(|path| path.parent()).filter(|_| *is_writable);
        for folder in folders.filter(|it| it.parent() == Some(top)) {
            let is_named =
                folder.file_name().is_some_and(|it| names::is_named(&it.to_string_lossy()));
            if is_named && fs::create_dir(folder).is_ok() {
                state.index.awaited.push((folder.into(), 0, Instant::now() + TICK));
                state.placeholders.push(folder.into());
            }
        }
    }

    /// Protects what each repository's settings point at, such as a folder of hooks.
    fn follow_git(&self, index: &mut Index) -> std::io::Result<()> {
        let top = &self.subject.top;
        let entries =
            index.found.keys().filter_map(|it| it.ancestors().find(|it| it.ends_with(".git")));
        let mut worktrees = Vec::from_iter(entries.filter_map(Path::parent).map(Path::to_owned));
        worktrees.push(top.clone());
        worktrees.dedup();
        for worktree in worktrees {
            let (path, root) = (worktree.to_string_lossy(), top.to_string_lossy());
            let loads = runnable::pointed_at(&path, &root, self.policies.current(), &LocalDisk);
            for load in
                loads.ok_or_else(|| std::io::Error::other("git's settings are too large"))?
            {
                let path = Path::new(load.path());
                let is_git_folder = path.join("HEAD").exists() || path.ends_with(".git");
                if matches!(load, Load::File(_) | Load::Tree(_))
                    && !is_git_folder
                    && !names::is_built(path)
                {
                    index.point_at(path.into());
                }
            }
        }
        if index.has_changed() {
            index.refresh()?;
        }
        index.is_git_stale = false;
        Ok(())
    }

    /// Sets aside what has been there for `grace`. What no sandbox may see goes at once.
    fn sweep(&self, state: &mut State, grace: Duration) {
        if !state.index.is_active {
            return;
        }
        let Subject { top, hidden, .. } = &self.subject;
        for (path, since) in state.index.made.clone() {
            let is_hidden = hidden.iter().any(|it| it.starts_with(&path));
            if !is_hidden && (since.elapsed() < grace || harmless::is_harmless(&path, top)) {
                continue;
            }
            state.index.made.remove(&path);
            let moved = match aside::set_aside(&path, top, &self.aside) {
                Err(error)
                    if path.symlink_metadata().is_err()
                        && error.kind() != std::io::ErrorKind::PermissionDenied =>
                {
                    continue;
                }
                moved => moved,
            };
            notes::add(&mut state.notes, notes::set_aside(&path, top, moved.is_ok()));
            state.moved.truncate(MAX_MOVED - 1);
            moved.iter().for_each(|to| state.moved.push_front((path.clone(), to.clone())));
            if let Some((principal, call)) = &state.last {
                let details = record::SetAside {
                    path: path.to_string_lossy().into(),
                    moved_to: moved.as_ref().ok().map(|it| it.to_string_lossy().into()),
                    reason: moved.err().map(|error| error.to_string()),
                };
                let event = principal.event(&ids::fresh("aside"), details);
                let event = Event { cause: Some(call.clone()), ..event };
                self.store.leave_record(event);
            }
        }
    }

    fn settle(&self, state: &mut State, grace: Duration) {
        let known = self.refresh(state);
        self.sweep(state, grace);
        self.publish(known.ok().map(|()| state.index.version));
    }

    /// Only once no sandbox is left that covers them.
    pub fn remove_placeholders(&self) {
        self.state.lock().placeholders.drain(..).for_each(|it| drop(fs::remove_dir(it)));
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.remove_placeholders();
    }
}

fn attend(watch: &Weak<Watch>, mut watcher: Option<&Watcher>) {
    loop {
        match watcher {
            Some(watcher) => watcher.wait(TICK),
            None => std::thread::sleep(TICK * 8),
        }
        let Some(watch) = watch.upgrade() else { return };
        let mut state = watch.state.lock();
        watcher = watcher.filter(|_| state.index.is_watched());
        let is_known = watch.changes.borrow().is_some();
        if is_known && (watcher.is_some() || state.writers > 0) {
            let grace = if state.commands > 0 { GRACE } else { Duration::ZERO };
            watch.settle(&mut state, grace);
        }
        drop(state);
        // A build's changes are taken in by the batch.
        std::thread::sleep(if is_known { Duration::from_millis(5) } else { TICK });
    }
}

impl Writing {
    /// The command has ended, and left other processes running.
    pub fn end_command(&mut self) {
        let mut state = self.watch.state.lock();
        state.commands -= usize::from(std::mem::take(&mut self.is_waited_for));
        self.watch.settle(&mut state, Duration::ZERO);
    }
}

/// No process may be left by then.
impl Drop for Writing {
    fn drop(&mut self) {
        let mut state = self.watch.state.lock();
        self.watch.settle(&mut state, Duration::ZERO);
        state.commands -= usize::from(self.is_waited_for);
        state.writers -= 1;
        state.index.is_active &= state.writers > 0;
    }
}
