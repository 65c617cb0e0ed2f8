//! Putting a missing or bad signature into words. Nothing here decides.

use crate::refusal::{Code, Refusal, Unsigned};

/// `sign` is the JWS that lacks its signature.
pub(super) fn signature_needed(sign: String) -> Refusal {
    let reason = "this agent has its own key, so it must sign this";
    let fix = "send the request again with `draft`, and with the JWS of `sign` added to `signed`";
    let unsigned = Some(Box::new(Unsigned { sign, draft: String::new() }));
    Refusal { unsigned, ..Refusal::new(Code::SignatureNeeded, reason).with_fix(fix) }
}

pub(super) fn bad_signature(failure: &str) -> Refusal {
    Refusal::new(Code::BadSignature, format!("what the agent signed {failure}"))
}
