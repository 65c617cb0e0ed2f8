//! While an agent lives: how it stands, who may end it, and which edges and children it has.

use super::agent::Agent;
use super::wording;
use crate::Time;
use crate::policy::{Outline, Policy};
use crate::refusal::{Code, Refusal};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Active,
    Expired,
    Ended,
    Revoked,
}

impl Status {
    pub fn parse(name: &str) -> Self {
        [Self::Active, Self::Ended]
            .into_iter()
            .find(|status| status.name() == name)
            .unwrap_or(Self::Revoked)
    }

    pub fn at(self, now: Time, expires: Time) -> Self {
        if self == Self::Active && now >= expires { Self::Expired } else { self }
    }

    pub fn check(self) -> Result<(), Refusal> {
        match self {
            Self::Active => Ok(()),
            Self::Expired => Err(wording::expired()),
            Self::Ended => Err(Refusal::new(Code::Ended, "this agent, or one above it, has ended")),
            Self::Revoked => {
                Err(Refusal::new(Code::Revoked, "this agent, or one above it, was revoked"))
            }
        }
    }
}

impl Agent {
    /// An agent may end itself, and revoke one beneath it.
    pub fn ending_of(&self, target: &Self) -> Result<Status, Refusal> {
        match target.id == self.id {
            true => Ok(Status::Ended),
            false if target.ancestors.contains(&self.id) => Ok(Status::Revoked),
            false => Err(wording::may_not_end()),
        }
    }

    /// Refuses an edge that today's policy has, and that `born_as`, the agent's role at its spawn,
    /// had not. One that today's policy lacks is refused where it is used.
    pub fn check_was_edge(
        &self,
        policy: &Policy,
        born_as: Option<&Outline>,
        code: Code,
        has: impl Fn(&Outline) -> bool,
    ) -> Result<(), Refusal> {
        let is_today = policy.roles.get(&self.role).is_some_and(|role| has(&role.outline()));
        if is_today && !born_as.is_some_and(has) {
            return Err(wording::edge_is_new(code));
        }
        Ok(())
    }

    pub fn check_room_for_child(&self, policy: &Policy, live: u64) -> Result<(), Refusal> {
        let most = policy.role(&self.role)?.max_children;
        if live >= most {
            return Err(wording::too_many_children(most));
        }
        Ok(())
    }
}
