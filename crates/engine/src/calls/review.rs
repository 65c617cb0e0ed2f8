//! `sandbox.exec`: reviewing code before its call is decided.

use leastwise_core::authority::agent::Agent;
use leastwise_core::calls::Examined;
use leastwise_core::json::digest;
use leastwise_core::policy::Policy;
use leastwise_core::policy::sandbox::{Access, EXEC, Review, Sandbox};
use leastwise_core::record;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::trust::handle::Held;
use leastwise_review::{Finding, Language};
use leastwise_sandbox::WORKSPACE;
use serde_json::Value;

use super::Calls;
use crate::base::disk::LocalDisk;
use crate::sandboxes::unavailable;

/// One call's code, with the settings of the role that would run it.
pub struct CodeReview {
    role: String,
    settings: Sandbox,
    language: Language,
    code: String,
}

impl CodeReview {
    /// None for a call that could run no code.
    pub fn of(
        policy: &Policy,
        agent: &Agent,
        examined: &Examined,
    ) -> Result<Option<Self>, Refusal> {
        if examined.call().tool != EXEC || !examined.is_matched() {
            return Ok(None);
        }
        let (settings, _) = policy.sandbox(&agent.role, &agent.params, &LocalDisk)?;
        let (language, code) = source(&examined.call().args);
        Ok(Some(Self { role: agent.role.clone(), settings, language, code: code.into() }))
    }

    /// Those that the role cares about. Hostile code can take seconds to parse.
    pub fn findings(&self) -> Vec<Finding> {
        let Self { settings, language, code, .. } = self;
        if !settings.reviews_anything() {
            return Vec::new();
        }
        let mounts = settings.mounts.iter().filter(|mount| mount.access != Access::Read);
        let names = mounts.flat_map(|mount| mount.alias.iter().chain([&mount.path]));
        let writable = Vec::from_iter(names.map(String::as_str).chain(["/dev/shm"]));
        let cwd = settings.cwd.as_deref().unwrap_or(WORKSPACE);
        let mut findings = leastwise_review::snippet(*language, code, cwd, &writable);
        findings.retain(|finding| settings.review(finding.concern.name()) != Review::Off);
        findings
    }

    /// Refuses what the role says to refuse.
    pub fn judge(&self, findings: &[Finding], examined: &mut Examined) {
        let refuses =
            |finding: &&Finding| self.settings.review(finding.concern.name()) == Review::Refuse;
        if let Some(Finding { concern, line, what }) = findings.iter().find(refuses) {
            let fix = format!(
                "to permit it: set `sandbox.review.{}` of roles.{} to \"report\"",
                concern.name(),
                self.role
            );
            let found = format!("line {line}: {what}");
            examined.refuse(Refusal::new(Code::CodeReview, &found).with_fix(fix).with_hint(found));
        }
    }
}

impl Calls {
    /// Returns the call's record with only the members that are about its code.
    pub(crate) async fn review(
        &self,
        agent: &Agent,
        examined: &mut Examined,
        handles: &Held,
    ) -> Result<record::Call, Refusal> {
        let Some(review) = CodeReview::of(self.policies.current(), agent, examined)? else {
            return Ok(record::Call::default());
        };
        let (findings, review) = if review.settings.reviews_anything() {
            let _turn = self.reviews.acquire().await.map_err(unavailable)?;
            tokio::task::spawn_blocking(|| (review.findings(), review))
                .await
                .map_err(unavailable)?
        } else {
            (Vec::new(), review)
        };
        review.judge(&findings, examined);
        let shown = findings.into_iter().map(|Finding { concern, line, what }| record::Finding {
            concern: concern.name().into(),
            line,
            what: what.into(),
        });
        let author = handles.values().next().map_or(&agent.id, |handle| &handle.source);
        Ok(record::Call {
            source_sha256: Some(digest(&review.code)),
            source: Some(review.code),
            author: Some(author.clone()),
            findings: shown.collect(),
            ..Default::default()
        })
    }
}

pub(crate) fn source(args: &Value) -> (Language, &str) {
    let is_bash = args.get("language").is_some_and(|language| language == "bash");
    let code = args.get("code").and_then(Value::as_str).unwrap_or_default();
    (if is_bash { Language::Bash } else { Language::Python }, code)
}
