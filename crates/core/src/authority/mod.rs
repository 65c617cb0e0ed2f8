//! What an agent may do, and how it came by that: layers, spawning, tokens and agents.

pub mod agent;
pub mod grant;
pub mod layer;
pub mod spawn;
pub mod token;
mod wording;
