//! Keys, signatures, and proof that a request comes from the holder of a key.

pub mod dpop;
pub mod jws;
