//! The words of vouching, as the store keeps them and questions show them.

use serde::{Deserialize, Serialize};

use super::sources::Within;
use super::vouch::{Claim, spelling};
use crate::policy::Params;
use crate::policy::rule::VouchSource;

/// Who vouches for a value. An id is that of the record that shows it.
#[derive(Clone, Debug, PartialEq)]
pub enum Voucher {
    Request,
    /// The host says that the user picked it.
    Picked(String),
    /// A yes to this question was remembered.
    Remembered(String),
    Operator,
    /// A field of this call's result.
    Result(String),
    /// A source that the rule turns on, with the call that it rests on.
    Source(VouchSource, Option<String>),
    Nobody,
}

impl Claim {
    /// For wording only: the run's parameter that has this value, and whether it is sure to name
    /// the same thing. An id of another kind could be equal by chance.
    pub fn parameter<'a>(&self, params: &'a Params) -> Option<(&'a str, bool)> {
        let value = self.value.as_ref()?;
        let mut all = params.iter();
        let (name, _) = all.find(|(_, it)| spelling(&self.kind, it).as_ref() == Some(value))?;
        Some((name, self.is_among(params)))
    }
}

/// What a whole run knows, beside what each agent's results vouch for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Fact {
    /// The host says that the user picked this value of this kind.
    Picked(String, String),
    /// Or a link on this site.
    PickedSite(String),
    /// The link stands in a page of its own site.
    OnItsSite(String),
    /// The link stands in a result.
    Read(String),
    /// An agent made up a link to this site, which any later result could echo.
    MadeUp(String),
    /// Or links to more sites than are kept, which stands for every site.
    MadeUpMany,
}

/// One thing for which a remembered yes vouches, to the role that asked.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Covered {
    /// A target of this tool.
    Target { tool: String, kind: String, value: String, within: Within },
    /// A link in this tool's content.
    Link { tool: String, link: String },
    /// Fetching from this site, with any tool.
    Site { site: String },
    /// This tool's calls that name no target.
    Tool { tool: String },
}

/// What remembering a yes to a question would do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub covers: Vec<Covered>,
    /// Private data may go there.
    pub private: bool,
    /// It can't be remembered beyond the run, since it covers a file that makes things run.
    pub run_only: bool,
}
