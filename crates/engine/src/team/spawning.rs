//! Opening runs and spawning agents.

use std::sync::Arc;
use std::time::Duration;

use leastwise_core::authority::agent::Agent;
use leastwise_core::authority::isolation::Custody;
use leastwise_core::authority::layer::Layer;
use leastwise_core::authority::spawn::{Issued, Origin, Spawn};
use leastwise_core::authority::token::{self, Root};
use leastwise_core::json::{digest, reparse};
use leastwise_core::messages::envelope::{Body, Message, MessageKind};
use leastwise_core::policy::Outline;
use leastwise_core::record::{self, AgentMode, Event, Verdict};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::signing::jws::{Key, PublicKey};
use leastwise_core::text::{quote, shorten};
use leastwise_core::trust::inheritance;
use leastwise_store as store;
use leastwise_store::{AgentRow, Letter, Mode, Scope, Status, Tx, ids};
use serde_json::json;

use super::Spawner;
use super::draft;
use super::draft::Draft;
use super::requests::{NewAgent, NewMessage, NewRun, read_duration};
use super::sending::Posting;
use super::turns::{check_turn, record_turn};
use crate::agents::{Attempt, Principal, Use};
use crate::base::disk::LocalDisk;
use crate::base::keys::KeySet;
use crate::base::user::check_user;

/// A new agent, with the only copy of its credential.
pub struct Spawned {
    pub principal: Arc<Principal>,
    /// An isolated agent has none: its socket is its identity.
    pub credential: Option<String>,
    /// The request that came with its spawn.
    pub request: Option<Letter>,
}

/// An agent that is signed for, and not yet in the store.
struct IssuedAgent {
    row: AgentRow,
    agent: Agent,
    link: String,
    /// The layers that its link names.
    named: Vec<Arc<Layer>>,
    outline: Outline,
    credential: Option<String>,
    event: Event<record::Spawn>,
}

impl IssuedAgent {
    fn commit(mut self, tx: &mut Tx, name: Option<&str>) -> store::Result<()> {
        tx.insert_agent(&self.row, name, &self.agent, &self.link)?;
        self.named.iter().try_for_each(|it| tx.keep_layer(it.digest(), it.json().get()))?;
        tx.keep_outline(&self.agent, &self.outline)?;
        self.event.details.marks = self.row.marks;
        tx.append(self.event)
    }
}

fn check_free(tx: &Tx, name: Option<&str>) -> store::Result<Result<(), Refusal>> {
    Ok(match name.map(|name| tx.agent_by_name(name)).transpose()?.flatten() {
        Some(_) => Err(Refusal::new(Code::Conflict, "an agent already has this name")),
        None => Ok(()),
    })
}

impl Spawner {
    /// Opens a run, and launches its agent if the role has a `command`.
    pub async fn open_run(&self, new: &NewRun) -> Result<Spawned, Refusal> {
        match &new.conversation {
            Some(id) => self.open_conversation(new, id).await,
            None => self.launched(self.begin_run(new, None, Custody::Caller).await?).await,
        }
    }

    async fn launched(&self, spawned: Spawned) -> Result<Spawned, Refusal> {
        if spawned.credential.is_none() {
            self.execution.launch(&spawned.principal, None).await?;
        }
        Ok(spawned)
    }

    /// With a `name`, the agent can be found again by [`Self::resume`]. Nothing is launched.
    pub async fn begin_run(
        &self,
        new: &NewRun,
        name: Option<&str>,
        custody: Custody,
    ) -> Result<Spawned, Refusal> {
        new.request.as_deref().map_or(Ok(()), check_turn)?;
        new.user.as_deref().map_or(Ok(()), check_user)?;
        let (run, params, keys) =
            (ids::fresh("run"), new.params.clone().unwrap_or_default(), self.state.keys.current()?);
        let mut first = NewAgent::role(&new.role);
        first.key.clone_from(&new.key);
        let origin = match new.conversation {
            Some(_) => Origin::Conversation { run: &run, params: &params },
            None => Origin::Host { run: &run, params: &params },
        };
        let mut issued_agent =
            self.issue_agent(origin, &first, custody, &keys, &Draft::of_host(&keys)).await?;
        let trusted = inheritance::trusts_request(self.policies.current(), &new.role)?;
        issued_agent.event.details.name = name.map(String::from);
        issued_agent.row.marks.tainted |= new.exposed;
        let details = record::Run {
            role: Some(new.role.clone()),
            params: params.into_iter().collect(),
            request: new.request.clone(),
            trusted: Some(trusted),
            policy: Some(self.policies.current().digest.clone()),
            user: new.user.clone(),
        };
        let observed = issued_agent.event.observed;
        let opening = Event { run: Some(run.clone()), observed, ..store::event(&run, details) };
        let (id, credential, name) =
            (issued_agent.row.id.clone(), issued_agent.credential.clone(), name.map(String::from));
        let given =
            new.secrets.as_ref().map(|it| it.checked(self.policies.current())).transpose()?;
        let secrets = self.state.secrets_of(&issued_agent.agent);
        let scope = Scope::run(&run).and_name(name.as_deref());
        let work = move |tx: &mut Tx| {
            if let Err(refusal) = check_free(tx, name.as_deref())? {
                return Ok(Err(refusal));
            }
            if let Some(given) = given
                && let Err(refusal) = secrets.replace(tx, given)?
            {
                return Ok(Err(refusal));
            }
            tx.insert_run(&run, issued_agent.row.expires, opening.details.user.as_deref())?;
            record_turn(tx, &secrets.redactor, opening, trusted)?;
            issued_agent.commit(tx, name.as_deref()).map(Ok)
        };
        self.state.store.write(scope, Mode::Sync, work).await??;
        let principal = self.agents.principal(&id).await?;
        principal.note_asked(&json!(new.request));
        Ok(Spawned { principal, credential, request: None })
    }

