//! The way by which whatever stopped a call reached its agent. A record's `cause` is only the last
//! text that the agent took in, and anyone may have written to it since.

use leastwise_core::record::{Details, Event, Record};
use leastwise_core::refusal::{Blame, Code};
use leastwise_core::route::Via;
use leastwise_core::trust::Marks;
use leastwise_store::{Result, Tx};

use super::trace::causes_from;

/// How many agents a taint is followed through.
const MAX_HOPS: usize = 64;

/// From the first of `causes` back to the run. It is empty if those go that way already.
pub(super) fn of(tx: &Tx, causes: &[Record]) -> Result<Vec<Record>> {
    let Some(Record { event, .. }) = causes.first() else { return Ok(Vec::new()) };
    let (Some(refusal), Some(run), Some(agent)) =
        (event.details.refusal(), &event.run, &event.agent)
    else {
        return Ok(Vec::new());
    };
    let until = tx.position_of(&event.id)?.unwrap_or(0);
    let start = || Walk { tx, run, agent: agent.clone(), until, steps: Vec::new() };
    let layer = refusal.layer.as_deref();
    let mut steps = layer.map_or(Ok(Vec::new()), |layer| start().after_layer(layer))?;
    let is_tainted = matches!(&event.details, Details::Call(call) if call.marks.tainted);
    let is_for_taint = matches!(refusal.code, Code::Tainted | Code::NeedsApproval)
        && layer.is_none_or(|layer| !layer.outside);
    // No other agent's limit stopped it, so what matters is the text that may have led it there.
    let oversteps =
        matches!(refusal.code, Code::NotAllowed | Code::Constraint | Code::ProtectedPath)
            && layer.is_none_or(|layer| layer.route.is_empty());
    if is_tainted && (is_for_taint || oversteps) && is_told(&steps, causes) {
        steps = start().after_taint()?;
    }
    if is_told(&steps, causes) {
        return Ok(Vec::new());
    }
    let earlier = causes_from(tx, steps.last().and_then(|last| last.event.cause.as_deref()))?;
    // A connection stays beneath the call whose code made it.
    let is_within = |it: &&Record| {
        it.event.agent == event.agent && matches!(it.event.details, Details::Call(_))
    };
    let own = causes.iter().take(1).chain(causes.iter().skip(1).take_while(is_within));
    Ok(own.cloned().chain(steps).chain(earlier).collect())
}

/// Whether `causes` pass between the same agents.
fn is_told(steps: &[Record], causes: &[Record]) -> bool {
    let has = |test: &dyn Fn(&Event) -> bool| causes.iter().any(|cause| test(&cause.event));
    steps.iter().all(|Record { event, .. }| match &event.details {
        Details::Receive(_) => has(&|it| it.agent == event.agent && writer(it) == writer(event)),
        Details::Spawn(_) => has(&|it| it.agent == event.agent),
        _ => true,
    })
}

fn writer(event: &Event) -> Option<&str> {
    let Details::Receive(receive) = &event.details else { return None };
    receive.from.as_deref()
}

/// It goes back in time, from one agent to the one before.
struct Walk<'a> {
    tx: &'a Tx<'a>,
    run: &'a str,
    agent: String,
    /// The position at which `agent` had what is followed.
    until: i64,
    steps: Vec<Record>,
}

impl Walk<'_> {
    fn after_layer(mut self, layer: &Blame) -> Result<Vec<Record>> {
        for hop in layer.route.iter().rev() {
            let receipt = |kinds| {
                self.tx.last_receipt(self.run, (&self.agent, &hop.agent), kinds, self.until)
            };
            let step = match hop.by {
                Via::Spawn => self.tx.record(&self.agent)?,
                Via::Request => receipt(["request"; 2])?,
                Via::Note => receipt(["note", "memory"])?,
                Via::Report => receipt(["report"; 2])?,
            };
            let Some(step) = step else { break };
            self.take(step, hop.agent.clone())?;
        }
        Ok(self.steps)
    }

    fn after_taint(mut self) -> Result<Vec<Record>> {
        for _ in 0..MAX_HOPS {
            // Unless something tainted it later, it was born so, or never was.
            let marked = self.tx.marked_by(&self.agent, Marks::TAINTED)?;
            let id = marked.as_ref().unwrap_or(&self.agent);
            let is_earlier = self.tx.position_of(id)?.is_some_and(|at| at <= self.until);
            let Some(step) = self.tx.record(id)?.filter(|_| is_earlier) else { break };
            let from = match &step.event.details {
                Details::Spawn(spawn) if !spawn.marks.tainted => break,
                Details::Spawn(_) => step.event.agent.clone(),
                _ => writer(&step.event).map(String::from),
            };
            match from.filter(|from| *from != self.agent) {
                Some(from) => self.take(step, from)?,
                None => {
                    self.steps.push(step);
                    break;
                }
            }
        }
        Ok(self.steps)
    }

    /// Adds a spawn or a receipt, and the message or the write that a receipt is of.
    fn take(&mut self, step: Record, from: String) -> Result<()> {
        let source = step.event.cause.as_deref().filter(|_| writer(&step.event).is_some());
        let source = source.map_or(Ok(None), |id| self.tx.record(id))?;
        let source =
            source.filter(|it| matches!(it.event.details, Details::Message(_) | Details::Call(_)));
        self.until = self.tx.position_of(&source.as_ref().unwrap_or(&step).event.id)?.unwrap_or(0);
        self.agent = from;
        self.steps.extend([step].into_iter().chain(source));
        Ok(())
    }
}
