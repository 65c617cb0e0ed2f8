//! Messages between agents: envelopes, and the edges that they travel.

pub mod edge;
pub mod envelope;
pub mod influence;
pub mod memory;
pub mod reply;
mod types;
mod wording;
