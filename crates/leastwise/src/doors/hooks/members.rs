//! Who is behind an event: a conversation's first agent, or one of its subagents.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use leastwise_core::refusal::Refusal;
use leastwise_engine::Engine;
use leastwise_engine::agents::Principal;
use parking_lot::Mutex;
use serde_json::Value;

use super::event::{Event, Happening, Subagent};

/// How many calls that may start a subagent are kept in mind.
const MAX_EXPECTED: usize = 256;
/// A client gets this many pauses in which to write down where a conversation came from.
const PAUSES: usize = 50;
const PAUSE: Duration = Duration::from_millis(20);

pub struct Members {
    engine: Arc<Engine>,
    client: &'static str,
    role: String,
    /// By name. It is locked while one is being made.
    known: tokio::sync::Mutex<HashMap<String, Arc<Principal>>>,
    expected: Mutex<Vec<Expected>>,
    /// The conversations that have the marks of those that they were forked from.
    has_inherited: Mutex<HashSet<String>>,
}

/// A call that may start a subagent. Few clients say whose a new subagent is.
struct Expected {
    call: String,
    parent: Arc<Principal>,
    kind: Option<String>,
}

impl Members {
    pub fn new(engine: Arc<Engine>, client: &'static str, role: String) -> Self {
        let (known, expected, has_inherited) = Default::default();
        Self { engine, client, role, known, expected, has_inherited }
    }

    /// The agent behind an event. One that is new is made first.
    pub async fn of(&self, event: &Event) -> Result<Arc<Principal>, Refusal> {
        let (conversation, mut known) = (&event.conversation, self.known.lock().await);
        let name = self.name(conversation, None);
        let first = match self.find(&mut known, &name).await? {
            Some(first) => first,
            None => self.engine.open_conversation(&self.role, Some(&name)).await?,
        };
        let Some(subagent) = &event.subagent else { return Ok(first) };
        let name = self.name(conversation, Some(&subagent.id));
        if let Some(found) = self.find(&mut known, &name).await? {
            return Ok(found);
        }
        let named = match subagent.parent.as_deref() {
            Some(id) if id == conversation => Some(first.clone()),
            Some(id) => self.find(&mut known, &self.name(conversation, Some(id))).await?,
            None => None,
        };
        let mut parents =
            named.map_or_else(|| self.possible_parents(&first, subagent), |it| vec![it]);
        // The deepest has the most limits. Any of the others could have written its task.
        parents.sort_by_key(|parent| parent.agent().ancestors.len());
        let parent = parents.pop().unwrap_or(first);
        let child = self.engine.spawn_subagent(&parent, &subagent.kind, &name).await?;
        known.insert(name, child.clone());
        self.note_started(&parent, &subagent.kind);
        for other in parents.iter().filter(|other| other.id != parent.id) {
            self.engine.inform(&child, other, Value::Null).await?;
        }
        Ok(child)
    }

    /// Before a fork's first call, gives it the private mark of what it was forked from.
    pub async fn inherit(
        &self,
        event: &Event,
        forked_from: impl Fn() -> Option<BTreeSet<String>>,
    ) -> Result<(), Refusal> {
        let is_call = matches!(event.what, Happening::Before { .. });
        if !is_call || self.has_inherited.lock().contains(&event.conversation) {
            return Ok(());
        }
        let mut earlier = None;
        for _ in 0..PAUSES {
            earlier = forked_from();
            if earlier.is_some() {
                break;
            }
            tokio::time::sleep(PAUSE).await;
        }
        let conversation = event.conversation.clone();
        let first =
            Event { conversation, subagent: None, has_dialog: false, what: Happening::Start };
        for id in earlier.iter().flatten().filter(|id| **id != event.conversation) {
            self.engine.inherit_marks(&self.of(&first).await?, &self.name(id, None)).await?;
        }
        self.has_inherited.lock().insert(first.conversation);
        Ok(())
    }

    fn possible_parents(&self, first: &Principal, subagent: &Subagent) -> Vec<Arc<Principal>> {
        let could = |it: &&Expected| {
            it.parent.run == first.run && it.kind.as_ref().is_none_or(|kind| *kind == subagent.kind)
        };
        self.expected.lock().iter().filter(could).map(|it| it.parent.clone()).collect()
    }

    fn note_started(&self, parent: &Principal, kind: &str) {
        let mut expected = self.expected.lock();
        let is_its = |it: &Expected| it.parent.id == parent.id && it.kind.as_deref() == Some(kind);
        if let Some(at) = expected.iter().position(is_its) {
            expected.remove(at);
        }
    }

    pub fn expect(&self, call: &str, parent: &Arc<Principal>, kind: Option<String>) {
        let mut expected = self.expected.lock();
        if expected.len() >= MAX_EXPECTED {
            expected.remove(0);
        }
        expected.push(Expected { call: call.into(), parent: parent.clone(), kind });
    }

    /// A call that named a type may start its subagent in the background, after it has returned.
    pub fn stop_expecting(&self, call: &str, has_failed: bool) {
        self.expected.lock().retain(|it| it.call != call || it.kind.is_some() && !has_failed);
    }

    /// Whom a message to `to` may reach: that subagent, or else any agent of the sender's run.
    pub async fn recipients(
        &self,
        conversation: &str,
        sender: &Principal,
        to: &str,
    ) -> Result<Vec<Arc<Principal>>, Refusal> {
        let mut known = self.known.lock().await;
        let named = self.find(&mut known, &self.name(conversation, Some(to))).await?;
        let others = known.values().filter(|it| it.run == sender.run && it.id != sender.id);
        Ok(named.map_or_else(|| others.cloned().collect(), |it| vec![it]))
    }

    async fn find(
        &self,
        known: &mut HashMap<String, Arc<Principal>>,
        name: &str,
    ) -> Result<Option<Arc<Principal>>, Refusal> {
        if !known.contains_key(name) {
            known.extend(self.engine.named(name).await?.map(|found| (name.into(), found)));
        }
        Ok(known.get(name).cloned())
    }

    fn name(&self, conversation: &str, subagent: Option<&str>) -> String {
        let subagent = subagent.map(|id| format!(" {id}")).unwrap_or_default();
        format!("{} {conversation}{subagent}", self.client)
    }
}
