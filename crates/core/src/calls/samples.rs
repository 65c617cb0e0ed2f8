//! Calls that nobody made, with which to ask what an agent could do.

use serde_json::json;

use super::Call;
use crate::policy::Credential;
use crate::policy::sandbox::CREDENTIAL;

impl Credential {
    /// One request for each entry of `allow`, by which to tell whether an agent could make any.
    pub fn samples(&self, name: &str) -> impl Iterator<Item = Call> {
        self.allow.iter().map(move |(method, url)| Call {
            tool: CREDENTIAL.into(),
            args: json!({ "name": name, "method": method, "url": url }),
        })
    }
}
