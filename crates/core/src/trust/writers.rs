//! Text carries its writer: who wrote what a file or a handle holds, and where a call takes it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Marks;
use crate::constraint::selector::{Found, Selector};
use crate::json::as_name;
use crate::policy::sandbox::MOUNT;
use crate::policy::{Policy, Tool};

/// A longer or deeper name stands for the folder that it lies in.
const MAX_PLACE_BYTES: usize = 1024;
const MAX_PLACE_DEPTH: usize = 32;
/// More values of one argument stand for every thing of their kind.
const MAX_VALUES: usize = 1024;

/// The agents whose text something holds, by id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Writers(BTreeMap<String, Writer>);

/// An agent as it was when it wrote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Writer {
    /// How many layers it had taken on since its token was signed.
    pub layers: u32,
    pub marks: Marks,
    /// The record of the call or message by which it wrote.
    pub record: String,
}

impl Writers {
    pub fn one(agent: &str, writer: Writer) -> Self {
        Self(BTreeMap::from([(agent.into(), writer)]))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Writer)> {
        self.0.iter()
    }

    /// Layers and marks only grow, so an agent's latest state covers its earlier ones.
    pub fn add(&mut self, others: &Self) {
        for (agent, new) in &others.0 {
            let old = self.0.entry(agent.clone()).or_insert_with(|| new.clone());
            if !old.covers(new) {
                let (layers, marks) = (old.layers.max(new.layers), old.marks | new.marks);
                *old = Writer { layers, marks, record: new.record.clone() };
            }
        }
    }

    /// Those that would tell a reader of `known` something new.
    pub fn beyond(&self, known: &Self) -> Self {
        let mut new = self.clone();
        new.0.retain(|agent, writer| !known.0.get(agent).is_some_and(|old| old.covers(writer)));
        new
    }

    /// The marks that their text gives a reader. Another agent's text is never trusted.
    pub fn marks_for(&self, reader: &str) -> Marks {
        self.0.iter().fold(Marks::default(), |marks, (agent, writer)| {
            marks | writer.marks | Marks { tainted: agent != reader, private: false }
        })
    }
}

impl Writer {
    fn covers(&self, other: &Self) -> bool {
        self.layers >= other.layers && self.marks.covers(other.marks)
    }
}

/// The stored things that a call names: files, and values of a kind that is `stored`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Places {
    /// Each place, and whether the call writes it. A place is its kind and the parts of its name,
    /// each followed by `/`, so it starts with every place that it lies beneath.
    named: BTreeMap<String, bool>,
    /// Whether their text can reach the caller, or leave with the call.
    read: bool,
}

/// Where text goes in one call.
#[derive(Debug, Default)]
pub struct TextFlow {
    /// Who wrote what the call reads.
    pub read: Writers,
    /// Each place that it writes, with the writers whose text it may bring from its other places.
    pub written: Vec<(String, Writers)>,
}

