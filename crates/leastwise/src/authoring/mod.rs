//! Help with writing a policy: drafting a first one, and answering questions about one.

pub mod analysis;
mod edit;
mod guess;
pub mod init;
pub mod outline;
pub mod profile;