    /// Notes that a run's agent is a client's conversation, of which the runtime sees only a part.
    pub async fn join_midway(&self, principal: &Principal) -> Result<(), Refusal> {
        let run = principal.run.clone();
        self.state
            .store
            .write(Scope::run(&principal.run), Mode::Sync, move |tx| tx.note_midway(&run))
            .await
    }

    /// The agent that has this name, which must be the one that `new` describes.
    pub async fn resume(
        &self,
        new: &NewRun,
        name: &str,
    ) -> Result<Option<Arc<Principal>>, Refusal> {
        let Some(principal) = self.named(name).await? else { return Ok(None) };
        let agent = principal.agent();
        if agent.role != new.role || agent.params != new.params.clone().unwrap_or_default() {
            let reason = format!(
                "the agent {} already exists, and has another role or other parameters",
                quote(name)
            );
            return Err(Refusal::new(Code::Conflict, reason).with_fix("choose another name"));
        }
        self.agents.check_alive(&principal).await.map_err(|refusal| {
            refusal.with_fix("that agent can't be started again, so choose another name")
        })?;
        Ok(Some(principal))
    }

    /// `new` may have failed to parse, which is how a list of capabilities arrives. Each refusal
    /// is recorded.
    pub async fn spawn(
        &self,
        parent: &Arc<Principal>,
        new: Result<NewAgent, Refusal>,
        custody: Custody,
    ) -> Result<Spawned, Refusal> {
        let _slot = self.agents.slot(parent, Use::Action)?;
        let gives_key = new.as_ref().is_ok_and(|new| new.key.is_some());
        let (new, custody) = match parent.isolation().custody(custody, gives_key) {
            Ok(custody) => (new, custody),
            Err(refusal) => (Err(refusal), Custody::Host),
        };
        let spawned = match &new {
            Ok(new) => {
                self.content
                    .attempt(parent, |agent| self.spawn_from(parent, agent, new, custody))
                    .await
            }
            Err(refusal) => Err(refusal.clone()),
        };
        let denial = |refusal| {
            let (new, redactor) = (new.as_ref().ok(), &self.state.redactor);
            let narrow =
                new.and_then(|new| new.narrow.as_ref()).map(|rules| redactor.summary(rules));
            record::Spawn {
                role: new.map(|new| shorten(&redactor.text(&new.role), 200)),
                narrow: narrow.unwrap_or_default(),
                decision: Some(Verdict::Deny),
                refusal: Some(refusal),
                ..Default::default()
            }
            .into()
        };
        let mut spawned =
            self.launched(self.agents.record_refusal(parent, spawned, denial).await?).await?;
        spawned.credential.take_if(|_| custody != Custody::Caller);
        Ok(spawned)
    }

    async fn spawn_from(
        &self,
        parent: &Arc<Principal>,
        above: Arc<Agent>,
        new: &NewAgent,
        custody: Custody,
    ) -> Result<Attempt<Spawned>, Refusal> {
        let draft = Draft::of(&above, &*self.state.keys.current()?, new.signing())?;
        let first = (new.task.is_some() || new.body.is_some()).then(|| {
            reparse(new.body.clone().unwrap_or(json!({}))).map(|body| (Body::Json(body), None))
        });
        let origin = Origin::Parent { parent: &above, narrow: new.narrow.as_ref() };
        let spawned = self
            .spawn_child(
                parent,
                origin,
                new,
                first.transpose().map_err(Refusal::malformed)?,
                custody,
                &draft,
            )
            .await;
        spawned.map_err(|refusal| draft.attach(refusal))
    }