impl Places {
    /// `paths` are the arguments that a rule treats as paths, beside those that the profile names.
    pub fn of(policy: &Policy, name: &str, args: &Value, paths: &[&Selector]) -> Self {
        let mut places = Self::default();
        let Ok((server, tool)) = policy.tool(name) else { return places };
        let is_stored = |kind: &str| kind == "path" || policy.kinds(kind).any(|kind| kind.stored);
        let typed = |list: &'_ [(Selector, String)]| -> Vec<(Selector, String)> {
            list.iter().filter(|(_, kind)| is_stored(kind)).cloned().collect()
        };
        let (targets, mut others) = (typed(&tool.targets), typed(&tool.kinds));
        let profiled = |path: &Selector| tool.of_kind("path").any(|known| known == path);
        others.extend(
            paths
                .iter()
                .filter(|path| !profiled(path))
                .map(|path| ((*path).clone(), "path".into())),
        );
        let writes =
            !tool.is_read() || name == MOUNT && args.get("access") == Some(&"write".into());
        for (selector, kind) in &targets {
            places.name(kind, selector, args, writes);
        }
        for (selector, kind) in &others {
            places.name(kind, selector, args, writes && targets.is_empty());
        }
        // A call that names nothing works where its server chooses, as a search does.
        if places.named.is_empty() {
            let own = targets.iter().chain(&others).map(|(_, kind)| kind);
            let searched = server.kinds.iter().filter(|(_, kind)| kind.stored && tool.recursive);
            let kinds = own.chain(searched.map(|(name, _)| name));
            places.named = kinds.map(|kind| (place(kind, "", false), writes)).collect();
        }
        places.read = reads(tool);
        places
    }

    fn name(&mut self, kind: &str, selector: &Selector, args: &Value, written: bool) {
        let mut found = selector.select(args);
        if found.len() > MAX_VALUES {
            found = vec![Found::Misshapen];
        }
        for each in found.into_iter().filter(|each| *each != Found::Absent) {
            let name = each.value().map(as_name).unwrap_or_default();
            *self.named.entry(place(kind, &name, !written)).or_default() |= written;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.named.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.named.keys()
    }

    /// Adds what a git tool reaches beside its arguments: the `shared` folders in which linked
    /// working trees keep their commits, and with `runs_code` whatever a hook may read.
    pub(crate) fn add_repository(&mut self, shared: &[String], runs_code: bool) {
        let written = self.any_written();
        self.named.extend(shared.iter().map(|path| (place("path", path, false), written)));
        self.read |= runs_code;
    }

    pub fn any_written(&self) -> bool {
        self.named.values().any(|written| *written)
    }

    /// Whether text can pass from one of them to another, as in a move.
    pub fn can_move(&self) -> bool {
        self.named.len() > 1 && self.any_written()
    }

    /// Adds the places of another call, as ones that are read.
    pub fn include(&mut self, other: &Self) {
        self.named.extend(other.named.keys().map(|place| (place.clone(), false)));
        self.read = true;
    }

    /// `writers_of` gives the writers of a place, of those above it and of those beneath it. A
    /// folder counts whether or not the tool is recursive, since the names in it are text too.
    pub fn flow<E>(
        &self,
        mut writers_of: impl FnMut(&str) -> Result<Writers, E>,
    ) -> Result<TextFlow, E> {
        let is_needed = self.read || self.can_move();
        let look_up =
            |place: &String| if is_needed { writers_of(place) } else { Ok(Writers::default()) };
        let found = self.named.keys().map(look_up).collect::<Result<Vec<_>, _>>()?;
        // Each place gets the writers of those before it, and then of those after it.
        let (mut before, mut after, mut brought) = (Writers::default(), Writers::default(), vec![]);
        for writers in &found {
            brought.push(before.clone());
            before.add(writers);
        }
        for (writers, brought) in found.iter().zip(&mut brought).rev() {
            brought.add(&after);
            after.add(writers);
        }
        let written = self.named.iter().zip(brought).filter(|((_, written), _)| **written);
        Ok(TextFlow {
            read: if self.read { before } else { Writers::default() },
            written: written.map(|((place, _), writers)| (place.clone(), writers)).collect(),
        })
    }
}

/// An edit's result can quote the file, and an upload sends it.
fn reads(tool: &Tool) -> bool {
    tool.is_read() || !tool.trusted || tool.is_outward()
}

/// Spellings that any disk or service might take for one thing give one place. A name that is
/// `read` may be a pattern, and then stands for the folder above that.
fn place(kind: &str, name: &str, read: bool) -> String {
    let (name, mut parts) = (name.to_lowercase(), Vec::new());
    for part in if kind == "path" { &name } else { name.trim() }.split('/') {
        match part {
            "" | "." => {}
            ".." if kind == "path" => drop(parts.pop()),
            ".." => return place(kind, "", read),
            part if read && part.contains(['*', '?', '[', '{']) => break,
            part => parts.push(part),
        }
    }
    let mut place = format!("{kind}/");
    for part in parts.into_iter().take(MAX_PLACE_DEPTH) {
        if place.len() + part.len() >= MAX_PLACE_BYTES {
            break;
        }
        place.extend([part, "/"]);
    }
    place
}
