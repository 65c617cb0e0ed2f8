//! A team of agents with no runtime around it: the core, a made-up disk and a ledger in memory.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use leastwise_core::authority::agent::{Agent, BuildContext};
use leastwise_core::authority::grant::Carried;
use leastwise_core::authority::layer::Layer;
use leastwise_core::authority::spawn::{Origin, Spawn};
use leastwise_core::authority::token::{self, Root};
use leastwise_core::calls::{Call, Context, Examined, Ledger, Verdict, decide};
use leastwise_core::messages::envelope::{Admitted, Standing, Unopened};
use leastwise_core::policy::{Params, Policy};
use leastwise_core::refusal::Refusal;
use leastwise_core::route::Via;
use leastwise_core::signing::jws::{Key, Signatory};
use leastwise_core::trust::Marks;
use leastwise_core::trust::answers::{Covered, Offer};
use leastwise_core::trust::handle::Held;
use leastwise_core::trust::sources::{self, Fact};
use leastwise_core::trust::writers::Writers;
use leastwise_core::{Disk, FileKind, FolderEntry, Time};
use serde_json::Value;

const FILE: &str = "/etc/team/policy.toml";
pub const NOW: Time = 1_800_000_000_000;

/// Each folder `link` leads to `real`, and nothing `missing` exists.
#[derive(Default)]
pub struct MadeUpDisk {
    policy: String,
    /// Each a path and its text. One that starts with `#!` is executable.
    pub files: Vec<(&'static str, String)>,
    /// Each a path and where it leads.
    pub links: Vec<(&'static str, &'static str)>,
}

impl Disk for MadeUpDisk {
    fn read(&self, path: &str) -> Result<String, String> {
        (path == FILE).then(|| self.policy.clone()).ok_or("no such file".into())
    }

    fn resolve(&self, path: &str) -> Result<String, String> {
        let link = self.links.iter().find(|(link, _)| *link == path);
        Ok(link.map_or(path, |(_, target)| target).replace("/link/", "/real/"))
    }

    fn exists(&self, path: &str) -> bool {
        !path.contains("missing")
    }

    fn kind(&self, path: &str) -> Option<FileKind> {
        let is_beneath = |(file, _): &(&str, _)| file.starts_with(&format!("{path}/"));
        match self.head(path, 2) {
            Some(text) if text.starts_with("#!") => Some(FileKind::Executable),
            Some(_) => Some(FileKind::Plain),
            None => self.files.iter().any(is_beneath).then_some(FileKind::Folder),
        }
    }

    fn head(&self, path: &str, _: usize) -> Option<String> {
        self.files.iter().find(|(file, _)| *file == path).map(|(_, text)| text.clone())
    }

    fn entries(&self, folder: &str) -> Vec<FolderEntry> {
        let paths = self.links.iter().filter_map(|(link, _)| link.rsplit_once('/'));
        let here = paths.filter(|(parent, _)| *parent == folder);
        here.map(|(_, name)| FolderEntry { name: name.into(), is_link: true }).collect()
    }
}

pub struct Team {
    pub policy: Policy,
    pub agents: Vec<Agent>,
    /// Whether the next run is observed.
    pub observing: bool,
    pub chains: Vec<Vec<String>>,
    pub disk: MadeUpDisk,
    /// Of the next run.
    pub params: Params,
    pub root: Key,
    pub ledger: Memory,
    /// Those of whoever calls.
    pub marks: Marks,
    pub handles: Held,
    /// What the upstream says of whichever tool is called.
    pub schema: Option<Value>,
}

#[derive(Default)]
pub struct Memory {
    pub spent: HashMap<String, f64>,
    /// Each a user's budget, how long the charge still counts, and its amount.
    pub charged: Vec<(String, Duration, f64)>,
    pub requests: Vec<String>,
    /// Each a kind and a value.
    pub vouched: Vec<(&'static str, &'static str)>,
    /// Whose result vouched for those. With none, everyone's did.
    pub vouched_to: Option<&'static str>,
    /// For the next call that asks.
    pub approval: Option<String>,
    pub written: Vec<(String, Writers)>,
    pub midway: bool,
    pub facts: BTreeSet<Fact>,
    /// Each a maker's id, and a kind and a value.
    pub made: Vec<(String, (String, String))>,
    /// Each a reader's id, a sender's role, and a kind and a value that the sender's result held.
    pub told: Vec<[&'static str; 4]>,
    /// Each is a standing answer, unless it is `run_only`.
    pub answers: Vec<Offer>,
}

impl Team {
    pub fn new(policy: String) -> Result<Self, String> {
        let disk = MadeUpDisk { policy, ..MadeUpDisk::default() };
        let policy = Policy::load("policy", FILE, &disk).map_err(|problem| problem.to_string())?;
        Ok(Self {
            policy,
            agents: Vec::new(),
            observing: false,
            chains: Vec::new(),
            disk,
            params: Params::new(),
            root: Key::from_seed(&[7; 32]),
            ledger: Memory::default(),
            marks: Marks::default(),
            handles: Held::new(),
            schema: None,
        })
    }

