//! Keys, signatures, and proof that a request comes from the holder of a key.

pub mod dpop;
mod jwk;
pub mod jws;
mod wording;
