//! Values that the user picked in the host's own interface.

use std::collections::BTreeSet;

use leastwise_core::Disk;
use leastwise_core::policy::Policy;
use leastwise_core::record::{Event, Vouch};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::{quote, suggest};
use leastwise_core::trust::sources::Fact;
use leastwise_core::trust::vouch;
use leastwise_store::{self as store, Mode, Scope, Status, Tx, ids};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Spawner;
use crate::base::disk::LocalDisk;

const MAX_PICKS: usize = 1024;

/// A value that the user picked.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Picked {
    /// The kind that the profiles give it, such as `address`.
    pub kind: String,
    /// A string or a number.
    pub value: Value,
}

impl Spawner {
    /// Vouches for values as the user's own word, for the rest of a run. It returns the record's id.
    pub async fn vouch(&self, run: &str, values: Vec<Picked>) -> Result<String, Refusal> {
        if !(1..=MAX_PICKS).contains(&values.len()) {
            return Err(Refusal::malformed(format!("vouch for 1 to {MAX_PICKS} values at once")));
        }
        let policy = self.policies.current();
        let facts =
            values.iter().map(|it| it.facts(policy)).collect::<Result<Vec<_>, _>>()?.concat();
        let (id, run) = (ids::fresh("vouch"), run.to_owned());
        let event = store::event(&id, Vouch { values: json!(values) });
        let event = Event { run: Some(run.clone()), cause: Some(run.clone()), ..event };
        let scope = Scope::run(&run);
        let work = move |tx: &mut Tx| {
            let refusal = match tx.first_agents(&run)?.pop() {
                None => Refusal::new(Code::NotFound, format!("there is no run {}", quote(&run))),
                Some(first) if first.status_at(ids::now()) != Status::Active => {
                    Refusal::new(Code::Conflict, "this run is over; open a new one")
                }
                Some(_) => {
                    tx.insert_facts(&run, &event.id, &Vec::from_iter(&facts))?;
                    return tx.append(event).map(Ok);
                }
            };
            Ok(Err(refusal))
        };
        self.state.store.write(scope, Mode::Sync, work).await?.map(|()| id)
    }
}

impl Picked {
    fn facts(&self, policy: &Policy) -> Result<Vec<Fact>, Refusal> {
        let Self { kind, value } = self;
        let tools =
            policy.servers.values().flat_map(|it| it.tools.values().chain(it.rights.values()));
        let known = BTreeSet::from_iter(tools.flat_map(|it| &it.targets).map(|(_, kind)| kind));
        if !known.contains(kind) {
            let reason = format!("no tool has a target of the kind {}", quote(kind));
            return Err(Refusal::malformed(reason).with_fix(suggest(kind, known)));
        }
        // A call's path is judged as the disk spells it.
        let value = match value.as_str().filter(|path| kind == "path" && path.starts_with('/')) {
            Some(path) => LocalDisk
                .resolve(path)
                .map_err(|cause| Refusal::malformed(format!("the path {cause}")))?
                .into(),
            None => value.clone(),
        };
        vouch::picked(policy, kind, &value).ok_or_else(|| {
            Refusal::malformed(
                "a value to vouch for must be a number, or a string of at most 4096 bytes",
            )
        })
    }
}
