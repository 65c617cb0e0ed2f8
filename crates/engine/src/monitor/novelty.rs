//! Each role's baseline, and what departs from it.
//!
//! A feature is a thing that an agent did, with an amount: 1 for using a tool, and for volumes the
//! count so far. The baseline holds the greatest amount of each.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use leastwise_core::messages::envelope::MessageKind;
use leastwise_core::record::{Details, Event, Verdict};
use leastwise_store::{Result, Tx};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Sign;
use super::alerts::Kind;

/// Stands among the features: how many runs in a row have shown nothing new.
const QUIET_RUNS: &str = "quiet runs";
/// A chain is known by its last few roles, or a long chat would never repeat one.
const CHAIN: usize = 3;
/// An amount departs sharply past this many times the peak, and this much more.
const SHARP: (i64, i64) = (4, 20);

#[derive(Clone, Serialize, Deserialize)]
struct Tally {
    run: String,
    role: String,
    /// The roles through which it was last directed, ending with its own.
    chain: Vec<String>,
    /// Whether its run began while its role was learning.
    learning: bool,
    calls: i64,
    messages: i64,
    spawns: i64,
}

/// Those of one run that a record has touched, each with whether it has changed.
pub(super) struct Tallies<'a>(HashMap<String, (Tally, bool)>, &'a str);

impl<'a> Tallies<'a> {
    pub fn of(run: &'a str) -> Self {
        Self(HashMap::new(), run)
    }

    fn get(&mut self, tx: &Tx, agent: &str) -> Result<Option<&mut (Tally, bool)>> {
        Ok(match self.0.entry(agent.into()) {
            Entry::Occupied(known) => Some(known.into_mut()),
            Entry::Vacant(place) => {
                parse(tx.tally(self.1, agent)?).map(|tally| place.insert((tally, false)))
            }
        })
    }

    pub fn role(&mut self, tx: &Tx, agent: &str) -> Result<Option<String>> {
        Ok(self.get(tx, agent)?.map(|(tally, _)| tally.role.clone()))
    }

    fn chain_through(&mut self, tx: &Tx, agent: &str, to: &str) -> Result<Vec<String>> {
        let mut chain =
            self.get(tx, agent)?.map(|(tally, _)| tally.chain.clone()).unwrap_or_default();
        chain.push(to.into());
        Ok(chain.split_off(chain.len().saturating_sub(CHAIN)))
    }

    pub fn save(self, tx: &Tx) {
        let changed = self.0.iter().filter(|(_, (_, changed))| *changed);
        changed.for_each(|(agent, (tally, _))| tally.save(tx, agent));
    }
}

impl Tally {
    fn save(&self, tx: &Tx, agent: &str) {
        if let Ok(body) = serde_json::to_string(self) {
            tx.put_tally(agent, &self.run, &self.role, &body);
        }
    }
}

fn parse(body: Option<String>) -> Option<Tally> {
    serde_json::from_str(&body?).ok()
}

/// Peaks that were read before. A peak only grows, so these settle all that is usual.
#[derive(Default)]
pub(super) struct Baseline(Mutex<HashMap<(String, String), i64>>);

impl Baseline {
    pub fn forget(&self) {
        self.0.lock().clear();
    }

