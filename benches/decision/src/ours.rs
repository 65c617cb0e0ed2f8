//! Three layers in Leastwise: a worker's own rules, and the reach of its two ancestors.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;

use leastwise_core::Disk;
use leastwise_core::authority::agent::{Agent, BuildContext};
use leastwise_core::authority::layer::Layer;
use leastwise_core::authority::spawn::{Origin, Spawn};
use leastwise_core::authority::token::{self, Root};
use leastwise_core::calls::{self, Context, Ledger, Verdict, decide};
use leastwise_core::policy::{Params, Policy};
use leastwise_core::signing::jws::{Key, Signatory};
use leastwise_core::trust::Marks;
use leastwise_core::trust::handle::Held;
use leastwise_core::trust::writers::Writers;
use serde_json::json;

use crate::rules::{Call, Rule};
use crate::{Batch, Result};

const ROLES: &str = r#"
[roles.lead]
entry = "trusted"
spawns = ["foreman"]
delegates = ["role:worker"]
[roles.foreman]
spawns = ["worker"]
[roles.worker]
"#;

pub fn batch(rules: &[Rule], calls: &[Call]) -> Result<Batch> {
    let disk = PolicyOnly::new(rules);
    let policy = Policy::load("policy", "/etc/policy.toml", &disk).map_err(|e| e.to_string())?;
    let worker = worker(&policy, &disk)?;
    let sizes = worker.grant().layers().iter().map(|carried| carried.layer.rules().len());
    assert_eq!(Vec::from_iter(sizes), [rules.len(); 3]);
    let calls = calls.to_vec();
    Ok(Box::new(move || {
        let context = Context {
            policy: &policy,
            grant: worker.grant(),
            disk: &disk,
            schema: Ok(None),
            handles: &Held::new(),
            key_files: &[],
        };
        let prepare = |Call { tool, account, amount, allowed }: &Call| {
            let args = json!({ "account": account, "amount": amount });
            (calls::Call { tool: format!("app.{tool}"), args }, *allowed)
        };
        let calls: Vec<_> = calls.iter().map(prepare).collect();
        crate::time(|| {
            for (call, allowed) in calls {
                let Ok(verdict) =
                    decide(call.examine(&context), &worker, Marks::default(), &mut Blank);
                assert_eq!(matches!(verdict, Verdict::Allow(_)), allowed);
            }
        })
    }))
}

fn worker(policy: &Policy, disk: &PolicyOnly) -> Result<Agent> {
    let (root, params) = (Key::from_seed(&[1; 32]), Params::new());
    let roots = [Root { key: root.public(), exp: None, revoked: false }];
    let build_context =
        BuildContext { policy, disk, layer: &|json| Layer::parse(json).map(Arc::new) };
    let (mut chain, mut agent) = (Vec::new(), None::<Agent>);
    for role in ["lead", "foreman", "worker"] {
        let (origin, signer) = match &agent {
            None => (Origin::Host { run: "run", params: &params }, root.clone()),
            Some(parent) => (Origin::Parent { parent, narrow: None }, root.derive(&parent.id)),
        };
        let spawn = Spawn {
            origin,
            role,
            task: None,
            ttl: None,
            id: role,
            key: root.derive(role).public(),
            own_key: false,
            credential_digest: "",
            observing: false,
        };
        chain.push(spawn.issue(policy, disk, &Signatory::Held(signer), 0)?.link);
        agent = Some(Agent::new(&token::verify(chain.clone(), &roots)?, &build_context)?);
    }
    Ok(agent.ok_or("there is no agent")?)
}

struct PolicyOnly(String);

impl PolicyOnly {
    fn new(rules: &[Rule]) -> Self {
        let profile = r#"{ effect = "write", outward = false, targets.account = "payee" }"#;
        let tools = rules.iter().map(|rule| format!("{} = {profile}\n", rule.tool));
        let tools = String::from_iter(BTreeSet::from_iter(tools));
        let allow = Vec::from_iter(rules.iter().map(Rule::toml)).join(",\n");
        Self(format!("version = 1\n[servers.app.tools]\n{tools}{ROLES}allow = [{allow}]"))
    }
}

impl Disk for PolicyOnly {
    fn read(&self, _: &str) -> std::result::Result<String, String> {
        Ok(self.0.clone())
    }

    fn resolve(&self, path: &str) -> std::result::Result<String, String> {
        Ok(path.into())
    }

    fn exists(&self, _: &str) -> bool {
        true
    }
}

/// A run in which nothing has happened.
struct Blank;

type Known<T> = std::result::Result<T, Infallible>;

impl Ledger for Blank {
    type Error = Infallible;

    fn spent(&mut self, _: &str) -> Known<f64> {
        Ok(0.0)
    }

    fn requests(&mut self) -> Known<Vec<String>> {
        Ok(Vec::new())
    }

    fn vouched(&mut self, _: &str, _: &str, _: &str) -> Known<Option<String>> {
        Ok(None)
    }

    fn writers(&mut self, _: &str) -> Known<Writers> {
        Ok(Writers::default())
    }

    fn joined_midway(&mut self) -> Known<bool> {
        Ok(false)
    }

    fn spend_approval(&mut self, _: &calls::Call) -> Known<Option<String>> {
        Ok(None)
    }
}
