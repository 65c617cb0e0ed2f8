//! The library's door to the runtime.

use std::path::Path;
use std::sync::Arc;

use leastwise_core::calls::Call;
use leastwise_core::record::Remember;
use leastwise_core::refusal::Refusal;
use leastwise_engine::agents::Principal;
use leastwise_engine::audit::trace;
use leastwise_engine::base::channel;
use leastwise_engine::calls::Options;
use leastwise_engine::team::{Custody, Picked, Spawned};
use leastwise_engine::{Engine, approvals};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::http;
use crate::{Decision, Error, Labelled, Letter, NewAgent, NewMessage, NewRun, Received};

/// A policy, its state and its upstreams. It runs on Tokio, and its clones share it.
#[derive(Clone)]
pub struct Runtime(Arc<Engine>);

/// The right to act as one agent. Dropping it doesn't end the agent.
#[derive(Clone)]
pub struct Agent {
    engine: Arc<Engine>,
    principal: Arc<Principal>,
    credential: String,
}

/// What a person says to a question.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Choice {
    /// No.
    Refuse,
    /// Yes, for this one call.
    Once,
    /// Yes, remembered for the rest of the run.
    ForRun,
    /// Yes, remembered for this user's later runs too.
    Always,
}

impl Runtime {
    /// Loads a policy and starts its servers. Without `state`, the policy's default folder is used.
    pub async fn start(policy: &Path, state: Option<&Path>) -> Result<Self, Error> {
        Self::of(Engine::start(policy, state, None, Some(http::serve_isolated)).await?).await
    }

    /// As [`Self::start`], with the store in PostgreSQL, which replicas can share.
    pub async fn start_on(policy: &Path, state: Option<&Path>, url: &str) -> Result<Self, Error> {
        Self::of(Engine::start(policy, state, Some(url), Some(http::serve_isolated)).await?).await
    }

