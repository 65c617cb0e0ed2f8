//! Where a layer comes from, and the route by which it reached its holder.

use serde::{Deserialize, Serialize};

/// Where a layer's rules come from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// What a role may use itself.
    Own,
    /// What a role may cause, itself or through others.
    Reach,
    /// What a parent chose to leave its child. An agent wrote it, so it vouches for nothing.
    Narrow,
}

/// One agent that passed a layer on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hop {
    pub agent: String,
    pub role: String,
    pub by: Via,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Spawn,
    Request,
    Note,
    Report,
}
