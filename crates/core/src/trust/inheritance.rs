//! The marks that an agent starts with, and what it has from those above it.

use super::Marks;
use crate::authority::agent::Agent;
use crate::policy::Policy;
use crate::policy::sandbox::Sandbox;
use crate::refusal::Refusal;

/// Whether the request of a run that starts at this role is the user's own word.
pub fn trusts_request(policy: &Policy, role: &str) -> Result<bool, Refusal> {
    Ok(policy.role(role)?.entry == Some(true))
}

/// The same for a later turn. A reload can take trust from a live run, and can't give it any.
pub fn trusts_turn(policy: &Policy, first: &Agent, began_trusted: bool) -> Result<bool, Refusal> {
    Ok(trusts_request(policy, &first.role)? && began_trusted)
}

/// What a new agent has by its request, and by `sandbox` if it is isolated in one.
pub fn own_marks(
    policy: &Policy,
    agent: &Agent,
    sandbox: Option<&Sandbox>,
) -> Result<Marks, Refusal> {
    let by_request = agent.ancestors.is_empty() && !trusts_request(policy, &agent.role)?;
    let by_sandbox = sandbox.is_some_and(|sandbox| sandbox.taints(&policy.credentials));
    Ok(Marks { tainted: by_request || by_sandbox, private: false })
}

/// Marks pass to the children that are spawned afterwards.
pub fn child_marks(own: Marks, parent: Marks) -> Marks {
    own | parent
}

/// The agents whose results vouch to this one: itself and those above it, and never the other way.
pub(crate) fn vouching_for(agent: &Agent) -> impl Iterator<Item = &String> {
    [&agent.id].into_iter().chain(&agent.ancestors)
}
