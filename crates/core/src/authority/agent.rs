//! An agent as its verified token describes it.

use serde_json::value::RawValue;

use super::grant::{Carried, Grant};
use super::layer::Layer;
use super::sharing::{digest_of, other_layer};
use super::token::{self, Added, Link, Root, Verified};
pub use super::types::{AcquiredLayers, BuildContext};
use crate::Time;
use crate::policy::{Level, Params};
use crate::refusal::Refusal;
use crate::route::{Hop, Source, Via};
use crate::signing::jws::PublicKey;

/// The most that an agent may ever do. Live state can only narrow it.
#[derive(Clone, Debug)]
pub struct Agent {
    pub id: String,
    pub run: String,
    pub role: String,
    pub task: Option<String>,
    /// From the run's first agent down to the parent.
    pub ancestors: Vec<String>,
    pub level: Level,
    pub max_grant: Level,
    pub max_depth: u64,
    /// In seconds.
    pub exp: i64,
    pub key: PublicKey,
    pub own_key: bool,
    pub credential_digest: String,
    pub params: Params,
    /// Its run is a conversation.
    pub lasting: bool,
    /// The digest of its own link, which covers the whole chain.
    pub link_digest: String,
    /// The id of its root key.
    pub root: String,
    pub later: AcquiredLayers,
    /// The digest of the policy that it was built under.
    pub policy: String,
    /// And of the one that it was spawned under.
    pub born_under: String,
    pub(super) observed: bool,
    grant: Grant,
    /// Its role's reach: as it was signed, and as the policy now has it if that differs.
    reach: Vec<Carried>,
    /// How many of the grant's layers come from the token, and so reach a child through it.
    signed_layers: usize,
}

impl Agent {
    pub fn new(token: &Verified, build_context: &BuildContext) -> Result<Self, Refusal> {
        let Verified { chain, ancestors, holder } = token;
        let params = &ancestors.first().unwrap_or(holder).params;
        let versions = |json: &RawValue, link: Option<&Link>, route: &[Hop]| {
            let unchanged = link.filter(|link| link.policy == build_context.policy.digest);
            build_context.versions(json, route, (&holder.run, params), unchanged)
        };
        let mut grant = Grant::default();
        let mut add = |json: &RawValue, link, route: Vec<Hop>| -> Result<usize, Refusal> {
            for carried in versions(json, link, &route)? {
                grant.add(carried)?;
            }
            Ok(grant.layers().len())
        };
        let mut signed_layers = add(&holder.layers.own, Some(holder), Vec::new())?;
        let spawns: Vec<Hop> = ancestors
            .iter()
            .map(|link| Hop { agent: link.sub.clone(), role: link.role.clone(), by: Via::Spawn })
            .collect();
        for (depth, link) in ancestors.iter().chain([holder]).enumerate() {
            let below = spawns.get(depth..).unwrap_or_default();
            if !below.is_empty() {
                signed_layers = add(&link.layers.reach, Some(link), below.to_vec())?;
            }
            for added in &link.layers.added {
                signed_layers = add(&added.layer, None, [&added.route, below].concat())?;
            }
        }

        Ok(Self {
            id: holder.sub.clone(),
            run: holder.run.clone(),
            role: holder.role.clone(),
            task: holder.task.clone(),
            ancestors: ancestors.iter().map(|link| link.sub.clone()).collect(),
            level: holder.level,
            max_grant: holder.max_grant,
            max_depth: holder.max_depth,
            exp: holder.exp,
            key: holder.cnf.jwk.clone(),
            own_key: holder.own_key,
            credential_digest: holder.cred.clone(),
            params: params.clone(),
            lasting: ancestors.first().unwrap_or(holder).lasting,
            link_digest: chain.last().map(crate::json::digest).unwrap_or_default(),
            root: token.root().into(),
            later: AcquiredLayers::default(),
            policy: build_context.policy.digest.clone(),
            born_under: holder.policy.clone(),
            reach: versions(&holder.layers.reach, Some(holder), &[])?,
            observed: ancestors.first().unwrap_or(holder).observed,
            grant,
            signed_layers,
        })
    }

    /// This agent once it has taken on more layers, each the JSON of an [`Added`].
    pub fn with_layers(
        &self,
        layers: &[String],
        build_context: &BuildContext,
    ) -> Result<Self, Refusal> {
        let mut agent = self.clone();
        for text in layers {
            let Added { route, layer } = serde_json::from_str(text).map_err(Refusal::malformed)?;
            for carried in
                build_context.versions(&layer, &route, (&self.run, &self.params), None)?
            {
                agent.grant.add(carried)?;
            }
            agent.later = AcquiredLayers {
                count: agent.later.count + 1,
                digest: crate::json::digest([&agent.later.digest, text.as_str()].concat()),
            };
        }
        Ok(agent)
    }

    /// Those of `layers` that would bind it further.
    pub fn new_among(&self, layers: Vec<Carried>) -> Result<Vec<Added>, Refusal> {
        let (mut grant, mut new) = (self.grant.clone(), Vec::new());
        for carried in layers.into_iter().filter(|carried| !carried.revised) {
            let carried = grant.fit(carried)?;
            if grant.add(carried.clone())? {
                new.push(Added::from(&carried));
            }
        }
        Ok(new)
    }

    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    /// Whether its token still holds.
    pub fn check_current(&self, roots: &[Root], now: Time) -> Result<(), Refusal> {
        token::check_current(&self.root, self.exp, roots, now)
    }

    pub(crate) fn hop(&self, by: Via) -> Hop {
        Hop { agent: self.id.clone(), role: self.role.clone(), by }
    }

    /// What it may cause, as the layers that bind whoever it directs.
    pub fn reach(&self, by: Via) -> Vec<Carried> {
        let carried =
            self.grant.layers().iter().filter(|carried| carried.layer.source() != Source::Own);
        carried.chain(&self.reach).map(|carried| carried.passed(&self.hop(by))).collect()
    }

    /// The layers that it took on later, which a child's link must spell out.
    pub(crate) fn later_layers(&self) -> Vec<Carried> {
        let later = self.grant.layers().iter().skip(self.signed_layers);
        later.filter(|carried| !carried.revised).cloned().collect()
    }
}

impl BuildContext<'_> {
    /// A stored layer, and beside it the same layer from today's policy. With both, an edit of the
    /// policy can take rights from a live agent and can't give it any.
    fn versions(
        &self,
        json: &RawValue,
        route: &[Hop],
        run: (&str, &Params),
        unchanged: Option<&Link>,
    ) -> Result<Vec<Carried>, Refusal> {
        let carried = |layer, revised| Carried { layer, route: route.to_vec(), revised };
        let stored = self.find(json, unchanged, run)?;
        (stored.digest == digest_of(json)).then_some(()).ok_or_else(other_layer)?;
        if unchanged.is_some() || stored.source() == Source::Narrow {
            return Ok(vec![carried(stored, false)]);
        }
        let current = self.policy.shared_layer(stored.source(), stored.role(), run, self.disk);
        let current = current.or_else(|_| {
            Layer::new(stored.source(), stored.role(), Vec::new(), Default::default())
                .map(Into::into)
        })?;
        Ok(vec![carried(stored, false), carried(current, true)])
    }
}
