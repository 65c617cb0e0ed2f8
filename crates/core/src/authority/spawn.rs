//! The one place where an agent's authority is made: from its role, and from nothing it says.

use super::grant::Carried;
use super::layer::Layer;
use super::observed::Waived;
use super::token::{self, Confirmation, Layers, Link};
pub use super::types::{Issued, Origin, Spawn};
use super::wording::SpawnFault;
use crate::policy::{Params, Policy, Role, params};
use crate::refusal::Refusal;
use crate::route::{Source, Via};
use crate::signing::jws::Signatory;
use crate::{Disk, Time, loader};

impl Spawn<'_> {
    /// `signer` is the parent's key, or a root key for a run's first agent.
    pub fn issue(
        self,
        policy: &Policy,
        disk: &dyn Disk,
        signer: &Signatory,
        now: Time,
    ) -> Result<Issued, Refusal> {
        let (role, waived) = self.permitted_role(policy)?;
        let (parent, run, params) = match self.origin {
            Origin::Host { run, params } | Origin::Conversation { run, params } => {
                (None, run, params)
            }
            Origin::Parent { parent, .. } | Origin::Caller(parent) => {
                (Some(parent), parent.run.as_str(), &parent.params)
            }
        };
        let own = policy.shared_layer(Source::Own, self.role, (run, params), disk)?;
        let reach = policy.shared_layer(Source::Reach, self.role, (run, params), disk)?;
        let added = self.added(policy, disk, &reach)?;
        let (layers, named) = Layers::spell([&own, &reach], added, signer)?;
        let ttl = role.life(self.origin.is_lasting());
        let ttl = self.ttl.map_or(ttl, |asked| asked.min(ttl));
        let expires = now
            .saturating_add(ttl.as_millis() as Time)
            .min(parent.map_or(Time::MAX, |parent| parent.exp * 1000));
        let depth = parent.map_or(0, |parent| parent.ancestors.len() as u64 + 1);
        let link = Link {
            v: layers.version(),
            iss: parent.map_or_else(|| signer.public().id(), |parent| parent.id.clone()),
            sub: self.id.into(),
            cnf: Confirmation { jwk: self.key.clone() },
            own_key: self.own_key,
            prev: parent.map(|parent| parent.link_digest.clone()),
            run: run.into(),
            role: self.role.into(),
            task: self.task.map(String::from),
            level: role.level,
            max_grant: role.max_grant,
            depth,
            max_depth: (depth + role.max_depth)
                .min(parent.map_or(u64::MAX, |parent| parent.max_depth)),
            iat: now / 1000,
            exp: (expires + 999) / 1000,
            cred: self.credential_digest.into(),
            observed: parent.is_none() && self.observing,
            policy: policy.digest.clone(),
            params: if parent.is_some() { Params::new() } else { params.clone() },
            lasting: parent.is_none() && self.origin.is_lasting(),
            layers,
        };
        Ok(Issued { link: signer.sign(token::TYPE, &link)?, named, expires, waived })
    }

    fn permitted_role<'p>(
        &self,
        policy: &'p Policy,
    ) -> Result<(&'p Role, Option<Waived>), Refusal> {
        let (name, role) = (self.role, policy.role(self.role)?);
        let refuse = |fault: SpawnFault| Err(fault.refusal(policy, name));
        let (parent, waived) = match self.origin {
            Origin::Host { params, .. } | Origin::Conversation { params, .. } => {
                if role.entry.is_none() {
                    return refuse(SpawnFault::NotAnEntry);
                }
                return params::check(&role.params, params).map(|()| (role, None));
            }
            Origin::Caller(parent) => {
                if role.service.is_none() || !policy.role(&parent.role)?.requests.contains_key(name)
                {
                    return refuse(SpawnFault::NotAServiceOf(parent));
                }
                (parent, None)
            }
            Origin::Parent { parent, .. } => {
                let edge = policy.role(&parent.role)?.spawns.get(name).map(drop);
                let edge =
                    edge.ok_or_else(|| SpawnFault::NotSpawnedBy(parent).refusal(policy, name));
                (parent, parent.waive_spawn(role, edge)?)
            }
        };
        if role.level > parent.max_grant {
            return refuse(SpawnFault::AboveMaxGrant(parent));
        }
        if parent.ancestors.len() as u64 >= parent.max_depth {
            return refuse(SpawnFault::TooDeep(parent));
        }
        Ok((role, waived))
    }

    /// The layers that the child carries and that no earlier link holds.
    fn added(
        &self,
        policy: &Policy,
        disk: &dyn Disk,
        reach: &Layer,
    ) -> Result<Vec<Carried>, Refusal> {
        let (parent, narrow) = match self.origin {
            Origin::Host { .. } | Origin::Conversation { .. } => return Ok(Vec::new()),
            Origin::Parent { parent, narrow } => (parent, narrow),
            Origin::Caller(parent) => (parent, None),
        };
        let mut added = parent.later_layers();
        if let Some(rules) = narrow {
            let rules = loader::narrowing(policy, rules, self.id, &parent.params, disk)?;
            let layer = Layer::new(Source::Narrow, &parent.role, rules, Default::default())?;
            let inherited = parent.reach(Via::Spawn);
            let in_reach = |tool: &&str| {
                reach.rules_for(tool).next().is_some()
                    && !reach.denies(tool)
                    && inherited.iter().all(|carried| carried.names(tool))
            };
            if let Some(tool) = layer.tools().filter(|tool| !in_reach(tool)).min() {
                return Err(SpawnFault::NarrowingWidens(tool).refusal(policy, self.role));
            }
            added.push(Carried { layer: layer.into(), route: Vec::new(), revised: false });
        }
        Ok(added.iter().map(|carried| carried.passed(&parent.hop(Via::Spawn))).collect())
    }
}
