//! Running a confined command with what it was allowed, and recording how it ended.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use leastwise_core::record::Outcome;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::trust::sources;
use leastwise_store::{Mode, RecordedPermit, Scope, Tx};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::logins::{self, Login};
use super::outside::Outside;
use super::plan::Plan;
use super::relay::Relay;
use super::widening::Needs;
use super::{AdmittedCommand, ssh};
use crate::Engine;
use crate::agents::Principal;
use crate::base::disk::LocalDisk;
use crate::base::redact::MIN_SECRET_BYTES;
use crate::calls::Receipt;
use crate::execution::{CommandEnding, Terminal, Widening};
use crate::sandboxes::{cant, unavailable};

const RELAY: &str = "pass on the command's output";

const ASK_FOR_LOGIN: &str = "Leastwise: git ran without the user's login. If this remote needs \
    one, run the command again with the first line `# leastwise: credentials`.";
const NO_LOGIN: &str =
    "Leastwise: the user has no stored login for this remote. Ask the user to log in there.";

const ASK_FOR_PATH: &str = "Leastwise: this command names a path outside its sandbox. If it needs \
    that, run it again with a first line such as `# leastwise: read=PATH` or `# leastwise: \
    write=PATH`, which asks the user.";
const NO_UPSTREAM: &str = "Leastwise: git's settings are read-only here, so no upstream was saved. \
    That doesn't affect the push. Name the remote and the branch next time too.";

/// Every sandbox has these, or its own in their place.
const IN_SIGHT: [&str; 9] =
    ["/bin", "/dev", "/etc", "/lib", "/opt", "/proc", "/sbin", "/tmp", "/usr"];

/// What lasts as long as one command.
#[derive(Default)]
struct Setup {
    widening: Widening,
    relays: Vec<Relay>,
    ssh: Option<DropGuard>,
    /// For the model, should the command fail.
    advice: Option<&'static str>,
}

impl Engine {
    /// Runs a confined command, and records its result.
    pub async fn run_command(
        &self,
        principal: &Arc<Principal>,
        admitted: AdmittedCommand,
        terminal: Terminal,
        stop: CancellationToken,
    ) -> Result<CommandEnding, Refusal> {
        let started = Instant::now();
        let ending = self.run_as_planned(principal, &admitted, terminal, stop).await;
        let mut receipt = Receipt::of(match &ending {
            Ok(ending) if ending.exit_code == 0 => Outcome::Ok,
            Ok(_) => Outcome::Error,
            Err(refusal) => refusal.code.into(),
        });
        receipt.record.reason = ending.as_ref().err().map(Refusal::to_string);
        receipt.record.milliseconds = Some(started.elapsed().as_millis() as u64);
        self.keep_receipt(principal, &admitted.permit, receipt).await.and(ending)
    }

    async fn run_as_planned(
        &self,
        principal: &Arc<Principal>,
        AdmittedCommand { permit, command, plan, rights }: &AdmittedCommand,
        mut terminal: Terminal,
        stop: CancellationToken,
    ) -> Result<CommandEnding, Refusal> {
        let (mut setup, mut line) = (Setup::default(), command.clone());
        match plan {
            Plan::ReadOnly(_) | Plan::Unconfined => {
                return Err(Refusal::new(
                    Code::Conflict,
                    "this command was allowed to run outside the sandbox, so the sandbox won't \
                     run it",
                ));
            }
            Plan::Ordinary { may_need_login } => {
                let hosts = rights.iter().filter_map(|it| it.call().args.get("address")?.as_str());
                setup.widening.hosts.extend(hosts.map(String::from));
                setup.advice = may_need_login.then_some(ASK_FOR_LOGIN);
            }
            Plan::Fetch { fetch, url, address } => {
                line = fetch.command(url);
                (setup.widening.hosts, setup.widening.bare) = (vec![address.clone()], true);
                let [_, output, _] = &mut terminal.streams;
                setup.relays.push(Relay::start(output, &[]).map_err(cant(RELAY))?);
            }
            Plan::Widened(needs) => {
                let widen = stop.run_until_cancelled(self.widen(needs, &mut terminal));
                let cancelled = || Refusal::new(Code::Cancelled, "the client left");
                setup = widen.await.ok_or_else(cancelled)??;
            }
        }
        let Setup { widening, relays, ssh, advice } = setup;
        let mut ending =
            self.execution.run_shell(principal, permit, &line, widening, terminal, stop).await?;
        drop(ssh);
        let printed = futures::future::join_all(relays.into_iter().map(Relay::finish)).await;
        if let (Plan::Fetch { fetch, .. }, [right], [page]) = (plan, &rights[..], &printed[..])
            && (fetch.prints_page && ending.exit_code == 0)
        {
            let (delivery, page) = (right.delivery(), String::from_utf8_lossy(page).into());
            let call = (&*delivery.tool, &right.call().args);
            let mut receipt = Receipt::of(Outcome::Ok);
            receipt.facts = sources::links_read(self.policy(), call, &page, &delivery.writers);
            self.keep_receipt(principal, right, receipt).await?;
        }
        if !ending.notes.is_empty() {
            self.note_refused_hosts(principal, command, permit.id()).await?;
        } else if ending.exit_code != 0 {
            let is_ordinary = matches!(plan, Plan::Ordinary { .. });
            let lacks_path = is_ordinary && self.names_path_outside(principal, command);
            ending.notes.extend(advice.or(lacks_path.then_some(ASK_FOR_PATH)).map(String::from));
        }
        if matches!(plan, Plan::Widened(needs) if needs.sets_upstream) && ending.exit_code == 0 {
            ending.notes.push(NO_UPSTREAM.into());
        }
        Ok(ending)
    }

