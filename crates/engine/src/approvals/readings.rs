//! What an agent has read that could have made it ask.

use leastwise_core::constraint::selector::Found;
use leastwise_core::json::as_text;
use leastwise_core::policy::Policy;
use leastwise_core::policy::sandbox::MOUNT;
use leastwise_core::record::{self, Details, Event, Received};
use leastwise_core::trust::Marks;
use leastwise_core::trust::label::source_name;
use leastwise_core::trust::sources::Fact;
use leastwise_store::{self as store, Tx};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::wording::{clipped, quoted};
use crate::agents::Principal;

/// Beside those that marked the agent or held a value, a question names this many readings, from
/// among this many of the run's last records.
const MAX_RECENT: usize = 4;
const MAX_SEARCHED: usize = 200;
/// The sources of further values are not looked for.
const MAX_TRACED: usize = 64;

/// Something that an agent, or one above it, took in.
#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Reading {
    /// Enough to recognise it, such as a tool and the path or URL that it was given.
    pub what: String,
    /// The record that shows it.
    pub record: Option<String>,
    pub untrusted: bool,
    pub private: bool,
    /// A value that nothing vouches for stood in it.
    pub held_a_value: bool,
}

pub(super) struct Readings<'a> {
    tx: &'a Tx<'a>,
    policy: &'a Policy,
    principal: &'a Principal,
    traced: usize,
    pub found: Vec<Reading>,
}

impl<'a> Readings<'a> {
    pub fn new(tx: &'a Tx<'a>, policy: &'a Policy, principal: &'a Principal) -> Self {
        Self { tx, policy, principal, traced: 0, found: Vec::new() }
    }

    /// Adds the reading in which a value stood. The store keeps no results, so beyond this
    /// process's memory only a link can be traced, and only where the run notes links.
    pub fn holder_of(&mut self, value: &str) -> store::Result<Option<Reading>> {
        self.traced += 1;
        if self.traced > MAX_TRACED {
            return Ok(None);
        }
        let source = self.principal.seen.lock().source_of(value);
        let record = match &source {
            Some(source) => Some(crate::agents::seen::id_in(source).into()),
            None => self.tx.fact(&self.principal.run, &Fact::Read(value.into()))?,
        };
        let recorded = record.map_or(Ok(None), |id: String| self.recorded(&id, Marks::TAINTED))?;
        let unrecorded = |what| Reading {
            what,
            record: None,
            untrusted: true,
            private: false,
            held_a_value: true,
        };
        let reading = recorded.or(source.map(unrecorded));
        let reading = reading.map(|reading| Reading { held_a_value: true, ..reading });
        reading.iter().for_each(|reading| self.add(reading.clone()));
        Ok(reading)
    }

    /// Adds what first gave the agent each of its marks, and what it read last.
    pub fn add_causes(&mut self) -> store::Result<()> {
        let agent = self.principal.agent();
        // An ancestor's reading counts only until the next one down was spawned.
        let (mut lineage, mut until) = (Vec::new(), i64::MAX);
        for id in agent.ancestors.iter().chain([&agent.id]).rev() {
            lineage.push((id, until));
            until = self.tx.position_of(id)?.unwrap_or(0);
        }
        for mark in [Marks::TAINTED, Marks { tainted: false, private: true }] {
            let mut cause = None;
            for (id, until) in &lineage {
                if let Some(record) = self.tx.marked_by(id, mark)? {
                    let is_passed_on = self.tx.position_of(&record)?.is_some_and(|at| at < *until);
                    cause = is_passed_on.then_some(record).or(cause);
                    break;
                }
                match self.tx.record(id)?.map(|record| record.event.details) {
                    Some(Details::Spawn(spawn)) if spawn.marks.covers(mark) => {
                        cause = Some((*id).clone());
                    }
                    _ => break,
                }
            }
            let reading = cause.map_or(Ok(None), |id| self.recorded(&id, mark))?;
            reading.into_iter().for_each(|reading| self.add(reading));
        }
        let most = self.found.len() + MAX_RECENT;
        for (at, body) in self.tx.marking_records(&agent.run, MAX_SEARCHED)? {
            let Ok(event) = serde_json::from_str::<Event>(&body) else { continue };
            let is_ours =
                |(id, until): &(&String, i64)| event.agent.as_ref() == Some(id) && at < *until;
            let is_unread = matches!(&event.details, Details::Call(call) if call.deliver.is_some());
            if lineage.iter().any(is_ours) && !is_unread {
                let reading = self.reading(&event, Marks::default())?;
                self.add(reading);
            }
            if self.found.len() >= most {
                break;
            }
        }
        Ok(())
    }

