//! Remembered answers: exactly what one covers.

use serde::{Deserialize, Serialize};

use super::pages;
use super::sources::Within;
use super::vouch::Claim;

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

impl Covered {
    pub(crate) fn of(tool: &str, claim: &Claim, is_fetch: bool) -> Option<Self> {
        let (tool, value) = (tool.to_owned(), claim.value.clone()?);
        let stays = is_fetch && claim.kind == "url" && !pages::forwards(&value);
        Some(match pages::site(&value).filter(|_| stays) {
            _ if claim.argument.is_none() => Self::Link { tool, link: value },
            Some(site) => Self::Site { site: site.into() },
            None => {
                Self::Target { tool, kind: claim.kind.clone(), value, within: claim.within.clone() }
            }
        })
    }
}
