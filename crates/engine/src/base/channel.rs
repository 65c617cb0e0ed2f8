//! What a record's `by` says of a host or a person who has no named credential.

/// The holder of `host.key` or `approver.key`.
pub const API: &str = "api";
pub const CLIENT_PROMPT: &str = "client prompt";
pub const COMMAND_LINE: &str = "command line";
pub const CONSOLE: &str = "console";
pub const LIBRARY: &str = "library";

pub const ALL: [&str; 5] = [API, CLIENT_PROMPT, COMMAND_LINE, CONSOLE, LIBRARY];