    fn add(&mut self, reading: Reading) {
        match self.found.iter_mut().find(|known| known.what == reading.what) {
            Some(known) => {
                known.untrusted |= reading.untrusted;
                known.private |= reading.private;
                known.record = known.record.take().or(reading.record);
            }
            None => self.found.push(reading),
        }
    }

    fn recorded(&self, id: &str, marks: Marks) -> store::Result<Option<Reading>> {
        self.tx.record(id)?.map(|record| self.reading(&record.event, marks)).transpose()
    }

    fn reading(&self, event: &Event, marks: Marks) -> store::Result<Reading> {
        let Marks { tainted: untrusted, private } = marks | event.details.result_marks();
        let kind = event.details.message_kind().map_or("message", |kind| kind.name());
        let mut reader = event.agent.as_deref();
        let what = match &event.details {
            Details::Call(call) => self.call(call),
            Details::Message(_) => format!("a {kind} from {}", self.role(reader.take())?),
            Details::Receive(receive) => {
                let from = self.role(receive.from.as_deref())?;
                match (&receive.via, &receive.message) {
                    (Some(via), _) => format!("a {} with text from {from}", via.name()),
                    (_, Some(Received::Memory)) => format!("memory that {from} wrote"),
                    _ => format!("a {kind} from {from}"),
                }
            }
            Details::Open(open) => format!("a handle from {}", quoted(&open.source)),
            // As the Python client names text that nobody said as it stands.
            Details::External(taken) if taken.source == "external" => {
                "text that the app put in the prompt".into()
            }
            Details::External(taken) => format!("{} (external)", source_name(&taken.source)),
            Details::Mark(mark) => format!("what it can reach by {}", quoted(&mark.source)),
            Details::List(list) => format!("the list of {}", quoted(&list.source)),
            Details::Turn(_) => "a later turn of the run's request".into(),
            Details::Spawn(_) if reader.take().is_none() && self.is_untrusted_entry(event)? => {
                "the run's request".into()
            }
            _ => "the files or hosts that its sandbox can reach".into(),
        };
        let what = match reader.filter(|reader| *reader != self.principal.id) {
            Some(other) => format!("{what}, read by {}", self.role(Some(other))?),
            None => what,
        };
        Ok(Reading {
            what,
            record: Some(event.id.clone()),
            untrusted,
            private,
            held_a_value: false,
        })
    }

    /// The tool, and the arguments that best say what it read.
    fn call(&self, record::Call { tool: name, args, .. }: &record::Call) -> String {
        if let Some(path) = args.get("path").and_then(Value::as_str).filter(|_| name == MOUNT) {
            return format!("the files of {} in its sandbox", quoted(&clipped(path)));
        }
        let tool = self.policy.tool(name).ok().map(|(_, tool)| tool);
        let typed = tool.iter().flat_map(|tool| tool.targets.iter().chain(&tool.kinds));
        let mut named =
            Vec::from_iter(typed.flat_map(|(it, _)| it.select(args)).filter_map(Found::value));
        if named.is_empty() {
            let given = args.as_object().into_iter().flat_map(|args| args.values());
            named.extend(given.filter(|value| value.is_string()).take(1));
        }
        let named = named.iter().take(3).map(|it| format!(" {}", quoted(&clipped(&as_text(it)))));
        // A server chooses its tools' names.
        let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-.:".contains(&it));
        let name = if is_plain { name.clone() } else { quoted(name) };
        let changes = tool.is_some_and(|it| it.is_inward() && !it.is_read());
        let part = if changes { "the result of " } else { "" };
        format!("{part}{name}{}", String::from_iter(named))
    }

    fn role(&self, agent: Option<&str>) -> store::Result<String> {
        let spawn = agent.map_or(Ok(None), |agent| self.tx.record(agent))?;
        let role = spawn.as_ref().and_then(|spawn| spawn.event.details.role());
        Ok(role.unwrap_or("another agent").into())
    }

    fn is_untrusted_entry(&self, spawn: &Event) -> store::Result<bool> {
        let run = spawn.run.as_ref().map_or(Ok(None), |run| self.tx.record(run))?;
        let run = run.map(|run| run.event.details);
        Ok(matches!(run, Some(Details::Run(run)) if run.trusted != Some(true)))
    }
}
