//! A refusal as an HTTP response.

use axum::Json;
use axum::http::header::{CONNECTION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use leastwise_core::refusal::{Code, Refusal};
use schemars::JsonSchema;
use serde::Serialize;

/// It is sent as `application/problem+json`.
pub struct Problem(pub Refusal);

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Problem")]
pub struct ProblemBody {
    status: u16,
    /// For the model: fixed text that repeats nothing untrusted.
    title: String,
    /// The stable name of the cause.
    code: &'static str,
    /// For the operator.
    detail: String,
    /// The id of the refusal's record.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    /// With `signature_needed`: a JWS that lacks its signature.
    #[serde(skip_serializing_if = "Option::is_none")]
    sign: Option<String>,
    /// With `signature_needed`: what to send back, beside `signed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    draft: Option<String>,
}

pub type Answer<T> = Result<T, Problem>;

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = match self.0.code {
            Code::Malformed
            | Code::BadEnvelope
            | Code::BadBody
            | Code::BadParams
            | Code::UnknownRole => StatusCode::BAD_REQUEST,
            Code::Unauthenticated
            | Code::Expired
            | Code::Ended
            | Code::Revoked
            | Code::BadProof
            | Code::BadToken => StatusCode::UNAUTHORIZED,
            Code::SignatureNeeded => StatusCode::PRECONDITION_REQUIRED,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Code::Conflict | Code::Replayed => StatusCode::CONFLICT,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::NotRememberable => StatusCode::UNPROCESSABLE_ENTITY,
            Code::LimitExceeded => StatusCode::TOO_MANY_REQUESTS,
            Code::StoreUnavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::FORBIDDEN,
        };
        let (sign, draft) =
            self.0.unsigned.clone().map(|unsigned| (unsigned.sign, unsigned.draft)).unzip();
        let challenge = match self.0.code {
            Code::BadProof => r#"DPoP error="invalid_dpop_proof", algs="Ed25519 EdDSA""#,
            Code::Unauthenticated => r#"Bearer realm="leastwise", DPoP algs="Ed25519 EdDSA""#,
            _ => {
                r#"Bearer error="invalid_token", DPoP error="invalid_token", algs="Ed25519 EdDSA""#
            }
        };
        let body = ProblemBody {
            status: status.as_u16(),
            title: self.0.for_model(),
            code: self.0.code.name(),
            detail: self.0.to_string(),
            id: self.0.record,
            sign,
            draft,
        };
        let mut response =
            (status, [(CONTENT_TYPE, "application/problem+json")], Json(body)).into_response();
        // The body may be unread, and then the connection can't be used again.
        // A signature is asked for only once it was read, and the client is about to come back.
        if status != StatusCode::PRECONDITION_REQUIRED {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
        }
        response
    }
}
