//! Observed runs, played again under some policy by the code that enforces.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;

use leastwise_core::authority::grant::Strength;
use leastwise_core::calls::{self, Call, Context, Ledger, Question, Verdict};
use leastwise_core::messages::edge;
use leastwise_core::messages::envelope::MessageKind;
use leastwise_core::policy::{Params, Policy};
use leastwise_core::record::{self, Details, Event, Received};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::route::{Source, Via};
use leastwise_core::trust::sources::Fact;
use leastwise_core::trust::writers::Writers;
use leastwise_core::trust::{Marks, vouch};
use leastwise_engine::base::disk::LocalDisk;
use serde::Deserialize;
use serde_json::Value;

use crate::authoring::analysis::rehearsal::{Rehearsal, SimulatedAgent};

/// What is known of some observed runs.
#[derive(Default)]
pub struct Observed {
    /// Each run's records, in their order.
    pub runs: BTreeMap<String, Vec<Event>>,
    /// The ids of the calls that the policy, as it stands, let through when they were made.
    pub passed: BTreeSet<String>,
    /// By tool: the schema that is pinned for its arguments.
    pub schemas: BTreeMap<String, Value>,
}

/// A call, message or spawn that would not simply go ahead.
pub struct Stop<'a> {
    pub event: &'a Event,
    pub role: String,
    pub tainted: bool,
    pub what: Stopped<'a>,
}

pub enum Stopped<'a> {
    Asks {
        call: &'a record::Call,
        question: Box<Question>,
        /// The roles whose notes or reports the caller took in, and whose reach lacks the tool.
        beyond: BTreeSet<(String, Strength)>,
    },
    Call(&'a record::Call, Refusal),
    Message {
        to: String,
        via: Via,
        refusal: Refusal,
    },
    Spawn(String, Refusal),
}

#[derive(Default)]
pub struct Replay<'a> {
    pub calls: usize,
    /// Calls that can't be judged again, since the record lacks their text or their agent.
    pub unjudged: usize,
    pub stops: Vec<Stop<'a>>,
}

impl Observed {
    pub fn replay(&self, policy: &Policy) -> Replay<'_> {
        let mut replay = Replay::default();
        for events in self.runs.values() {
            let mut run = Run {
                policy,
                observed: self,
                rehearsal: Rehearsal::new(policy),
                params: Params::default(),
                agents: HashMap::new(),
                senders: HashMap::new(),
                state: RunState::default(),
                replay: &mut replay,
            };
            events.iter().for_each(|event| run.play(event));
        }
        replay
    }
}

struct Run<'a, 'b> {
    policy: &'b Policy,
    observed: &'a Observed,
    rehearsal: Rehearsal<'b>,
    params: Params,
    agents: HashMap<&'a str, SimulatedAgent>,
    /// By message: its sender, as it was then.
    senders: HashMap<&'a str, SimulatedAgent>,
    state: RunState,
    replay: &'b mut Replay<'a>,
}

