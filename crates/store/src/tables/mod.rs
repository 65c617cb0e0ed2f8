//! What a transaction can read and write, in one file for each group of tables.

mod access;
mod agents;
mod alerts;
mod answered;
mod answers;
mod approvals;
mod archive;
mod calls;
mod charges;
mod console;
mod facts;
mod journal;
mod messages;
mod pins;
mod records;
mod run_secrets;
mod runs;
mod search;
mod tickets;
mod trust;
mod upkeep;
mod writers;

pub use access::MAX_SESSIONS;
pub use agents::AgentRow;
pub use alerts::WebhookDelivery;
pub use answers::AnswerRow;
pub use approvals::{ApprovalRow, ApprovalStatus};
pub use calls::RecordedPermit;
pub use console::{ConsoleLogin, ConsoleToken};
pub use leastwise_core::authority::lifetime::Status;
pub use messages::Letter;
pub use pins::Pin;
pub use records::{RecordRow, event};
pub use search::{Class, IndexStep, Span, Term, Within, words};
pub use trust::{MAX_VOUCHES, vouch_key};
