//! Reading the runs that `learn` was given, with the observed ones apart from the enforced.

use std::collections::BTreeSet;

use leastwise_core::policy::Policy;
use leastwise_core::record::{Details, Record};
use leastwise_engine::audit::history::History;
use leastwise_engine::base::state::State;
use leastwise_engine::pins;
use serde_json::Value;

use crate::Error;
use crate::authoring::analysis::learn::replay::Observed;
use crate::authoring::analysis::learn::usage::Usage;

/// They are held in memory, since they are played several times.
const MAX_OBSERVED_RECORDS: usize = 200_000;

#[derive(Default)]
pub(super) struct Runs {
    pub enforced: Usage,
    pub observed: Observed,
    /// When the newest run was opened, and whether it was observed.
    newest: (String, bool),
    /// The observed runs that were opened under the policy as it stands.
    current: BTreeSet<String>,
    held: usize,
}

impl Runs {
    /// `None` among the chosen stands for every run.
    pub async fn read(
        state: &State,
        policy: &Policy,
        chosen: BTreeSet<Option<String>>,
    ) -> Result<Self, Error> {
        let mut runs = Self::default();
        for run in chosen {
            let mut history = History::open(state, None, run).await?;
            while let page @ [_, ..] = &history.next_page().await?[..] {
                page.iter().for_each(|row| _ = runs.add(policy, &row.body));
            }
        }
        if runs.are_observed() {
            if runs.held > MAX_OBSERVED_RECORDS {
                let most = format!("{MAX_OBSERVED_RECORDS} records of observed runs");
                return Err(Error::setup(format!("`learn` takes at most {most}; name fewer runs")));
            }
            let schemas = pins::list(state).await?.into_iter().filter_map(|pin| {
                let definition: Value = serde_json::from_str(&pin.pinned).ok()?;
                Some((pin.tool, definition.get("inputSchema")?.clone()))
            });
            runs.observed.schemas.extend(schemas);
        }
        Ok(runs)
    }

    /// One kind of run loosens a policy and the other tightens it, so the newest run decides.
    pub fn are_observed(&self) -> bool {
        self.newest.1
    }

    /// How many runs are of the other kind.
    pub fn left_out(&self) -> usize {
        if self.are_observed() { self.enforced.params.len() } else { self.observed.runs.len() }
    }

    fn add(&mut self, policy: &Policy, body: &str) -> Option<()> {
        let Record { time, event, .. } = serde_json::from_str(body).ok()?;
        let observed = event.is_observed();
        if matches!(event.details, Details::Run(_)) && time >= self.newest.0 {
            self.newest = (time, observed);
        }
        if !observed {
            self.enforced.add(&event);
            return Some(());
        }
        let run = event.run.clone()?;
        match &event.details {
            Details::Run(opened) if opened.policy.as_ref() == Some(&policy.digest) => {
                self.current.insert(run.clone());
            }
            Details::Call(call) if call.would.is_none() && self.current.contains(&run) => {
                self.observed.passed.insert(event.id.clone());
            }
            _ => {}
        }
        self.held += 1;
        let events = self.observed.runs.entry(run).or_default();
        events.extend((self.held <= MAX_OBSERVED_RECORDS).then_some(event));
        Some(())
    }
}
