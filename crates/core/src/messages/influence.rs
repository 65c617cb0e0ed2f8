//! Authority follows the message: what taking in another agent's text does to its reader.

use super::envelope::Standing;
use crate::Time;
use crate::authority::agent::Agent;
use crate::authority::grant::Carried;
use crate::authority::lifetime::Status;
use crate::authority::token::Root;
use crate::refusal::{Code, Refusal};
use crate::route::Via;
use crate::trust::Marks;
use crate::trust::writers::{Writer, Writers};

/// It must be committed before the reader sees a byte of the text.
#[derive(Debug, Default)]
pub struct Influence {
    pub marks: Marks,
    /// The layers that are new to the reader, as they are stored.
    pub layers: Vec<String>,
}

impl Influence {
    /// Of a request, a note or a report. `sender` and `marks` are as they were when it wrote.
    pub fn of_message(
        sender: &Agent,
        marks: Marks,
        via: Via,
        reader: &Agent,
    ) -> Result<Self, Refusal> {
        let marks = marks | Marks { tainted: via == Via::Report, private: false };
        Self::new(marks, sender.reach(via), reader)
    }

    /// Of stored text, by its writer `id`, which was `then`. One whose token no longer verifies
    /// could cause nothing. An agent's own text passes no layer back to it.
    pub fn of_writer(
        (id, writer): (&str, &Writer),
        then: Option<&Agent>,
        reader: &Agent,
    ) -> Result<Self, Refusal> {
        let reach = match then {
            _ if id == reader.id => Vec::new(),
            Some(then) => then.reach(Via::Report),
            None => vec![Carried::of_nobody()?],
        };
        Self::new(Writers::one(id, writer.clone()).marks_for(&reader.id), reach, reader)
    }

    /// For text that stays behind a handle, where its marks wait. Its writer's reach can't.
    pub fn unread(self) -> Self {
        Self { marks: Marks::default(), ..self }
    }

    fn new(marks: Marks, reach: Vec<Carried>, reader: &Agent) -> Result<Self, Refusal> {
        let layers = reader.new_among(reach)?;
        let layers = layers.iter().map(serde_json::to_string).collect::<Result<_, _>>();
        Ok(Self { marks, layers: layers.map_err(Refusal::malformed)? })
    }
}

impl Standing {
    /// `status` is the sender's in the store, if it is there.
    pub fn of(sender: &Agent, status: Option<Status>, roots: &[Root], now: Time) -> Self {
        let token = sender.check_current(roots, now);
        match status.filter(|_| token.err().is_none_or(|why| why.code == Code::Expired)) {
            Some(Status::Active) => Self::Active,
            Some(Status::Ended | Status::Expired) => Self::Over,
            Some(Status::Revoked) | None => Self::Revoked,
        }
    }
}
