//! A coding client's conversations. Each is a run, and each of its subagents a spawn.

use std::sync::Arc;

use leastwise_core::json::digest_value;
use leastwise_core::record::External;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::quote;
use leastwise_store::{Mode, Scope, ids};
use serde_json::{Value, json};

use crate::Engine;
use crate::agents::Principal;
use crate::base::state::State;
use crate::team::{Custody, NewAgent, NewRun};

/// Between a hook and the gateway's call may lie a dialog that a person leaves open.
const TICKET_MILLISECONDS: i64 = 3_600_000;

/// How a hook and the gateway both know one call.
pub enum Ticket<'a> {
    /// By the client's own id for it.
    Id(&'a str),
    /// By the tool's name at the gateway, and the arguments.
    Call(&'a str, &'a Value),
}

impl Ticket<'_> {
    fn digest(&self, client: &str) -> String {
        digest_value(match self {
            Self::Id(id) => json!([client, id]),
            Self::Call(tool, args) => json!([client, tool, args]),
        })
    }
}

impl NewRun {
    /// A client's run. Files and instructions reach its model with no hook, so it starts tainted.
    pub(crate) fn of_client(role: &str) -> Self {
        Self { exposed: true, ..Self::role(role) }
    }
}

impl State {
    /// The time of the newest record of this client's conversations, which are named after it.
    pub async fn last_event_of(&self, client: &str) -> Result<Option<String>, Refusal> {
        let start = format!("{client} ");
        let last = self.store.read(move |tx| tx.last_record_by_name(&start)).await?;
        Ok(last.map(|record| record.time))
    }
}

impl Engine {
    /// The agent of this name, alive or not.
    pub async fn named(&self, name: &str) -> Result<Option<Arc<Principal>>, Refusal> {
        let name = name.to_owned();
        match self.state.store.read(move |tx| tx.agent_by_name(&name)).await? {
            Some(row) => self.agents.principal(&row.id).await.map(Some),
            None => Ok(None),
        }
    }

    /// Opens a conversation's run. With a `name` it can be found again, with its marks.
    pub async fn open_conversation(
        &self,
        role: &str,
        name: Option<&str>,
    ) -> Result<Arc<Principal>, Refusal> {
        let opened = self.spawner.begin_run(&NewRun::of_client(role), name, Custody::Host).await;
        self.or_named(opened.map(|spawned| spawned.principal), name).await
    }

    /// The role that a subagent of this type would get.
    pub fn subagent_role(&self, parent: &Principal, kind: &str) -> Result<String, Refusal> {
        let (policy, role) = (self.policy(), &parent.agent().role);
        policy.role(role)?.subagent(kind).cloned().ok_or_else(|| {
            let reason = format!(
                "{role} may not start a subagent of the type {}, since the policy gives that type \
                 no role",
                quote(kind)
            );
            Refusal::new(Code::Escalation, reason)
                .with_hint("your role may not start a subagent of this type")
                .with_fix(format!("to permit it: add the type, or \"*\", to `subagents` of {role}"))
        })
    }

    /// Spawns a subagent, which `name` finds again. A refusal is recorded.
    pub async fn spawn_subagent(
        &self,
        parent: &Arc<Principal>,
        kind: &str,
        name: &str,
    ) -> Result<Arc<Principal>, Refusal> {
        let new = self.subagent_role(parent, kind).map(|role| {
            let mut new = NewAgent::role(role);
            new.name = Some(name.into());
            new
        });
        let spawned = self.spawner.spawn(parent, new, Custody::Host).await;
        self.or_named(spawned.map(|spawned| spawned.principal), Some(name)).await
    }

    /// Another process may have taken the name in between.
    async fn or_named(
        &self,
        made: Result<Arc<Principal>, Refusal>,
        name: Option<&str>,
    ) -> Result<Arc<Principal>, Refusal> {
        match (made, name) {
            (Err(refusal), Some(name)) if refusal.code == Code::Conflict => {
                self.named(name).await?.ok_or(refusal)
            }
            (made, _) => made,
        }
    }

    /// One agent's text is on its way to another: a report, taken before the text arrives.
    pub async fn inform(
        &self,
        reader: &Arc<Principal>,
        writer: &Principal,
        text: Value,
    ) -> Result<(), Refusal> {
        let (role, from) = (writer.agent().role.clone(), vec![writer.id.clone()]);
        self.content.take_external(reader, &role, text, from).await.map(drop)
    }

    /// A fork holds the text of the conversation of this name, so it is as private as that is.
    pub async fn inherit_marks(&self, fork: &Arc<Principal>, name: &str) -> Result<(), Refusal> {
        let (name, content_sha256) = (name.to_owned(), digest_value(name.into()));
        let row = self.state.store.read(move |tx| tx.agent_by_name(&name)).await?;
        let Some(row) = row.filter(|row| row.marks.private) else { return Ok(()) };
        let (source, flags) = ("an earlier conversation".into(), Default::default());
        let taken = External { source, content_sha256, flags, result_marks: row.marks };
        self.content.expose(fork, taken.into()).await
    }

    /// Keeps what a command printed for a while, to tell a person where a value came from.
    pub fn note_output(&self, reader: &Principal, tool: &str, call: &str, output: &Value) {
        self.content.note_seen(reader, tool, call, output);
    }

    /// Says who is about to make a call through the gateway.
    pub async fn leave_tickets(
        &self,
        client: &str,
        caller: &Principal,
        tickets: &[Ticket<'_>],
    ) -> Result<(), Refusal> {
        let digests = Vec::from_iter(tickets.iter().map(|ticket| ticket.digest(client)));
        let (agent, now) = (caller.id.clone(), ids::now());
        let leave = move |tx: &mut leastwise_store::Tx| {
            digests
                .iter()
                .try_for_each(|it| tx.leave_ticket(it, &agent, now, now + TICKET_MILLISECONDS))
        };
        self.state.store.write(Scope::run(&caller.run), Mode::Write, leave).await
    }

    /// The agent that a hook saw make a call, by the first of these tickets that was left. With
    /// none, the call could be any subagent's, and is refused.
    pub async fn ticket_holder(
        &self,
        client: &str,
        tickets: &[Ticket<'_>],
    ) -> Result<Arc<Principal>, Refusal> {
        let digests = Vec::from_iter(tickets.iter().map(|ticket| ticket.digest(client)));
        let find = move |tx: &mut leastwise_store::Tx| {
            digests.iter().find_map(|it| tx.ticket_holder(it, ids::now()).transpose()).transpose()
        };
        let unseen = || {
            Refusal::new(
                Code::Unauthenticated,
                "no hook of the client announced this call, so Leastwise can't tell which agent \
                 made it",
            )
            .with_hint("the client's hooks did not fire; ask the user to run `leastwise doctor`")
        };
        self.agents.principal(&self.state.store.read(find).await?.ok_or_else(unseen)?).await
    }
}
