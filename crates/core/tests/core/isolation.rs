//! What an isolated agent may not do, and the marks that an agent starts with.

use leastwise_core::authority::isolation::Custody::{Caller, Host};
use leastwise_core::authority::isolation::Isolation::{Cooperative, Isolated};
use leastwise_core::trust::Marks;
use leastwise_core::trust::inheritance::{child_marks, own_marks, trusts_turn};

use crate::led;

#[test]
fn a_childs_credential_and_key_stay_with_host_code() {
    for (isolation, asked, gives_key, expected) in [
        (Cooperative, Caller, true, Some(Caller)),
        (Cooperative, Host, false, Some(Host)),
        (Cooperative, Host, true, None),
        (Isolated, Caller, false, Some(Host)),
        (Isolated, Caller, true, None),
    ] {
        assert!(isolation.custody(asked, gives_key).ok() == expected, "{isolation:?} {gives_key}");
    }
}

#[test]
fn an_isolated_agent_is_not_believed_and_gets_no_text_without_its_marks() {
    for (isolation, expected) in [(Cooperative, true), (Isolated, false)] {
        assert_eq!(isolation.is_believed(), expected);
        assert_eq!(isolation.check_handle_for_host().is_ok(), expected);
        assert_eq!(isolation.check_listing_inbox().is_ok(), expected);
    }
}

#[test]
fn an_agent_starts_tainted_by_an_untrusted_request_its_sandbox_or_its_parent() {
    let mut team = led("
        roles.lead = { entry = 'trusted', sandbox.read = [{ path = '/code', trusted = true }] }
        roles.desk = { entry = 'untrusted', spawns = ['desk'], sandbox.read = ['/p'] }
    ");
    team.spawn(None, "desk", None).unwrap();
    team.spawn(Some(1), "desk", None).unwrap();
    let tainted = |agent: usize, is_isolated: bool| {
        let agent = &team.agents[agent];
        let (sandbox, _) = team.policy.sandbox(&agent.role, &team.params, &team.disk).unwrap();
        own_marks(&team.policy, agent, is_isolated.then_some(&sandbox)).unwrap().tainted
    };
    assert_eq!([0, 1, 2].map(|agent| tainted(agent, false)), [false, true, false]);
    assert_eq!([0, 1, 2].map(|agent| tainted(agent, true)), [false, true, true]);
    let both = child_marks(Marks::TAINTED, Marks { tainted: false, private: true });
    assert!(both.tainted && both.private);

    let turns = [(0, true), (0, false), (1, true)];
    let trusts = |(first, began): (usize, _)| trusts_turn(&team.policy, &team.agents[first], began);
    assert_eq!(turns.map(trusts), [Ok(true), Ok(false), Ok(false)]);
}