    /// It goes by the words alone, so as not to tell which of the host's files exist.
    fn names_path_outside(&self, principal: &Principal, command: &str) -> bool {
        let mounts =
            self.policy().sandbox(&principal.agent().role, &principal.agent().params, &LocalDisk);
        let mounts = mounts.map(|(settings, _)| settings.mounts).unwrap_or_default();
        let in_sight = || mounts.iter().map(|it| it.path.as_str()).chain(IN_SIGHT);
        command.split(|c: char| c.is_whitespace() || "\"'=<>;".contains(c)).any(|word| {
            let is_absolute = word.starts_with('/') && word.matches('/').count() > 1;
            ["~/", "$HOME/"].iter().any(|home| word.starts_with(home))
                || is_absolute && !in_sight().any(|top| Path::new(word).starts_with(top))
        })
    }

    async fn widen(&self, needs: &Needs, terminal: &mut Terminal) -> Result<Setup, Refusal> {
        let outside = Outside::new(self.policy());
        let mut carried = logins::fetch(&outside, &needs.logins).await;
        let mut setup = Setup { advice: carried.lacks_one.then_some(NO_LOGIN), ..Setup::default() };
        setup.widening = Widening {
            hosts: needs.hosts.iter().cloned().collect(),
            read: needs.read.iter().cloned().chain(needs.kept()).collect(),
            write: needs.write.iter().cloned().collect(),
            env: carried.env,
            ..Widening::default()
        };
        carried.secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
        for secret in &carried.secrets {
            self.state.redactor.learn(secret).map_err(unavailable)?;
        }
        let [_, output, errors] = &mut terminal.streams;
        let remotes = Vec::from_iter(needs.logins.iter().filter_map(|login| match login {
            Login::Ssh(remote) => Some(remote.clone()),
            _ => None,
        }));
        if !remotes.is_empty() {
            let errors = errors.try_clone().map_err(cant(RELAY))?;
            let opened = ssh::open(outside, remotes, errors, &mut setup.widening).await;
            setup.ssh = Some(opened.map_err(cant("set up ssh for git"))?);
        }
        for stream in [output, errors].into_iter().filter(|_| !carried.secrets.is_empty()) {
            setup.relays.push(Relay::start(stream, &carried.secrets).map_err(cant(RELAY))?);
        }
        Ok(setup)
    }

    pub(super) async fn keep_receipt(
        &self,
        principal: &Arc<Principal>,
        permit: &RecordedPermit,
        receipt: Receipt,
    ) -> Result<(), Refusal> {
        let (principal, call) = (principal.clone(), permit.id().to_owned());
        let scope = Scope::run(&principal.run).brief();
        let work = move |tx: &mut Tx| receipt.write(tx, &principal, &call);
        self.state.store.write(scope, Mode::Write, work).await
    }
}