    /// Makes an agent, and returns its place in `agents`.
    pub fn spawn(
        &mut self,
        parent: Option<usize>,
        role: &str,
        narrow: Option<&Value>,
    ) -> Result<usize, Refusal> {
        let (id, params) = (format!("ag_{}", self.agents.len()), self.params.clone());
        let (origin, signer, mut chain) = match parent
            .map(|index| (&self.agents[index], &self.chains[index]))
        {
            Some((parent, chain)) => {
                (Origin::Parent { parent, narrow }, self.root.derive(&parent.id), chain.clone())
            }
            None => (Origin::Host { run: "run", params: &params }, self.root.clone(), Vec::new()),
        };
        let spawn = Spawn {
            origin,
            role,
            task: None,
            ttl: None,
            id: &id,
            key: self.root.derive(&id).public(),
            own_key: false,
            credential_digest: "",
            observing: self.observing,
        };
        chain.push(spawn.issue(&self.policy, &self.disk, &Signatory::Held(signer), NOW)?.link);
        self.agents.push(self.holder(chain.clone())?);
        self.chains.push(chain);
        Ok(self.agents.len() - 1)
    }

    /// What opening a request or a note does to its receiver.
    pub fn direct(&mut self, from: usize, to: usize, by: Via) -> Result<(), Refusal> {
        self.take_on(to, self.agents[from].reach(by))
    }

    pub fn take_on(&mut self, to: usize, layers: Vec<Carried>) -> Result<(), Refusal> {
        let new = self.agents[to].new_among(layers)?;
        let layers: Vec<String> =
            new.iter().map(|added| serde_json::to_string(added).unwrap()).collect();
        self.agents[to] = self.with_build_context(|build_context| {
            self.agents[to].with_layers(&layers, build_context)
        })?;
        Ok(())
    }

    pub fn call(&mut self, agent: usize, tool: &str, args: Value) -> Verdict {
        let examined = self.examine(agent, tool, args);
        let Ok(verdict) = decide(examined, &self.agents[agent], self.marks, &mut self.ledger);
        if let Verdict::Allow(permit) = &verdict {
            for (budget, amount) in permit.charges() {
                let name = budget.name.clone();
                match budget.per_user.map(Duration::from_millis) {
                    None => *self.ledger.spent.entry(name).or_default() += amount,
                    Some(window) => self.ledger.charged.push((name, window, *amount)),
                }
            }
            let written = permit.written(&self.agents[agent], "call_1").into_iter();
            self.ledger.written.extend(written.map(|(place, writers)| (place.into(), writers)));
        }
        verdict
    }

    /// Takes in the result of a call that succeeded.
    pub fn result(&mut self, agent: usize, name: &str, args: &Value, result: &Value) {
        let (_, tool) = self.policy.tool(name).unwrap();
        let made = sources::made(&self.policy, name, tool, args);
        self.ledger.made.extend(made.map(|it| (self.agents[agent].id.clone(), it)));
        let links = sources::links_read(&self.policy, (tool, args), result, &Writers::default());
        self.ledger.facts.extend(links);
    }

    pub fn examine(&self, agent: usize, tool: &str, args: Value) -> Examined {
        Call { tool: tool.into(), args }.examine_for(&self.agents[agent], &self.context(agent))
    }

