//! Text carries its writer by every route: a file, a handle, a mount, or the host's word.
//!
//! Reading such text is a report from each writer, committed before the reader sees a byte of it.

use std::sync::Arc;

use leastwise_core::authority::agent::Agent;
use leastwise_core::authority::isolation::Isolation;
use leastwise_core::calls::Delivery;
use leastwise_core::messages::envelope::MessageKind;
use leastwise_core::messages::influence::Influence;
use leastwise_core::record::{self, Event, Verdict};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::quote;
use leastwise_core::trust::writers::{Places, Writer, Writers};
use leastwise_store::{Mode, Scope, Tx, ids};

use super::Content;
use crate::agents::{Attempt, Principal};

/// How many agents the host may name as the possible writers of one text.
const MAX_NAMED: usize = 1024;

/// How a text came to its reader.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Carrier {
    File,
    Mount,
    Handle,
    Memory,
    External,
    /// Code that runs from a handle. The agent doesn't see it, so the marks stay in the handle.
    Code,
}

impl Carrier {
    fn recorded(self) -> record::Carrier {
        match self {
            Self::File => record::Carrier::File,
            Self::Mount => record::Carrier::Mount,
            Self::Handle | Self::Code => record::Carrier::Handle,
            Self::Memory => record::Carrier::Memory,
            Self::External => record::Carrier::Text,
        }
    }
}

impl Content {
    /// Does something for an agent. An isolated one may have read its mounts since it last acted.
    pub(crate) async fn attempt<T, E, F>(
        &self,
        principal: &Principal,
        work: impl FnMut(Arc<Agent>) -> F,
    ) -> Result<T, E>
    where
        E: From<Refusal>,
        F: Future<Output = Result<Attempt<T>, E>>,
    {
        if principal.isolation() == Isolation::Isolated {
            self.follow_mounts(principal).await?;
        }
        self.agents.retry(principal, work).await
    }

    pub(crate) async fn take_reports(
        &self,
        reader: &Principal,
        writers: &Writers,
        via: Carrier,
    ) -> Result<(), Refusal> {
        if writers.is_empty() {
            return Ok(());
        }
        let new = writers.beyond(&reader.informed.lock());
        for (id, writer) in new.iter() {
            self.agents
                .retry(reader, |agent| self.take_report(reader, agent, id, writer, via))
                .await?;
        }
        if via != Carrier::Code {
            reader.informed.lock().add(&new);
        }
        Ok(())
    }

    async fn take_report(
        &self,
        reader: &Principal,
        agent: Arc<Agent>,
        id: &str,
        writer: &Writer,
        via: Carrier,
    ) -> Result<Attempt<()>, Refusal> {
        let then = if id == agent.id { None } else { self.as_it_wrote(id, writer).await? };
        let influence = Influence::of_writer((id, writer), then.as_deref(), &agent)?;
        let influence = if via == Carrier::Code { influence.unread() } else { influence };
        let marks = influence.marks;
        if influence.layers.is_empty() && reader.has_marks(marks) {
            return Ok(Some(()));
        }
        let details = record::Receive {
            from: Some(id.into()),
            message: Some(record::Received::Message(MessageKind::Report)),
            via: Some(via.recorded()),
            decision: Verdict::Allow,
            result_marks: marks,
            layers_added: Some(influence.layers.len()),
            ..Default::default()
        };
        let event = reader.event(&ids::fresh("report"), details);
        let event = Event { cause: Some(writer.record.clone()), ..event };
        let work = move |tx: &mut Tx| {
            let Some(row) = tx.agent(&agent.id)?.filter(|row| row.layers == agent.later.count)
            else {
                return Ok(None);
            };
            if influence.layers.is_empty() && row.marks.covers(marks) {
                return Ok(Some(()));
            }
            tx.influence(&agent.id, &influence, &event.id)?;
            tx.append(event).map(Some)
        };
        let taken = self.state.store.write(Scope::run(&reader.run), Mode::Sync, work).await?;
        if taken.is_some() {
            reader.note_marks(marks);
            self.agents.refresh(reader).await?;
        }
        Ok(taken)
    }

    /// None if its token no longer verifies.
    async fn as_it_wrote(&self, id: &str, writer: &Writer) -> Result<Option<Arc<Agent>>, Refusal> {
        let agents = &self.agents;
        let then =
            async { agents.with_first_layers(&*agents.principal(id).await?, writer.layers).await };
        match then.await {
            Err(refusal) if refusal.code == Code::StoreUnavailable => Err(refusal),
            then => Ok(then.ok()),
        }
    }

    /// Looks again once a call has its result, since a write decided after it may have landed
    /// first.
    pub(crate) async fn follow_result(
        &self,
        reader: &Principal,
        delivery: &mut Delivery,
    ) -> Result<(), Refusal> {
        let writers = self.follow(reader, delivery.places.clone()).await?;
        delivery.marks = delivery.marks | writers.marks_for(&reader.id);
        delivery.writers.add(&writers);
        match delivery.as_handle {
            true => Ok(()),
            false => self.take_reports(reader, &writers, Carrier::File).await,
        }
    }

    /// A sandbox sees what others write into its mounts while it runs.
    pub(crate) async fn follow_mounts(&self, reader: &Principal) -> Result<(), Refusal> {
        let mounted = reader.mounted.lock().clone();
        self.take_reports(reader, &self.follow(reader, mounted).await?, Carrier::Mount).await
    }

    async fn follow(&self, reader: &Principal, places: Places) -> Result<Writers, Refusal> {
        if places.is_empty() {
            return Ok(Writers::default());
        }
        let (run, moves) = (reader.run.clone(), places.can_move());
        let work = move |tx: &mut Tx| {
            let flow = places.flow(|place| tx.writers(&run, place))?;
            for (place, moved) in &flow.written {
                tx.note_writers(&run, place, moved, false)?;
            }
            Ok(flow.read)
        };
        match moves {
            true => self.state.store.write(Scope::run(&reader.run), Mode::Sync, work).await,
            false => self.state.store.read_run(&reader.run, work).await,
        }
    }

    /// Agents of the reader's run, as they are now.
    pub(crate) async fn named_writers(
        &self,
        reader: &Principal,
        mut named: Vec<String>,
    ) -> Result<Writers, Refusal> {
        if named.len() > MAX_NAMED {
            let reason = format!("`from` may name at most {MAX_NAMED} agents");
            return Err(Refusal::new(Code::TooLarge, reason));
        }
        named.retain(|id| *id != reader.id);
        let run = reader.run.clone();
        let work = move |tx: &mut Tx| {
            let mut writers = Writers::default();
            for id in named {
                let Some(row) = tx.agent(&id)?.filter(|row| row.run == run) else {
                    let reason = format!("this run has no agent {}", quote(&id));
                    return Ok(Err(Refusal::new(Code::NotFound, reason)));
                };
                writers.add(&Writers::one(&row.id, row.as_writer(&row.cause)));
            }
            Ok(Ok(writers))
        };
        self.state.store.read(work).await?
    }
}