    /// Starts the fresh agent that serves one request to a service, and returns that request.
    pub(crate) async fn call_service(
        &self,
        caller: &Arc<Principal>,
        from: &Agent,
        role: &str,
        request: &NewMessage,
        draft: &Draft,
    ) -> Result<Attempt<Letter>, Refusal> {
        let key = self
            .policies
            .current()
            .role(role)?
            .service
            .as_ref()
            .and_then(|service| service.key.as_ref());
        if request.reply_to.is_some() {
            return Err(Refusal::malformed(
                "a request can't have `reply_to`; to answer a request, send a reply",
            ));
        }
        let first = (request.body()?, request.ttl.as_ref().map(read_duration).transpose()?);
        let mut new = NewAgent::role(role);
        (new.task, new.key) = (request.task.clone(), key.map(|key| json!(key)));
        let spawned = self
            .spawn_child(caller, Origin::Caller(from), &new, Some(first), Custody::Host, draft)
            .await?;
        match spawned {
            Some(spawned) => Ok(self.launched(spawned).await?.request),
            None => Ok(None),
        }
    }

    /// Makes a child, with its first request if there is a body, and perhaps a `ttl`, for one.
    async fn spawn_child(
        &self,
        parent: &Arc<Principal>,
        origin: Origin<'_>,
        new: &NewAgent,
        first: Option<(Body, Option<Duration>)>,
        custody: Custody,
        draft: &Draft,
    ) -> Result<Attempt<Spawned>, Refusal> {
        let keys = self.state.keys.current()?;
        let above = Arc::new(
            origin
                .parent()
                .cloned()
                .ok_or_else(|| Refusal::malformed("the new agent has no parent"))?,
        );
        let mut issued_agent = self.issue_agent(origin, new, custody, &keys, draft).await?;
        issued_agent.row.expires = issued_agent.row.expires.min(parent.expires);
        let asked = first.clone().map(|(body, _)| body.into_value()).unwrap_or_default();
        let mut posting = None;
        if let Some((body, ttl)) = first {
            let message = Message {
                id: draft.id("msg"),
                kind: MessageKind::Request,
                task: new.task.clone(),
                reply_to: None,
                body,
            };
            posting = Some(
                Posting::new(
                    self,
                    above.clone(),
                    Arc::new(issued_agent.agent.clone()),
                    message,
                    ttl,
                    draft,
                )
                .await?,
            );
        }
        let (id, credential, parent, sent) = (
            issued_agent.row.id.clone(),
            issued_agent.credential.clone(),
            parent.clone(),
            draft.id("msg"),
        );
        let (policy, name) = (self.policies.current().clone(), new.name.clone());
        issued_agent.event.details.name.clone_from(&name);
        let scope = Scope::run(&parent.run).and_name(name.as_deref());
        let work = move |tx: &mut Tx| {
            parent.clone().act(tx, &keys.roots, &above, |tx, row| {
                if let Err(refusal) = check_free(tx, name.as_deref())? {
                    return Ok(Err(refusal));
                }
                if above.own_key
                    && (tx.agent(&issued_agent.row.id)?.is_some() || tx.record(&sent)?.is_some())
                {
                    return Ok(Err(draft::spent()));
                }
                let live = tx.live_children(&parent.id, ids::now())?;
                if let Err(refusal) = above.check_room_for_child(&policy, live) {
                    return Ok(Err(refusal));
                }
                let sealed = match posting.map(|posting| posting.seal(row.marks)).transpose() {
                    Ok(sealed) => sealed,
                    Err(refusal) => return Ok(Err(refusal)),
                };
                (issued_agent.row.marks, issued_agent.event.cause) =
                    (inheritance::child_marks(issued_agent.row.marks, row.marks), Some(row.cause));
                issued_agent.commit(tx, name.as_deref())?;
                sealed.map(|sealed| sealed.post_first(tx)).transpose().map(Ok)
            })
        };
        let Some(request) = self.state.store.write(scope, Mode::Sync, work).await?? else {
            return Ok(None);
        };
        let principal = self.agents.principal(&id).await?;
        principal.note_asked(&asked);
        Ok(Some(Spawned { principal, credential, request }))
    }

