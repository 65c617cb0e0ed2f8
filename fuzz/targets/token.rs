//! A link on each line. As it stands it is a forgery. Read as claims and signed by a hostile
//! parent, it may verify, but never for more than that parent had.
#![no_main]

use leastwise_core::authority::token::{self, TYPE};
use leastwise_core::json::digest;
use leastwise_fuzz::team::{NOW, Team};
use leastwise_fuzz::{assert_printable, completed, forged, pair};
use serde_json::json;
use std::cell::RefCell;

thread_local!(static TEAM: RefCell<Team> = RefCell::new(pair()));

libfuzzer_sys::fuzz_target!(|text: &str| TEAM.with_borrow_mut(|team| check(team, text)));

fn check(team: &mut Team, text: &str) {
    team.ledger = Default::default();
    let lines = || text.split('\n').take(3);
    assert_printable(
        &token::verify(lines().map(String::from).collect(), &team.roots()).unwrap_err(),
    );

    let (mut chain, key) = (team.chains[0].clone(), team.key(0));
    let mut parent = team.agents[0].clone();
    for line in lines() {
        let prev = chain.last().map(digest);
        let known = json!({
            "iss": parent.id,
            "prev": prev,
            "policy": parent.policy,
            "cnf": { "jwk": key.public() },
        });
        let Some(claims) = completed(line, known) else { return };
        let link = key.sign(TYPE, &claims).unwrap();
        token::verify([&chain[..], &[forged(&link)]].concat(), &team.roots()).unwrap_err();
        chain.push(link);
        let Ok(child) = team.holder(chain.clone()).inspect_err(assert_printable) else { return };
        assert!(child.level <= parent.max_grant && child.max_grant <= child.level);
        assert!(child.exp <= parent.exp && child.run == parent.run);
        assert!(child.ancestors.len() as u64 <= parent.max_depth);
        drop(child.check_current(&team.roots(), NOW));

        team.agents[1] = child.clone();
        let mut passes = |tool, args| {
            matches!(team.call(1, tool, args), leastwise_core::calls::Verdict::Allow(_))
        };
        passes(
            "app.look",
            json!({ "name": "Ada", "path": "/r/a", "url": "https://a.test/", "n": 1 }),
        );
        assert!(!passes("app.look", json!({ "name": "Eve" })) && !passes("app.wipe", json!({})));
        parent = child;
    }
}