impl<'a> Run<'a, '_> {
    fn play(&mut self, event: &'a Event) {
        let went_ahead = event.details.verdict() == Some(record::Verdict::Allow);
        match &event.details {
            Details::Run(run) => {
                self.params = Params::deserialize(&run.params).unwrap_or_default();
                let role = run.role.as_ref().and_then(|role| self.policy.roles.get(role));
                self.state.trusted = role.is_some_and(|role| role.entry == Some(true));
                self.state.turns.extend(run.request.clone());
            }
            Details::Turn(turn) => self.state.turns.push(turn.request.clone()),
            Details::Vouch(picks) => {
                let facts = picks.values.as_array().into_iter().flatten().filter_map(|pick| {
                    vouch::picked(self.policy, pick.get("kind")?.as_str()?, pick.get("value")?)
                });
                self.state.facts.extend(facts.flatten());
            }
            Details::Spawn(spawn) => self.spawn(event, spawn),
            Details::Message(sent) if went_ahead => _ = self.send(event, sent),
            Details::Receive(taken) if went_ahead => _ = self.receive(event, taken),
            Details::Call(call) if call.server.is_none() => self.call(event, call),
            other => self.mark(event, other.result_marks()),
        }
    }

    fn actor(&self, event: &Event) -> Option<SimulatedAgent> {
        self.agents.get(event.agent.as_deref()?).cloned()
    }

    fn mark(&mut self, event: &Event, marks: Marks) {
        if let Some(actor) = event.agent.as_deref().and_then(|id| self.agents.get_mut(id)) {
            actor.marks = actor.marks | marks;
        }
    }

    fn stop(&mut self, event: &'a Event, by: Option<&SimulatedAgent>, what: Stopped<'a>) {
        let role = by.map_or("the host", |by| &by.agent.role).into();
        let tainted = by.is_some_and(|by| by.marks.tainted);
        self.replay.stops.push(Stop { event, role, tainted, what });
    }

    fn spawn(&mut self, event: &'a Event, spawn: &record::Spawn) {
        let (role, parent) = (spawn.role.as_deref().unwrap_or_default(), self.actor(event));
        let is_service = self.policy.role(role).is_ok_and(|role| role.service.is_some());
        let narrow = Some(&spawn.narrow).filter(|narrow| !narrow.is_null());
        let made = match &parent {
            None if event.agent.is_some() => return,
            None => self.rehearsal.open(role, &self.params),
            Some(parent) if is_service => self.rehearsal.call_service(parent, role),
            Some(parent) => self.rehearsal.spawn(parent, role, narrow),
        };
        match made {
            Ok(agent) => _ = self.agents.insert(&event.id, agent),
            Err(refusal) => self.stop(event, parent.as_ref(), Stopped::Spawn(role.into(), refusal)),
        }
    }

    fn send(&mut self, event: &'a Event, sent: &record::Message) -> Option<()> {
        let (sender, via) = (self.actor(event)?, sent.message.and_then(MessageKind::via)?);
        let receiver = &self.agents.get(sent.to.as_deref()?)?.agent;
        if let Err(refusal) = edge::check_any(self.policy, &sender.agent, receiver, via) {
            let to = receiver.role.clone();
            self.stop(event, Some(&sender), Stopped::Message { to, via, refusal });
        }
        self.senders.insert(&event.id, sender);
        Some(())
    }

    fn receive(&mut self, event: &'a Event, taken: &record::Receive) -> Option<()> {
        let via = match taken.message.as_ref()? {
            Received::Message(kind) => kind.via()?,
            Received::Memory => Via::Note,
            Received::Refused(_) => return None,
        };
        let from = taken.from.as_deref().filter(|from| event.agent.as_deref() != Some(from))?;
        let then = event.cause.as_deref().and_then(|message| self.senders.remove(message));
        let sender = then.as_ref().or(self.agents.get(from))?;
        let reader = self.rehearsal.influence(sender, &self.actor(event)?, via).ok()?;
        self.agents.insert(event.agent.as_deref()?, reader);
        Some(())
    }

    fn call(&mut self, event: &'a Event, call: &'a record::Call) {
        self.replay.calls += 1;
        let (policy, actor) = (self.policy, self.actor(event));
        let is_whole = call.handles.is_empty() && call.args.get("$clipped").is_none();
        match (&call.refusal, &actor) {
            // Such a refusal holds even in an observed run, and nothing is learned from it.
            (Some(refusal), _) if call.decision != record::Verdict::Allow => {
                return self.stop(event, actor.as_ref(), Stopped::Call(call, refusal.clone()));
            }
            (_, Some(actor)) if is_whole => self.judge(event, call, actor),
            _ => self.replay.unjudged += 1,
        }
        // By the profile and not by the record, since it may have been edited since.
        let marks = policy.tool(&call.tool).map_or(Marks::TAINTED, |(_, tool)| Marks {
            tainted: !tool.trusted,
            private: tool.is_private(&call.args),
        });
        self.mark(event, if call.deliver.is_some() { Marks::default() } else { marks });
    }

    fn judge(&mut self, event: &'a Event, call: &'a record::Call, actor: &SimulatedAgent) {
        let grant = actor.agent.grant();
        let context = Context {
            policy: self.policy,
            grant,
            disk: &LocalDisk,
            schema: Ok(self.observed.schemas.get(&call.tool)),
            handles: &Default::default(),
            key_files: &[],
        };
        let mut decide = |approves| {
            self.state.approves = approves;
            let again = Call { tool: call.tool.clone(), args: call.args.clone() };
            let Ok(verdict) =
                calls::decide(again.examine(&context), &actor.agent, actor.marks, &mut self.state);
            if let Verdict::Allow(permit) = &verdict {
                for (budget, amount) in permit.charges() {
                    *self.state.spent.entry(budget.name.clone()).or_default() += amount;
                }
            }
            verdict
        };
        let what = match decide(false) {
            Verdict::Allow(_) => return,
            Verdict::Deny(refusal) => Stopped::Call(call, refusal),
            Verdict::Ask(question) => {
                // The run went on, as it would have after a yes.
                decide(true);
                // Then a result vouched for it, and the record doesn't keep results.
                if self.observed.passed.contains(&event.id) {
                    return;
                }
                let lacking = grant.layers().iter().filter(|carried| {
                    let layer = &carried.layer;
                    let lacks = layer.rules_for(&call.tool).next().is_none();
                    lacks && layer.source() == Source::Reach && !layer.role().is_empty()
                });
                let beyond = lacking.map(|it| (it.layer.role().into(), it.strength())).collect();
                Stopped::Asks { call, question: question.into(), beyond }
            }
        };
        self.stop(event, Some(actor), what);
    }
}

impl Stopped<'_> {
    pub fn code(&self) -> Code {
        match self {
            Self::Asks { .. } => Code::NeedsApproval,
            Self::Call(_, refusal) | Self::Message { refusal, .. } | Self::Spawn(_, refusal) => {
                refusal.code
            }
        }
    }
}

#[derive(Default)]
struct RunState {
    turns: Vec<String>,
    trusted: bool,
    facts: BTreeSet<Fact>,
    spent: BTreeMap<String, f64>,
    approves: bool,
}

impl Ledger for RunState {
    type Error = Infallible;

    fn spent(&mut self, budget: &str) -> Result<f64, Infallible> {
        Ok(self.spent.get(budget).copied().unwrap_or_default())
    }

    /// Each run is played alone, as if it were its user's only one.
    fn spent_by_user(&mut self, budget: &str) -> Result<f64, Infallible> {
        self.spent(budget)
    }

    fn requests(&mut self) -> Result<Vec<String>, Infallible> {
        Ok(if self.trusted { self.turns.clone() } else { Vec::new() })
    }

    fn vouched(&mut self, _: &str, _: &str, _: &str) -> Result<Option<String>, Infallible> {
        Ok(None)
    }

    fn knows(&mut self, fact: &Fact) -> Result<Option<String>, Infallible> {
        Ok(self.facts.contains(fact).then(String::new))
    }

    /// What a file's writers pass on has records of its own.
    fn writers(&mut self, _: &str) -> Result<Writers, Infallible> {
        Ok(Writers::default())
    }

    fn joined_midway(&mut self) -> Result<bool, Infallible> {
        Ok(false)
    }

    fn spend_approval(&mut self, _: &Call) -> Result<Option<String>, Infallible> {
        Ok(self.approves.then(String::new))
    }
}
