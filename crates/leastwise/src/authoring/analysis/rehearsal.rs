//! Agents that exist only for a question. They are signed, verified and judged by the code that
//! enforces, under a key that is thrown away.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;

use leastwise_core::authority::agent::{Agent, BuildContext};
use leastwise_core::authority::layer::Layer;
use leastwise_core::authority::sharing::name_in;
use leastwise_core::authority::spawn::{Origin, Spawn};
use leastwise_core::authority::token::{self, Root};
use leastwise_core::calls::{Call, Ledger};
use leastwise_core::messages::influence::Influence;
use leastwise_core::policy::{Params, Policy};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::route::Via;
use leastwise_core::signing::jws::{Key, Signatory};
use leastwise_core::trust::Marks;
use leastwise_core::trust::inheritance;
use leastwise_core::trust::writers::Writers;
use leastwise_engine::base::disk::LocalDisk;
use leastwise_engine::ids;
use serde_json::Value;

pub struct Rehearsal<'a> {
    policy: &'a Policy,
    root: Key,
    count: u32,
    /// The layers that its links name.
    named: Vec<Arc<Layer>>,
}

#[derive(Clone)]
pub struct SimulatedAgent {
    pub agent: Agent,
    pub marks: Marks,
    chain: Vec<String>,
}

impl<'a> Rehearsal<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        Self { policy, root: Key::from_seed(&rand::random()), count: 0, named: Vec::new() }
    }

    pub fn open(&mut self, role: &str, params: &Params) -> Result<SimulatedAgent, Refusal> {
        self.make(Origin::Host { run: "run", params }, role, Vec::new(), Marks::default())
    }

    pub fn spawn(
        &mut self,
        parent: &SimulatedAgent,
        role: &str,
        narrow: Option<&Value>,
    ) -> Result<SimulatedAgent, Refusal> {
        self.make(
            Origin::Parent { parent: &parent.agent, narrow },
            role,
            parent.chain.clone(),
            parent.marks,
        )
    }

    pub fn call_service(
        &mut self,
        caller: &SimulatedAgent,
        role: &str,
    ) -> Result<SimulatedAgent, Refusal> {
        self.make(Origin::Caller(&caller.agent), role, caller.chain.clone(), caller.marks)
    }

    /// A fresh agent of this role, made beneath `first` by the fewest spawns and service requests.
    pub fn find(&mut self, first: &SimulatedAgent, role: &str) -> Result<SimulatedAgent, Refusal> {
        self.policy.role(role)?;
        let policy = self.policy;
        let is_service = |to: &&String| policy.role(to).is_ok_and(|role| role.service.is_some());
        let start = first.agent.role.as_str();
        let (mut parents, mut waiting) = (BTreeMap::from([(start, None)]), VecDeque::from([start]));
        while let Some(parent) = waiting.pop_front() {
            let above = policy.role(parent)?;
            for child in above.spawns.keys().chain(above.requests.keys().filter(is_service)) {
                parents.entry(child).or_insert_with(|| (waiting.push_back(child), Some(parent)).1);
            }
        }
        if !parents.contains_key(role) {
            return Err(Refusal::new(
                Code::NoEdge,
                format!(
                    "nothing in a run of {start} can spawn {role}; add {role} to a role's `spawns`"
                ),
            ));
        }
        let way: Vec<&str> =
            std::iter::successors(Some(role), |child| *parents.get(child)?).collect();
        way.into_iter().rev().skip(1).try_fold(first.clone(), |parent, child| {
            match policy.role(&parent.agent.role)?.spawns.contains_key(child) {
                true => self.spawn(&parent, child, None),
                false => self.call_service(&parent, child),
            }
        })
    }

    /// The receiver, once it has taken in the sender's text. The caller checks that it may.
    pub fn influence(
        &self,
        from: &SimulatedAgent,
        to: &SimulatedAgent,
        by: Via,
    ) -> Result<SimulatedAgent, Refusal> {
        let Influence { marks, layers } =
            Influence::of_message(&from.agent, from.marks, by, &to.agent)?;
        let agent =
            self.with_build_context(|build_context| to.agent.with_layers(&layers, build_context))?;
        let marks = to.marks | marks;
        Ok(SimulatedAgent { agent, marks, chain: to.chain.clone() })
    }

    fn make(
        &mut self,
        origin: Origin,
        role: &str,
        mut chain: Vec<String>,
        inherited: Marks,
    ) -> Result<SimulatedAgent, Refusal> {
        self.count += 1;
        let id = format!("#{}", self.count);
        let signer = match origin {
            Origin::Host { .. } | Origin::Conversation { .. } => self.root.clone(),
            Origin::Parent { parent, .. } | Origin::Caller(parent) => self.root.derive(&parent.id),
        };
        let spawn = Spawn {
            origin,
            role,
            task: None,
            ttl: None,
            observing: false,
            id: &id,
            key: self.root.derive(&id).public(),
            own_key: false,
            credential_digest: "",
        };
        let issued = spawn.issue(self.policy, &LocalDisk, &Signatory::Held(signer), ids::now())?;
        chain.push(issued.link);
        self.named.extend(issued.named);
        let token = token::verify(
            chain.clone(),
            &[Root { key: self.root.public(), exp: None, revoked: false }],
        )?;
        let agent = self.with_build_context(|build_context| Agent::new(&token, build_context))?;
        let (settings, command) = self.policy.sandbox(role, &agent.params, &LocalDisk)?;
        let own = inheritance::own_marks(self.policy, &agent, command.and(Some(&settings)))?;
        let marks = inheritance::child_marks(own, inherited);
        Ok(SimulatedAgent { agent, marks, chain })
    }

    fn with_build_context<T>(&self, work: impl FnOnce(&BuildContext) -> T) -> T {
        work(&BuildContext {
            policy: self.policy,
            disk: &LocalDisk,
            layer: &|json| match self.named.iter().find(|it| name_in(json) == Some(it.digest())) {
                Some(layer) => Ok(layer.clone()),
                None => Layer::parse(json).map(Arc::new),
            },
        })
    }
}

/// A run in which nothing has happened but the user's request, if that is trusted.
pub struct FreshRun(pub Option<String>);

impl Ledger for FreshRun {
    type Error = Infallible;

    fn spent(&mut self, _: &str) -> Result<f64, Infallible> {
        Ok(0.0)
    }

    fn requests(&mut self) -> Result<Vec<String>, Infallible> {
        Ok(Vec::from_iter(self.0.clone()))
    }

    fn vouched(&mut self, _: &str, _: &str, _: &str) -> Result<Option<String>, Infallible> {
        Ok(None)
    }

    fn writers(&mut self, _: &str) -> Result<Writers, Infallible> {
        Ok(Writers::default())
    }

    fn joined_midway(&mut self) -> Result<bool, Infallible> {
        Ok(false)
    }

    fn spend_approval(&mut self, _: &Call) -> Result<Option<String>, Infallible> {
        Ok(None)
    }
}
