//! How many questions an agent may put to a person.

use leastwise_core::calls::Call;
use leastwise_core::calls::questions::{Unwelcome, check_room};
use serde_json::json;

use crate::led;

/// A lineage is a letter for each agent. The first is spawned at position 0, the next at 10.
fn has_room(lineage: &str, asked: &[(&str, i64, usize)]) -> bool {
    let ids = |lineage: &str| Vec::from_iter(lineage.chars().map(String::from));
    let all = asked.iter().flat_map(|(by, position, count)| {
        (0..*count).map(|_| Unwelcome { lineage: ids(by), position: *position })
    });
    let spawned = Vec::from_iter(ids(lineage).into_iter().zip((0..).step_by(10)));
    check_room(&spawned, &Vec::from_iter(all), 2).is_ok()
}

#[test]
fn a_child_starts_with_the_questions_that_its_parent_had_at_the_spawn() {
    assert!(has_room("ab", &[("ab", 11, 1), ("ac", 11, 2)]));
    assert!(!has_room("ab", &[("ab", 11, 2)]));
    assert!(!has_room("ab", &[("a", 9, 1), ("ab", 11, 1)]));
    assert!(has_room("ab", &[("a", 10, 2)]));
}

#[test]
fn a_subtree_takes_at_most_half_of_what_the_one_around_it_may() {
    assert!(has_room("ab", &[("ac", 11, 19), ("a", 11, 2)]) && !has_room("ab", &[("ac", 11, 20)]));
    assert!(has_room("a", &[("ac", 11, 20)]));
    assert!(has_room("abc", &[("abd", 21, 9), ("ae", 21, 9)]));
    assert!(!has_room("abc", &[("abd", 21, 10)]));
}

#[test]
fn an_approval_is_bound_to_the_agent_the_tool_the_arguments_and_the_policy() {
    let [before, after] =
        ["trusted", "untrusted"].map(|entry| led(&format!("[roles.lead]\nentry = '{entry}'")));
    let digests = [
        ("a", "app.mail", 1, &before),
        ("b", "app.mail", 1, &before),
        ("a", "app.post", 1, &before),
        ("a", "app.mail", 2, &before),
        ("a", "app.mail", 1, &after),
        ("a", "app.mail", 1, &before),
    ]
    .map(|(agent, tool, to, team)| {
        Call { tool: tool.into(), args: json!({ "to": to }) }.approval_digest(agent, &team.policy)
    });
    let same = digests.each_ref().map(|digest| *digest == digests[0]);
    assert_eq!(same, [true, false, false, false, false, true]);
}
