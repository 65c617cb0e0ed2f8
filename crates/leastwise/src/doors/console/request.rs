//! What a page reads from its URL.

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use leastwise_core::refusal::Refusal;
use leastwise_engine::approvals::MAX_TOGETHER;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::page::Failure;

/// Text that could be an id. Nothing else reaches the store.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Id(pub String);

impl TryFrom<String> for Id {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let fits = text.len() <= 200
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
        fits.then_some(Self(text)).ok_or("that is not an id")
    }
}

/// Some ids, with commas between them.
#[derive(Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Ids(pub Vec<String>);

impl TryFrom<String> for Ids {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let ids = text.split(',').map(|id| Id::try_from(id.to_owned()).map(String::from));
        let ids = ids.collect::<Result<Vec<_>, _>>()?;
        (ids.len() <= MAX_TOGETHER).then_some(Self(ids)).ok_or("those are too many ids")
    }
}

impl From<Id> for String {
    fn from(Id(id): Id) -> Self {
        id
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        Path::from_request_parts(parts, state)
            .await
            .map(|Path(id)| id)
            .map_err(|_| Failure::missing("page"))
    }
}

pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let query = serde_urlencoded::from_str(parts.uri.query().unwrap_or_default());
        Ok(Self(query.map_err(Refusal::malformed)?))
    }
}
