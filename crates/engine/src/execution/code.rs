//! `sandbox.exec`: running code whose call was allowed.

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use futures::future::join3;
use leastwise_core::policy::sandbox::{EXEC, USUAL_TIMEOUT};
use leastwise_core::record::{CodeOutput, Details, Mark, Outcome};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::trust::Secrecy;
use leastwise_review::Language;
use leastwise_sandbox::{Ending, Limit, WORKSPACE};
use leastwise_store::{Mode, RecordedPermit, Scope, Tx};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::sync::CancellationToken;

use super::Execution;
use super::session::SandboxSession;
use crate::agents::Awaited;
use crate::agents::Principal;
use crate::calls::{Receipt, source};
use crate::content::Carrier;
use crate::sandboxes::{CANT_RENAME, unavailable};

impl Execution {
    /// Runs an allowed call. It is a task of its own, so that a caller who leaves ends the code and
    /// its outcome is still recorded.
    pub(crate) async fn execute(
        self: &Arc<Self>,
        principal: &Arc<Principal>,
        permit: RecordedPermit,
    ) -> Result<Value, Refusal> {
        let awaited = Awaited::new(&permit);
        let (execution, principal, left) =
            (self.clone(), principal.clone(), CancellationToken::new());
        let _on_leaving = left.clone().drop_guard();
        let task = self.tasks.spawn(async move {
            let started = Instant::now();
            let (result, mut receipt) = match execution.run_code(&principal, &permit, &left).await {
                Ok(result) => execution.deliver(&principal, &awaited, result),
                Err(refusal) => {
                    let mut receipt = Receipt::of(refusal.code.into());
                    receipt.record.reason = Some(refusal.to_string());
                    (Err(refusal), receipt)
                }
            };
            receipt.record.milliseconds = Some(started.elapsed().as_millis() as u64);
            let scope = Scope::run(&principal.run).brief();
            let work = move |tx: &mut Tx| receipt.write(tx, &principal, &awaited.id);
            execution.state.store.write(scope, Mode::Write, work).await.and(result)
        });
        task.await.map_err(unavailable)?
    }

    async fn run_code(
        self: &Arc<Self>,
        principal: &Arc<Principal>,
        permit: &RecordedPermit,
        left: &CancellationToken,
    ) -> Result<Value, Refusal> {
        let delivery = permit.delivery();
        // Whoever wrote the code decides what it connects to, and what it leaves in a mount.
        self.content.take_reports(principal, &delivery.writers, Carrier::Code).await?;
        let session =
            SandboxSession::new(self, principal, Some(permit.id().into()), delivery.marks).await?;
        let secrecy = Secrecy::of(delivery.as_handle, delivery.marks);
        let cancelled =
            || Refusal::new(Code::Cancelled, "the caller left, or the runtime is stopping");
        let mut result = tokio::select! {
            biased;
            () = left.cancelled() => Err(cancelled()),
            () = session.evicted() => Err(principal.ending().unwrap_or_else(cancelled)),
            result = run_confined(&session, &permit.call().args, secrecy) => result,
        }?;
        self.content.follow_mounts(principal).await?;
        let call = permit.id().to_owned();
        let record = self.state.store.read(move |tx| tx.record(&call)).await?;
        let findings = match record.map(|record| record.event.details) {
            Some(Details::Call(call)) => call.findings,
            _ => Vec::new(),
        };
        if let Some(fields) = result.as_object_mut() {
            fields.extend((!findings.is_empty()).then(|| ("findings".into(), json!(findings))));
            fields.retain(|_, value| !value.is_null());
        }
        Ok(result)
    }

    fn deliver(
        &self,
        principal: &Principal,
        awaited: &Awaited,
        mut result: Value,
    ) -> (Result<Value, Refusal>, Receipt) {
        principal.redactor().value(&mut result);
        let mut receipt = Receipt::of(Outcome::Ok);
        receipt.record.output = CodeOutput::of(&principal.redactor().summary(&result));
        if awaited.delivery.as_handle {
            return (Ok(receipt.hide(EXEC, awaited.origin(), result)), receipt);
        }
        let mut labelled = self.content.label_if(true, principal, EXEC, &awaited.id, result);
        receipt.flags.extend(&labelled.flags);
        labelled
            .bare
            .as_object_mut()
            .map(|fields| fields.insert("text".into(), labelled.text.into()));
        (Ok(labelled.bare), receipt)
    }
}