    /// The one path that makes an agent.
    async fn issue_agent(
        &self,
        origin: Origin<'_>,
        new: &NewAgent,
        custody: Custody,
        keys: &KeySet,
        draft: &Draft,
    ) -> Result<IssuedAgent, Refusal> {
        let mut new_edge = None;
        if let Origin::Parent { parent, .. } = origin {
            let spawns = |role: &Outline| role.spawns(&new.role);
            let was_edge = self.agents.check_was_edge(parent, Code::Escalation, spawns).await;
            new_edge = parent.waive_spawn(self.policies.current().role(&new.role)?, was_edge)?;
        }
        let parent = origin.parent().map(|parent| parent.id.clone());
        let root =
            origin.parent().map_or_else(|| keys.signer.public().id(), |parent| parent.root.clone());
        let id = draft.id("ag");
        let key = keys.derive(&root, &id)?;
        let isolated =
            custody == Custody::Sandbox || self.policies.current().role(&new.role)?.has_command();
        let unusable = || {
            Refusal::malformed(
                "`key` must be a public Ed25519 JWK, and can't be given for a role that has a \
                 `command`",
            )
        };
        let own_key = new
            .key
            .as_ref()
            .map(|jwk| PublicKey::from_jwk(jwk).filter(|_| !isolated).ok_or_else(unusable))
            .transpose()?;
        // One that has its own key can fetch its credential later, by proof of that key.
        let is_held = !isolated && (custody == Custody::Host || own_key.is_some());
        let credential = if is_held { held_credential(&key) } else { draft.credential() };
        let spawn = Spawn {
            origin,
            role: &new.role,
            task: new.task.as_deref(),
            ttl: new.ttl.as_ref().map(read_duration).transpose()?,
            id: &id,
            own_key: own_key.is_some(),
            key: own_key.unwrap_or_else(|| key.public()),
            credential_digest: &digest(&credential),
            observing: self.state.observing,
        };
        let issued = spawn.issue(self.policies.current(), &LocalDisk, &draft.signer, draft.time)?;
        let agent = self.build(parent.clone(), &issued, &keys.roots).await?;
        let (policy, mut sandbox) = (self.policies.current(), None);
        if isolated {
            self.sandboxes.launcher()?;
            sandbox = Some(policy.sandbox(&agent.role, &agent.params, &LocalDisk)?.0);
        }
        let marks = inheritance::own_marks(policy, &agent, sandbox.as_ref())?;
        let narrow = new.narrow.as_ref().map(|rules| self.state.redactor.summary(rules));
        let (would, refusal) = Verdict::waived(issued.waived.or(new_edge).as_ref());
        let details = record::Spawn {
            would,
            refusal,
            role: Some(new.role.clone()),
            task: new.task.clone(),
            narrow: narrow.unwrap_or_default(),
            decision: Some(Verdict::Allow),
            expires: Some(ids::timestamp(issued.expires)),
            mode: Some(if isolated { AgentMode::Isolated } else { AgentMode::Cooperative }),
            own_key: agent.own_key.then(|| agent.key.id()),
            ..Default::default()
        };
        let run = Some(agent.run.clone());
        let event = Event {
            run: run.clone(),
            agent: parent.clone(),
            cause: run,
            observed: Some(agent.is_observed()),
            ..store::event(&id, details)
        };
        let (run, cause) = (agent.run.clone(), id.clone());
        let row = AgentRow {
            id,
            run,
            parent,
            status: Status::Active,
            expires: issued.expires,
            marks,
            layers: 0,
            cause,
        };
        Ok(IssuedAgent {
            row,
            agent,
            link: issued.link,
            named: issued.named,
            outline: self.policies.current().role(&new.role)?.outline(),
            credential: (!isolated).then_some(credential),
            event,
        })
    }

    /// A new link is verified like any other before it is stored.
    async fn build(
        &self,
        parent: Option<String>,
        issued: &Issued,
        roots: &[Root],
    ) -> Result<Agent, Refusal> {
        let above = self
            .state
            .store
            .read(move |tx| parent.map_or(Ok(Vec::new()), |parent| tx.chain(&parent)));
        let mut chain = above.await?;
        chain.push(issued.link.clone());
        self.agents.build(&token::verify(chain, roots)?, issued.named.clone()).await
    }

    /// The credential of a child that a model spawned, for the host that will run it.
    pub async fn claim(&self, id: &str) -> Result<Spawned, Refusal> {
        let principal = self.agents.principal(id).await?;
        self.agents
            .check_alive(&principal)
            .await
            .map_err(|refusal| Refusal { code: Code::Conflict, ..refusal })?;
        self.with_held_credential(principal)
    }

    pub(super) fn with_held_credential(
        &self,
        principal: Arc<Principal>,
    ) -> Result<Spawned, Refusal> {
        let credential = held_credential(&self.state.keys.current()?.key_of(&principal.agent())?);
        if digest(&credential) != principal.agent().credential_digest {
            return Err(Refusal::new(
                Code::Conflict,
                "the runtime can't give out this agent's credential: the agent is isolated in a \
                 sandbox, or its credential went to the code that spawned it",
            ));
        }
        Ok(Spawned { principal, credential: Some(credential), request: None })
    }
}

/// Derived, so that it can be handed out later without ever being stored.
fn held_credential(key: &Key) -> String {
    ids::credential(key.secret("credential"))
}
