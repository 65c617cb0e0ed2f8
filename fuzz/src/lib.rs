//! What the fuzz targets share. The runtime's parsers are private, so they are included by path.

#[path = "../../crates/engine/src/egress/head.rs"]
pub mod head;
#[path = "../../crates/engine/src/base/disk/spelling.rs"]
pub mod spelling;
#[path = "../../crates/core/tests/core/team.rs"]
pub mod team;

use leastwise_core::signing::jws::Key;
use leastwise_core::text::printable;
use serde_json::{Map, Value};

/// A lead and its worker.
pub fn pair() -> team::Team {
    let mut team = team::Team::new(include_str!("../seeds/policy/pair.toml").into()).unwrap();
    team.spawn(None, "lead", None).unwrap();
    team.spawn(Some(0), "worker", None).unwrap();
    team
}

/// The object in `text`, with those members of `unguessable` that it lacks.
pub fn completed(text: &str, unguessable: Value) -> Option<Value> {
    let mut claims: Map<String, Value> = serde_json::from_value(unguessable).ok()?;
    claims.extend(serde_json::from_str::<Map<_, _>>(text).ok()?);
    Some(claims.into())
}

/// The header and claims of a JWS, with a signature that a stranger made.
pub fn forged(jws: &str) -> String {
    let strangers = Key::from_seed(&[9; 32]).sign("x", &jws).unwrap();
    format!("{}.{}", jws.rsplit_once('.').unwrap().0, strangers.rsplit_once('.').unwrap().1)
}

/// An error may have several lines, and nothing else that steers a terminal.
pub fn assert_printable(error: &impl ToString) {
    error.to_string().split('\n').for_each(|line| assert_eq!(printable(line), line));
}
