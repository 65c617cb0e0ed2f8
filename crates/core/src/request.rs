//! Reading a request into its type, and telling why one doesn't fit.

use serde::de::value::MapDeserializer;
use serde::de::{DeserializeOwned, Error};
use serde_json::Value;

use crate::refusal::Refusal;
use crate::text::quote;

/// The refusal says whether the fault was a member that `T` doesn't have.
pub fn parse<T: DeserializeOwned>(request: Value) -> Result<T, Refusal> {
    // Read from a value, `-0` would lose its sign.
    if let Ok(fitting) = serde_json::from_str(&request.to_string()) {
        return Ok(fitting);
    }
    serde_path_to_error::deserialize(&request).map_err(|error| {
        let unknown_member = stops_at::<T>(request.clone()).is_some_and(|it| is_unknown::<T>(&it));
        let is_whole = unknown_member || error.path().iter().next().is_none();
        let (member, cause) = (quote(&error.path().to_string()), error.inner());
        let reason = if is_whole { cause.to_string() } else { format!("{member}: {cause}") };
        Refusal { unknown_member, ..Refusal::malformed(reason) }
    })
}

/// The last member that is read before `T` gives up.
fn stops_at<T: DeserializeOwned>(request: Value) -> Option<String> {
    let (Value::Object(members), mut last) = (request, None) else { return None };
    let members = members.into_iter().inspect(|(name, _)| last = Some(name.clone()));
    let _: serde_json::Error = T::deserialize(MapDeserializer::new(members)).err()?;
    last
}

fn is_unknown<T: DeserializeOwned>(name: &str) -> bool {
    let alone = MapDeserializer::new(std::iter::once((name, ())));
    matches!(T::deserialize(alone), Err(Misfit::UnknownMember))
}

/// Serde tells an error's type what went wrong, and `serde_json` keeps only the words.
#[derive(Debug, thiserror::Error)]
#[error("it doesn't fit")]
enum Misfit {
    UnknownMember,
    Other,
}

impl Error for Misfit {
    fn custom<T>(_: T) -> Self {
        Self::Other
    }

    fn unknown_field(_: &str, _: &[&str]) -> Self {
        Self::UnknownMember
    }
}