    /// As [`Self::start`], but each run that it opens is observed: a host or upstream call that the
    /// policy would stop goes ahead, and its record says so. `url` is as for [`Self::start_on`].
    ///
    /// ```
    /// # use leastwise::{NewRun, Runtime, Verdict};
    /// # use serde_json::json;
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let (policy, state) = (folder.path().join("leastwise.toml"), folder.path().join("state"));
    /// std::fs::write(&policy, r#"
    ///     version = 1
    ///     servers.app.tools.mail = { effect = "write", targets = { to = "address" } }
    ///     roles.lead = { entry = "trusted" }
    /// "#)?;
    /// let runtime = Runtime::start_observing(&policy, Some(&state), None).await?;
    /// let lead = runtime.run(NewRun::role("lead")).await?;
    /// let call = lead.call("app.mail", json!({ "to": "bob@example.com" })).await;
    /// assert!(lead.is_observed() && call.decision == Verdict::Allow);
    /// assert_eq!(runtime.trace(&call.id).await?["causes"][0]["would"], "deny");
    /// # runtime.stop().await;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn start_observing(
        policy: &Path,
        state: Option<&Path>,
        url: Option<&str>,
    ) -> Result<Self, Error> {
        Self::of(Engine::start_as(true, policy, state, url, Some(http::serve_isolated)).await?)
            .await
    }

    pub(crate) async fn of(engine: Arc<Engine>) -> Result<Self, Error> {
        let upstreams = engine.policy().servers.iter().filter(|(_, server)| !server.is_host());
        let names = upstreams.map(|(name, _)| name.as_str()).collect();
        engine.check_upstreams(names, leastwise_engine::upstream::LIST_WAIT).await?;
        Ok(Self(engine))
    }

    /// Opens a run, and returns its first agent.
    pub async fn run(&self, new: NewRun) -> Result<Agent, Error> {
        Ok(Agent::new(&self.0, self.0.spawner.open_run(&new).await?))
    }

    /// Adds the user's next message to a run.
    pub async fn turn(&self, run: &str, request: &str) -> Result<(), Error> {
        Ok(self.0.spawner.add_turn(run, request.into()).await.map(drop)?)
    }

    /// Says that the user picked `value`, a target of this `kind`, in the host's own interface.
    /// It counts as the user's word for the rest of the run.
    pub async fn vouch(&self, run: &str, kind: &str, value: impl Into<Value>) -> Result<(), Error> {
        let picked = Picked { kind: kind.into(), value: value.into() };
        Ok(self.0.spawner.vouch(run, vec![picked]).await.map(drop)?)
    }

    /// Gives a person's answer to the `approval` of a [`Decision`]. The same call then passes once.
    pub async fn approve(&self, approval: &str, approve: bool) -> Result<(), Error> {
        Ok(approvals::answer(&self.0.state, approval, approve, channel::LIBRARY).await?)
    }

    /// Gives several questions one answer, all of them or none, and may have a yes remembered.
    /// It returns the other questions that no longer wait, since what was remembered covers them.
    ///
    /// ```
    /// # use leastwise::{Choice, NewRun, Runtime, Verdict};
    /// # use serde_json::json;
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let (policy, state) = (folder.path().join("leastwise.toml"), folder.path().join("state"));
    /// std::fs::write(&policy, r#"
    ///     version = 1
    ///     servers.app.tools.mail = { effect = "write", targets = { to = "address" } }
    ///     roles.lead = { entry = "untrusted", allow = ["app.mail"] }
    /// "#)?;
    /// let runtime = Runtime::start(&policy, Some(&state)).await?;
    /// let new = || NewRun::role("lead").request("Mail Bob.").user("ada");
    /// let to_bob = || json!({ "to": "bob@example.com" });
    ///
    /// let first = runtime.run(new()).await?;
    /// let id = first.call("app.mail", to_bob()).await.approval.ok_or("it should ask")?;
    /// runtime.answer(&[&id], Choice::Always).await?;
    /// let later = runtime.run(new()).await?;
    /// assert_eq!(later.call("app.mail", to_bob()).await.decision, Verdict::Allow);
    ///
    /// assert_eq!(runtime.answers().await?[0]["user"], "ada");
    /// assert_eq!(runtime.answers_of("ada").await?.len(), 1);
    /// assert!(runtime.answers_of("bo").await?.is_empty());
    /// runtime.forget(&id).await?;
    /// assert_eq!(later.call("app.mail", to_bob()).await.decision, Verdict::Ask);
    ///
    /// let third = runtime.run(new()).await?;
    /// runtime.vouch(third.run(), "address", "bob@example.com").await?;
    /// assert_eq!(third.call("app.mail", to_bob()).await.decision, Verdict::Allow);
    /// # runtime.stop().await;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn answer(&self, approvals: &[&str], choice: Choice) -> Result<Vec<String>, Error> {
        let ids = approvals.iter().map(|&id| id.into()).collect();
        let choice = match choice {
            Choice::Refuse => approvals::Choice::Refuse,
            Choice::Once => approvals::Choice::Approve(None),
            Choice::ForRun => approvals::Choice::Approve(Some(Remember::Run)),
            Choice::Always => approvals::Choice::Approve(Some(Remember::Always)),
        };
        Ok(approvals::answer_together(&self.0.state, ids, choice, channel::LIBRARY).await?)
    }

    /// The answers that are remembered, oldest first, as the HTTP API gives them.
    pub async fn answers(&self) -> Result<Vec<Value>, Error> {
        Ok(approvals::remembered(&self.0.state).await?.iter().map(|it| json!(it)).collect())
    }

    /// The same, of one user's runs.
    pub async fn answers_of(&self, user: &str) -> Result<Vec<Value>, Error> {
        let users = approvals::Users::All.narrowed(Some(user.into()))?;
        let answers = approvals::remembered_of(&self.0.state, users).await?;
        Ok(answers.iter().map(|it| json!(it)).collect())
    }

    /// Forgets a remembered answer, so that what it covered asks again.
    pub async fn forget(&self, approval: &str) -> Result<(), Error> {
        Ok(approvals::forget(&self.0.state, approval, channel::LIBRARY).await?)
    }

    /// Revokes an agent and all beneath it, or with a run's id the whole run.
    pub async fn revoke(&self, id: &str) -> Result<(), Error> {
        Ok(self.0.agents.revoke(id, channel::LIBRARY).await?)
    }

    /// The causes of a call or an agent, back to the user's request, as the HTTP API gives them.
    pub async fn trace(&self, id: &str) -> Result<Value, Error> {
        Ok(json!(trace::trace(&self.0.state, id).await?))
    }

    /// Readies the HTTP API and `/mcp`. The returned future serves them until `shutdown` resolves.
    /// The listener must be on loopback.
    pub fn serve<F: Future<Output = ()>>(
        &self,
        listener: TcpListener,
        shutdown: F,
    ) -> Result<impl Future<Output = ()> + use<F>, Error> {
        http::serve(&self.0, listener, http::Exposure::default(), shutdown)
    }

    /// Reads the policy file again. A bad one is refused, and live agents can only lose rights.
    pub async fn reload(&self) -> Result<(), Error> {
        self.0.reload().await
    }

    /// Stops the servers and finishes writing the record. Agents stay valid for the next start.
    pub async fn stop(self) {
        self.0.stop().await;
    }
}

