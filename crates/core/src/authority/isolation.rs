//! What an isolated agent may not do, since its requests come from code that nobody vouches for.

use crate::refusal::{Code, Refusal};

/// Where an agent's requests come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Isolation {
    /// From the host's own code.
    Cooperative,
    /// From a program in its own sandbox.
    Isolated,
}

/// Who gets a child's credential.
#[derive(Clone, Copy, PartialEq)]
pub enum Custody {
    /// The caller, which is host code.
    Caller,
    /// Nobody yet: a model asked. The host can fetch it.
    Host,
    /// Nobody, ever: it is isolated. So is any agent whose role has a `command`.
    Sandbox,
}

impl Isolation {
    /// Who gets the credential of its child. A key of the parent's choice would make the child the
    /// parent's own, wherever the code for that runs.
    pub fn custody(self, asked: Custody, gives_key: bool) -> Result<Custody, Refusal> {
        let custody = if self == Self::Isolated { Custody::Host } else { asked };
        if gives_key && custody != Custody::Caller {
            return Err(Refusal::new(Code::Forbidden, "only the host may give a child a key"));
        }
        Ok(custody)
    }

    /// The arguments of a host's tool go back to the caller, with the handles' text in them.
    pub fn check_handle_for_host(self) -> Result<(), Refusal> {
        let reason = "an isolated agent can't give a handle to a tool that it runs itself";
        self.only_if_cooperative(Refusal::new(Code::MisplacedHandle, reason))
    }

    /// An envelope is signed and not encrypted, so its text could be read without its layers.
    pub fn check_listing_inbox(self) -> Result<(), Refusal> {
        let reason = "an isolated agent may not list unopened messages";
        self.only_if_cooperative(
            Refusal::new(Code::Forbidden, reason).with_fix("use POST /v1/inbox/open"),
        )
    }

    /// Whether its word counts: for what a host tool's result vouches for, and for a person's
    /// answer at its client's prompt.
    pub fn is_believed(self) -> bool {
        self == Self::Cooperative
    }

    fn only_if_cooperative(self, refusal: Refusal) -> Result<(), Refusal> {
        self.is_believed().then_some(()).ok_or(refusal)
    }
}