async fn run_confined(
    session: &SandboxSession,
    args: &Value,
    secrecy: Secrecy,
) -> Result<Value, Refusal> {
    let (settings, (language, code)) = (&session.resources.settings, source(args));
    let _turn = session.resources.turns.acquire().await.map_err(unavailable)?;
    let (program, script) = match language {
        Language::Python => (settings.python.as_str(), "/tmp/main.py"),
        Language::Bash => ("bash", "/tmp/main.sh"),
    };
    let mut prepared =
        session.build_spec(vec![program.into(), script.into()], Path::new(WORKSPACE)).await?;
    let spec = &mut prepared.spec;
    let writes = spec.mounts.iter().any(|mount| mount.access == leastwise_sandbox::Access::Write);
    if let Some(result_marks) = secrecy.marks_for(writes) {
        let mark = Mark { source: EXEC.into(), result_marks };
        session.execution.content.expose(&session.principal, mark.into()).await?;
    }
    spec.files.push((script.into(), code.into()));
    spec.limits.time.get_or_insert(USUAL_TIMEOUT);
    // As at a prompt: modules are found in the current folder, and what was printed survives a
    // kill.
    let python =
        [("PYTHONPATH", spec.cwd.to_string_lossy().into_owned()), ("PYTHONUNBUFFERED", "1".into())];
    spec.env.splice(..0, python.map(|(name, value)| (name.into(), value)));

    let (mut sandbox, _proxy) = session.launch(prepared.spec, secrecy).await?;
    let (_, output, errors) = sandbox.pipes.take().ok_or_else(|| {
        unavailable("the sandbox started without pipes for the code's input and output")
    })?;
    let (overflow, ended) = (CancellationToken::new(), CancellationToken::new());
    let end = async {
        let _at_the_end = ended.clone().drop_guard();
        if overflow.run_until_cancelled(sandbox.process.finished()).await.is_none() {
            sandbox.process.kill();
        }
        sandbox.process.finished().await
    };
    let all = join3(
        read(output, settings.output, &overflow, &ended),
        read(errors, settings.output, &overflow, &ended),
        end,
    );
    let (stdout, stderr, ending) = tokio::select! {
        all = all => all,
        refusal = session.clone().loses(prepared.mounts) => return Err(refusal),
    };
    let Ending { exit_code, limit } =
        if overflow.is_cancelled() { Ending::killed(Some(Limit::Output)) } else { ending };
    let hint = stderr.contains("cross-device link").then_some(CANT_RENAME);
    Ok(json!({
        "exit_code": exit_code,
        "stdout": stdout,
        "stderr": stderr,
        "limit": limit,
        "hint": hint,
        "limits_by": session.execution.sandboxes.launcher()?.limits_by(),
        "withheld": Some(prepared.withheld).filter(|withheld| !withheld.is_empty()),
    }))
}

/// Once the code has `ended`, all that it wrote is in the pipe, which bubblewrap has yet to close.
async fn read(
    mut pipe: impl AsyncRead + AsFd + Unpin,
    limit: u64,
    overflow: &CancellationToken,
    ended: &CancellationToken,
) -> String {
    let (mut bytes, mut part) = (Vec::new(), vec![0; 16 << 10]);
    while bytes.len() as u64 <= limit {
        let count = match ended.run_until_cancelled(pipe.read(&mut part)).await {
            Some(count) => count.ok(),
            None => rustix::io::read(&pipe, &mut part).ok(),
        };
        let Some(count @ 1..) = count else { break };
        bytes.extend(part.get(..count).unwrap_or_default());
    }
    if bytes.len() as u64 > limit {
        bytes.truncate(limit as usize);
        overflow.cancel();
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
