//! Whose questions and answers someone may see and give.

use std::collections::BTreeSet;

use leastwise_core::refusal::Refusal;

use crate::base::user::check_user;

/// Anything of a user who isn't among these looks as if it didn't exist.
#[derive(Clone, Debug)]
pub enum Users {
    /// Runs that have no user too.
    All,
    Only(BTreeSet<String>),
}

impl Users {
    /// Only `user`, if one is named and is among these. It never widens them.
    pub fn narrowed(self, user: Option<String>) -> Result<Self, Refusal> {
        let Some(user) = user else { return Ok(self) };
        check_user(&user)?;
        Ok(Self::Only(self.include(Some(&user)).then_some(user).into_iter().collect()))
    }

    pub(crate) fn include(&self, user: Option<&str>) -> bool {
        match self {
            Self::All => true,
            Self::Only(users) => user.is_some_and(|user| users.contains(user)),
        }
    }
}

/// Who answers, and for whom they may.
#[derive(Clone, Debug)]
pub struct Approver {
    /// Of the credential, or else of the channel.
    pub name: String,
    pub users: Users,
}

impl Approver {
    pub fn narrowed(self, user: Option<String>) -> Result<Self, Refusal> {
        Ok(Self { users: self.users.narrowed(user)?, ..self })
    }
}

/// A channel, which answers for everyone.
impl From<&'static str> for Approver {
    fn from(channel: &'static str) -> Self {
        Self { name: channel.into(), users: Users::All }
    }
}