impl Agent {
    fn new(engine: &Arc<Engine>, Spawned { principal, credential, .. }: Spawned) -> Self {
        Self { engine: engine.clone(), principal, credential: credential.unwrap_or_default() }
    }

    /// Its id in the record.
    pub fn id(&self) -> &str {
        &self.principal.id
    }

    /// The id of its run.
    pub fn run(&self) -> &str {
        &self.principal.run
    }

    /// Whether its run is observed, and not enforced.
    pub fn is_observed(&self) -> bool {
        self.principal.agent().is_observed()
    }

    /// Its bearer credential for `/mcp` and the HTTP API. Keep it out of any model's context.
    /// It is empty for an isolated agent.
    pub fn credential(&self) -> &str {
        &self.credential
    }

    /// The tools that it could call, as `server.tool`.
    pub fn tools(&self) -> Vec<String> {
        self.engine.catalog.tool_names(&self.principal)
    }

    /// Spawns a child.
    pub async fn spawn(&self, new: NewAgent) -> Result<Self, Error> {
        Ok(Self::new(
            &self.engine,
            self.engine.spawner.spawn(&self.principal, Ok(new), Custody::Caller).await?,
        ))
    }

    /// Decides and records a call of `server.tool`, and makes it if the tool is an MCP server's.
    /// Whatever goes wrong before that is a denial.
    pub async fn call(&self, tool: &str, args: Value) -> Decision {
        let args = leastwise_core::json::reparse(args).map_err(Refusal::malformed);
        let call = args.map(|args| Call { tool: tool.into(), args });
        self.engine.call(&self.principal, call, &Options::default()).await
    }

    /// Reports how an allowed call of a host's tool went, and returns what to give the model.
    pub async fn report(
        &self,
        call: &str,
        result: Result<Value, Value>,
    ) -> Result<Labelled, Error> {
        Ok(self.engine.calls.report(&self.principal, call, result).await?)
    }

    /// Signs a message. It waits in the recipient's inbox, and may travel any other way too.
    pub async fn send(&self, new: NewMessage) -> Result<Letter, Error> {
        Ok(self.engine.messages.send(&self.principal, Ok(new)).await?)
    }

    /// Verifies and opens an envelope, once, and takes on what its sender passes on.
    pub async fn open(&self, envelope: &str) -> Result<Received, Error> {
        Ok(self.engine.messages.open(&self.principal, envelope).await?)
    }

    /// The messages that wait for it, unopened. With none, it waits up to `wait` for one.
    pub async fn inbox(&self, wait: std::time::Duration) -> Result<Vec<Letter>, Error> {
        Ok(self.engine.messages.inbox(&self.principal, wait).await?)
    }

    /// Reads the text behind a handle that it holds, and takes on that text's marks.
    pub async fn open_handle(&self, handle: &Value) -> Result<Labelled, Error> {
        Ok(self.engine.content.open_handle(&self.principal, handle).await?)
    }

    /// Ends it and all beneath it.
    pub async fn end(&self) -> Result<(), Error> {
        Ok(self.engine.agents.end(self.id(), &self.principal).await?)
    }
}
