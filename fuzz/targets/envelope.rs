//! An envelope. As it stands it is a forgery. Read as claims and signed by a hostile agent, it
//! may open, but only as the policy allows.
#![no_main]

use leastwise_core::messages::envelope::{Message, MessageKind, TYPE};
use leastwise_fuzz::team::{NOW, Team};
use leastwise_fuzz::{assert_printable, completed, forged, pair};
use serde_json::json;

const LEAD: usize = 0;
const WORKER: usize = 1;

thread_local!(static TEAM: Team = pair());

libfuzzer_sys::fuzz_target!(|text: &str| TEAM.with(|team| {
    check(team, text, LEAD, WORKER);
    check(team, text, WORKER, LEAD);
}));

fn check(team: &Team, text: &str, from: usize, to: usize) {
    assert_printable(&team.open(to, text, NOW).unwrap_err());

    let (sender, receiver) = (&team.agents[from], &team.agents[to]);
    let (claims, attachment) = text.split_once('\n').unwrap_or((text, ""));
    let known = json!({ "chain": sender.link_digest, "iss": sender.id, "aud": receiver.id });
    let Some(claims) = completed(claims, known) else { return };
    let jws = team.key(from).sign(TYPE, &claims).unwrap();
    team.open(to, &(forged(&jws) + attachment), NOW).unwrap_err();

    let opened = team.open(to, &(jws + attachment), NOW).inspect_err(assert_printable);
    let Ok(opened) = opened else { return };
    assert_eq!(
        [&claims["iss"], &claims["aud"], &claims["run"]],
        [&*sender.id, &receiver.id, "run"]
    );
    assert!((NOW + 1..NOW + 3_600_000).contains(&opened.expires));
    let Message { kind, task, body, .. } = opened.message;
    assert!(from == LEAD || kind == MessageKind::Reply);
    if kind == MessageKind::Note {
        return;
    }
    assert_eq!(task.as_deref(), Some("scan"));
    let body = body.into_value();
    match kind {
        MessageKind::Request => {
            assert!(body.as_object().is_some_and(|body| body.keys().eq(["commit"])))
        }
        _ => assert!(body.get("verdict").is_none_or(|given| given == "pass" || given == "fail")),
    }
}
