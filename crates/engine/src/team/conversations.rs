//! Runs that outlast a request: any process finds a conversation, and its members, by name.

use std::sync::Arc;

use leastwise_core::authority::isolation::Custody;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::quote;
use leastwise_store::Tx;
use serde::Deserialize;

use super::{NewAgent, NewRun, Spawned, Spawner};
use crate::agents::Principal;

const MAX_NAME_BYTES: usize = 256;

/// A member of a run, which is spawned unless its parent has one of this name already.
#[derive(Debug, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMember {
    name: String,
    role: String,
    /// The id of an agent of the run.
    parent: String,
}

enum Named {
    Found(Arc<Principal>),
    Made(Arc<Principal>),
}

impl Spawner {
    pub(super) async fn open_conversation(
        &self,
        new: &NewRun,
        id: &str,
    ) -> Result<Spawned, Refusal> {
        check_name("conversation", id)?;
        if new.key.is_some() || self.policies.current().role(&new.role)?.has_command() {
            return Err(Refusal::malformed(
                "a conversation can't be opened with a `key`, or in a role that has a `command`",
            ));
        }
        let name = format!("conversation:{id}");
        let begin = self.begin_run(new, Some(&name), Custody::Host);
        let first = match self.find_or_make(&name, begin).await? {
            Named::Found(first) => first,
            Named::Made(first) => return self.with_held_credential(first),
        };
        self.check_resumable(&first, new, id).await?;
        if let Some(secrets) = &new.secrets {
            self.replace_secrets(&first, secrets).await?;
        }
        if let Some(request) = &new.request {
            self.add_turn(&first.run, request.clone()).await?;
        }
        self.with_held_credential(first)
    }

    /// The app's own history of the conversation is still there, so a fresh run in its place would
    /// show that history without its marks.
    async fn check_resumable(
        &self,
        first: &Arc<Principal>,
        new: &NewRun,
        id: &str,
    ) -> Result<(), Refusal> {
        self.agents.check_alive(first).await.map_err(|refusal| {
            let fix = match refusal.code {
                Code::Expired => "start another conversation, and raise its role's `ttl`",
                _ => "start another conversation",
            };
            let over = format!("the conversation {} is over: {}", quote(id), refusal.reason);
            Refusal::new(refusal.code, over).with_fix(fix)
        })?;
        let (agent, run) = (first.agent(), first.run.clone());
        let find = move |tx: &mut Tx| tx.run_expiry_and_user(&run);
        let user = self.state.store.read(find).await?.and_then(|(_, user)| user);
        let differences = [
            (new.user.is_some() && new.user != user, "another user"),
            (new.role != agent.role, "another role"),
            (new.params.as_ref().is_some_and(|it| *it != agent.params), "other parameters"),
        ];
        differences.into_iter().find(|(differs, _)| *differs).map_or(Ok(()), |(_, what)| {
            let reason = format!("the conversation {} was opened with {what}", quote(id));
            Err(Refusal::new(Code::Conflict, reason).with_fix("start another conversation"))
        })
    }

    /// One that is over is returned too, since nothing may take its place. Its credential is void.
    pub async fn member(&self, run: &str, new: &NewMember) -> Result<Spawned, Refusal> {
        check_name("name", &new.name)?;
        let parent = self.agents.principal(&new.parent).await?;
        if parent.run != run {
            let reason = format!("the run {} has no agent {}", quote(run), quote(&new.parent));
            return Err(Refusal::new(Code::NotFound, reason));
        }
        let name = format!("member:{}:{}:{}", parent.id, new.role, new.name);
        let mut child = NewAgent::role(&new.role);
        child.name = Some(name.clone());
        let spawn = self.spawn(&parent, Ok(child), Custody::Host);
        let (Named::Found(member) | Named::Made(member)) = self.find_or_make(&name, spawn).await?;
        self.with_held_credential(member)
    }

    async fn find_or_make(
        &self,
        name: &str,
        make: impl Future<Output = Result<Spawned, Refusal>>,
    ) -> Result<Named, Refusal> {
        if let Some(found) = self.named(name).await? {
            return Ok(Named::Found(found));
        }
        match make.await {
            Ok(made) => Ok(Named::Made(made.principal)),
            // Another request may have been quicker.
            Err(refusal) => self.named(name).await?.map(Named::Found).ok_or(refusal),
        }
    }

    pub(super) async fn named(&self, name: &str) -> Result<Option<Arc<Principal>>, Refusal> {
        let name = name.to_owned();
        match self.state.store.read(move |tx| tx.agent_by_name(&name)).await? {
            Some(row) => self.agents.principal(&row.id).await.map(Some),
            None => Ok(None),
        }
    }
}

fn check_name(key: &str, name: &str) -> Result<(), Refusal> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control) {
        return Ok(());
    }
    let reason =
        format!("`{key}` must have from 1 to {MAX_NAME_BYTES} bytes, and no control character");
    Err(Refusal::malformed(reason))
}