    pub fn observe(
        &self,
        tx: &Tx,
        tallies: &mut Tallies,
        event: &Event,
        learn: i64,
    ) -> Result<Vec<Sign>> {
        let details = &event.details;
        // What only observing let through is no more usual than what was refused. But a child that
        // was spawned so exists, and must be known.
        let is_waived = details.would().is_some() && !matches!(details, Details::Spawn(_));
        if details.verdict() != Some(Verdict::Allow) || is_waived {
            return Ok(Vec::new());
        }
        let agent = event.agent.as_deref().unwrap_or_default();
        let directed = match details {
            Details::Spawn(_) => Some(enrol(tx, tallies, event, learn)?),
            // A chain is of those who direct.
            Details::Receive(taken)
                if !matches!(
                    details.message_kind(),
                    Some(MessageKind::Reply | MessageKind::Report)
                ) =>
            {
                let role = tallies.role(tx, agent)?.unwrap_or_default();
                Some(tallies.chain_through(tx, taken.from.as_deref().unwrap_or_default(), &role)?)
            }
            _ => None,
        };
        let recipient = match details {
            Details::Message(sent) => tallies.role(tx, sent.to.as_deref().unwrap_or_default())?,
            _ => None,
        };
        let Some((tally, changed)) = tallies.get(tx, agent)? else { return Ok(Vec::new()) };
        *changed = true;
        let count = |counter: &mut i64| {
            *counter += 1;
            *counter
        };
        let features = match (details, directed) {
            (Details::Call(call), _) => {
                vec![(format!("tool {}", call.tool), 1), ("calls".into(), count(&mut tally.calls))]
            }
            (Details::Spawn(_), Some(chain)) => vec![
                (format!("spawn {}", chain.join(" > ")), 1),
                ("spawns".into(), count(&mut tally.spawns)),
            ],
            (Details::Receive(_), Some(chain)) => {
                tally.chain = chain;
                vec![(format!("chain {}", tally.chain.join(" > ")), 1)]
            }
            (Details::Message(sent), _) => {
                let shape = [
                    sent.message.map_or("", MessageKind::name),
                    sent.task.as_deref().unwrap_or_default(),
                    "to",
                    &recipient.unwrap_or_default(),
                ]
                .join(" ")
                .replace("  ", " ");
                let kib = (sent.bytes.unwrap_or(0) / 1024) as i64 + 1;
                vec![
                    (format!("KiB in a {shape}"), kib),
                    ("messages".into(), count(&mut tally.messages)),
                ]
            }
            _ => Vec::new(),
        };
        features
            .into_iter()
            .filter_map(|(feature, amount)| {
                self.judge(tx, tally, feature, amount, learn).transpose()
            })
            .collect()
    }

    fn judge(
        &self,
        tx: &Tx,
        tally: &Tally,
        feature: String,
        amount: i64,
        learn: i64,
    ) -> Result<Option<Sign>> {
        let is_usual =
            |peak: &i64| amount <= if tally.learning { *peak } else { peak * SHARP.0 + SHARP.1 };
        let key = (tally.role.clone(), feature);
        if self.0.lock().get(&key).is_some_and(is_usual) {
            return Ok(None);
        }
        let ((role, feature), peak) = (&key, tx.peak(&key.0, &key.1)?);
        if let Some(peak) = peak.filter(is_usual) {
            self.0.lock().insert(key, peak);
            return Ok(None);
        }
        if tally.learning {
            tx.hold_roles()?;
            if peak.is_none() && tx.peak(role, QUIET_RUNS)? < Some(learn) {
                tx.put_peak(role, QUIET_RUNS, 0)?;
            }
            return teach(tx, role, feature, amount).map(|()| None);
        }
        let summary = match peak {
            Some(peak) => {
                format!("reached {amount} {feature}, where at most {peak} is usual for its role")
            }
            // The thing that was counted is new too, and says more.
            None if ["calls", "spawns", "messages"].contains(&feature.as_str())
                && amount <= SHARP.1 =>
            {
                return Ok(None);
            }
            None => format!(
                "did something that is new for its role: {}",
                feature.trim_start_matches("KiB in a ")
            ),
        };
        Ok(Some(Sign { kind: Kind::Novelty, summary, lesson: Some((key.1, amount)) }))
    }
}

/// Starts a new agent's tally, and returns its chain.
fn enrol(tx: &Tx, tallies: &mut Tallies, spawn: &Event, learn: i64) -> Result<Vec<String>> {
    let run = spawn.run.as_deref().unwrap_or_default();
    let role = spawn.details.role().unwrap_or_default();
    let learning = match parse(tx.tally_of_role(run, role)?) {
        Some(sibling) => sibling.learning,
        None if tx.peak(role, QUIET_RUNS)?.unwrap_or(0) >= learn => false,
        None => {
            tx.hold_roles()?;
            let quiet = tx.peak(role, QUIET_RUNS)?.unwrap_or(0);
            (quiet < learn).then(|| tx.put_peak(role, QUIET_RUNS, quiet + 1)).transpose()?.is_some()
        }
    };
    let chain = tallies.chain_through(tx, spawn.agent.as_deref().unwrap_or_default(), role)?;
    let tally = Tally {
        run: run.into(),
        role: role.into(),
        chain,
        learning,
        calls: 0,
        messages: 0,
        spawns: 0,
    };
    tally.save(tx, &spawn.id);
    Ok(tally.chain)
}

/// Peaks are rounded up, so that a count that is still growing is seldom written.
pub(super) fn peak_for(amount: i64) -> i64 {
    amount.unsigned_abs().next_power_of_two() as i64
}

pub(super) fn teach(tx: &Tx, role: &str, feature: &str, amount: i64) -> Result<()> {
    let peak = peak_for(amount);
    tx.hold_roles()?;
    tx.put_peak(role, feature, peak.max(tx.peak(role, feature)?.unwrap_or(0)))
}
