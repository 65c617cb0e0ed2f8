//! Binding a run's parameters into the parts of a policy that wait for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::binder::Binder;
use super::node::Document;
use super::{refusal, sandbox};
use crate::Disk;
use crate::policy::rule::Rule;
use crate::policy::sandbox::{Mount, Sandbox};
use crate::policy::{Outline, Params, Policy, WrittenRule};
use crate::refusal::{Code, Refusal};

pub(crate) fn bind(
    policy: &Policy,
    rules: &[&WrittenRule],
    params: &Params,
    disk: &dyn Disk,
) -> Result<Vec<Arc<Rule>>, Refusal> {
    let binder = Binder { params, disk, base: &policy.base };
    let bound = rules.iter().map(|written| written.bind(binder));
    bound.collect::<Result<_, _>>().map_err(|problem| refusal(Code::BadParams, problem))
}

impl Policy {
    /// A role's sandbox and its command, if it has one, bound to a run's parameters.
    pub fn sandbox(
        &self,
        name: &str,
        params: &Params,
        disk: &dyn Disk,
    ) -> Result<(Sandbox, Option<Vec<String>>), Refusal> {
        let (role, binder) = (self.role(name)?, Binder { params, disk, base: &self.base });
        let document =
            |key, value: &Value| Document::from_json(&format!("roles.{name}.{key}"), value.clone());
        let bind = || {
            let (sandbox, _) = Sandbox::of_role(
                &document("sandbox", &role.sandbox).root(),
                binder,
                &self.credentials,
            )?;
            let command = role
                .command
                .as_ref()
                .map(|words| sandbox::command(&document("command", words).root(), binder));
            Ok((sandbox, command.transpose()?))
        };
        bind().map_err(|problem| refusal(Code::BadParams, problem))
    }
}

impl Outline {
    pub fn mounts(
        &self,
        policy: &Policy,
        params: &Params,
        disk: &dyn Disk,
    ) -> Result<Vec<Mount>, Refusal> {
        let document = Document::from_json("sandbox", self.mounts.clone());
        let binder = Binder { params, disk, base: &policy.base };
        let bound = Sandbox::of_role(&document.root(), binder, &BTreeMap::new());
        bound
            .map(|(sandbox, _)| sandbox.mounts)
            .map_err(|problem| refusal(Code::BadParams, problem))
    }
}
