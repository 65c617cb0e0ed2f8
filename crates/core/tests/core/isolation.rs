//! What an isolated agent may not do, and the marks that an agent starts with.

use leastwise_core::authority::isolation::Custody::{Caller, Host};
use leastwise_core::authority::isolation::Isolation::{Cooperative, Isolated};
use leastwise_core::calls::Call;
use leastwise_core::trust::inheritance::{child_marks, own_marks, trusts_turn};
use leastwise_core::trust::{Marks, Secrecy};
use serde_json::json;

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

#[test]
fn code_behind_a_private_handle_has_its_own_workspace_and_marks_an_agent_that_can_read_its_files() {
    let private = Marks { private: true, tainted: false };
    let ways = [(false, private), (true, Marks::TAINTED), (true, private)];
    let [open, handle, secret] = ways.map(|(as_handle, marks)| Secrecy::of(as_handle, marks));
    assert!(open != handle && handle != secret && secret != open);
    assert_eq!(Secrecy::of(false, Marks::TAINTED), open);

    assert_eq!([open, handle, secret].map(|way| way.marks_for(true)), [None, None, Some(private)]);
    assert_eq!(secret.marks_for(false), None);
}

#[test]
fn a_right_of_a_sandbox_or_a_server_is_no_tool() {
    let users = [(false, false), (true, false), (false, true)];
    for (tool, expected) in [
        ("fs.read", [true, true, true]),
        ("fs:resources", [true, true, true]),
        ("sandbox.exec", [true, true, true]),
        ("sandbox.egress", [false, true, false]),
        ("fs:sampling", [false, false, true]),
        ("fs:elicitation", [false, false, true]),
    ] {
        let call = Call { tool: tool.into(), args: json!({}) };
        let usable = users.map(|(sandbox, server)| call.check_user(sandbox, server).is_ok());
        assert_eq!(usable, expected, "{tool}");
    }
}
