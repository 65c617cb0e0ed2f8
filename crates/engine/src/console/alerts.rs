//! Alerts as the console shows them.

use leastwise_core::record::{Details, Record};
use leastwise_core::refusal::Refusal;
use leastwise_store::{self as store, Term, Tx};

use super::record_search::whole_id;
use super::views::roles_in;
use super::{Console, Roles};
use crate::approvals::answer_id;
use crate::monitor::alerts::{Alert, Filter, Group};
use crate::monitor::search::Search;

pub struct AlertView {
    pub alert: Alert,
    /// Those of its records that are not archived, with their questions' answers, oldest first.
    pub evidence: Vec<Record>,
    pub roles: Roles,
}

pub struct FoundAlerts {
    pub page: Vec<AlertView>,
    /// Of each outcome, whichever one was asked for.
    pub totals: Vec<(Group, usize)>,
}

impl Console {
    /// Those that were not stopped come first. `from` is the group of the filter's `before`.
    pub async fn alerts(
        &self,
        mut filter: Filter,
        from: Option<Group>,
        limit: usize,
        max_total: usize,
    ) -> Result<FoundAlerts, Refusal> {
        let work = move |tx: &mut Tx| {
            let whole = |run: String| whole_id(tx, &run, Term::RunEnding(&run));
            filter.run = filter.run.take().map(whole).transpose()?;
            let search = Search::new(tx, &filter)?;
            let total = |group| search.count(group, max_total).map(|count| (group, count));
            Ok(FoundAlerts {
                page: with_evidence(tx, search.urgent_first(from, limit)?)?,
                totals: Group::ALL.into_iter().map(total).collect::<store::Result<_>>()?,
            })
        };
        self.state.store.read(work).await
    }

    pub async fn alert(&self, id: String) -> Result<Option<AlertView>, Refusal> {
        let work =
            move |tx: &mut Tx| Alert::current(tx, &id)?.map(|alert| view(tx, alert)).transpose();
        self.state.store.read(work).await
    }
}

pub(super) fn with_evidence(tx: &Tx, alerts: Vec<Alert>) -> store::Result<Vec<AlertView>> {
    alerts.into_iter().map(|alert| view(tx, alert)).collect()
}

fn view(tx: &Tx, alert: Alert) -> store::Result<AlertView> {
    let mut evidence = Vec::<Record>::new();
    for id in &alert.evidence {
        let Some(record) = tx.record(id)? else { continue };
        let question = match &record.event.details {
            Details::Call(call) => call.approval.clone(),
            _ => None,
        };
        let answer = question.as_ref().map_or(Ok(None), |id| tx.record(&answer_id(id)))?;
        // An answer says little without the call that asked.
        let question = question.filter(|_| answer.is_some());
        let asked = question.map_or(Ok(None), |id| tx.record(&id))?.and_then(|it| it.event.cause);
        let asked = asked.map_or(Ok(None), |id| tx.record(&id))?;
        for record in asked.into_iter().chain(answer).chain([record]) {
            if evidence.iter().all(|known| known.event.id != record.event.id) {
                evidence.push(record);
            }
        }
    }
    evidence.sort_by(|one, other| one.time.cmp(&other.time));
    Ok(AlertView { roles: roles_in(tx, &evidence)?, alert, evidence })
}