    pub fn context(&self, agent: usize) -> Context<'_> {
        Context {
            policy: &self.policy,
            grant: self.agents[agent].grant(),
            disk: &self.disk,
            schema: Ok(self.schema.as_ref()),
            handles: &self.handles,
            key_files: &[],
        }
    }

    pub fn key(&self, agent: usize) -> Key {
        self.root.derive(&self.agents[agent].id)
    }

    pub fn roots(&self) -> [Root; 1] {
        [Root { key: self.root.public(), exp: None, revoked: false }]
    }

    /// The agent that a chain describes.
    pub fn holder(&self, chain: Vec<String>) -> Result<Agent, Refusal> {
        let token = token::verify(chain, &self.roots())?;
        self.with_build_context(|build_context| Agent::new(&token, build_context))
    }

    pub fn open(&self, receiver: usize, envelope: &str, now: Time) -> Result<Admitted, Refusal> {
        let unopened = Unopened::parse(envelope)?;
        let signer = self.agents.iter().find(|agent| agent.key.id() == unopened.key_id());
        let signed = unopened.verify(signer)?;
        signed.admit(&self.policy, (signer.unwrap(), Standing::Active), &self.agents[receiver], now)
    }

    fn with_build_context<T>(&self, work: impl FnOnce(&BuildContext) -> T) -> T {
        work(&BuildContext {
            policy: &self.policy,
            disk: &self.disk,
            layer: &|json| Layer::parse(json).map(Arc::new),
        })
    }
}

impl Ledger for Memory {
    type Error = Infallible;

    fn spent(&mut self, budget: &str) -> Result<f64, Infallible> {
        Ok(self.spent.get(budget).copied().unwrap_or_default())
    }

    fn spent_by_user(&mut self, budget: &str) -> Result<f64, Infallible> {
        Ok(self.charges_of_user(budget)?.iter().map(|(_, amount)| amount).sum())
    }

    fn charges_of_user(&mut self, budget: &str) -> Result<Vec<(Duration, f64)>, Infallible> {
        let charges = self.charged.iter().filter(|(name, ..)| name == budget);
        Ok(charges.map(|(_, left, amount)| (*left, *amount)).collect())
    }

    fn requests(&mut self) -> Result<Vec<String>, Infallible> {
        Ok(self.requests.clone())
    }

    fn vouched(
        &mut self,
        agent: &str,
        kind: &str,
        value: &str,
    ) -> Result<Option<String>, Infallible> {
        let is_theirs = self.vouched_to.is_none_or(|id| id == agent);
        let is_made = self.made.contains(&(agent.into(), (kind.into(), value.into())));
        Ok((is_made || is_theirs && self.vouched.contains(&(kind, value))).then(|| "call_1".into()))
    }

    fn vouched_by_sender(
        &mut self,
        agent: &str,
        role: &str,
        kind: &str,
        value: &str,
    ) -> Result<Option<String>, Infallible> {
        Ok(self.told.contains(&[agent, role, kind, value]).then(|| "call_2".into()))
    }

    fn knows(&mut self, fact: &Fact) -> Result<Option<String>, Infallible> {
        Ok(self.facts.contains(fact).then(|| "call_3".into()))
    }

    fn remembered(
        &mut self,
        covered: &Covered,
        private: bool,
        run_only: bool,
    ) -> Result<Option<String>, Infallible> {
        let fits = |it: &Offer| {
            it.covers.contains(covered) && (it.private || !private) && (it.run_only || !run_only)
        };
        Ok(self.answers.iter().position(fits).map(|at| format!("apr_{at}")))
    }

    fn writers(&mut self, place: &str) -> Result<Writers, Infallible> {
        let mut all = Writers::default();
        let is_near = |other: &str| place.starts_with(other) || other.starts_with(place);
        self.written.iter().filter(|(other, _)| is_near(other)).for_each(|(_, some)| all.add(some));
        Ok(all)
    }

    fn joined_midway(&mut self) -> Result<bool, Infallible> {
        Ok(self.midway)
    }

    fn spend_approval(&mut self, _: &Call) -> Result<Option<String>, Infallible> {
        Ok(self.approval.take())
    }
}
