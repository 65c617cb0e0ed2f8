//! What an agent may do, and how it came by that: layers, spawning, tokens and agents.

pub mod agent;
pub mod grant;
pub mod guards;
pub mod isolation;
pub mod layer;
pub mod lifetime;
pub mod observed;
pub mod sharing;
pub mod spawn;
pub mod token;
mod types;
mod wording;
