//! How an agent stands, who may end it, and which edges and children it has.

use leastwise_core::authority::lifetime::Status::{self, Active, Ended, Expired, Revoked};
use leastwise_core::messages::envelope::Standing;
use leastwise_core::policy::Outline;
use leastwise_core::refusal::Code;

use crate::led;
use crate::team::{NOW, Team};

fn team() -> Team {
    led("roles.lead = { entry = 'trusted', spawns = ['lead'], max_children = 2, ttl = '1m' }")
}

#[test]
fn only_an_active_agent_acts_and_an_unknown_status_counts_as_revoked() {
    let all = [Active, Expired, Ended, Revoked];
    let codes = all.map(|status| status.check().err().map(|why| why.code));
    assert_eq!(codes, [None, Some(Code::Expired), Some(Code::Ended), Some(Code::Revoked)]);
    assert_eq!(
        ["active", "ended", "revoked", ""].map(Status::parse),
        [Active, Ended, Revoked, Revoked]
    );
    assert_eq!(all.map(|status| status.at(9, 10)), all);
    assert_eq!(all.map(|status| status.at(10, 10)), [Expired, Expired, Ended, Revoked]);
}

#[test]
fn a_sender_counts_as_revoked_with_its_root_key_and_not_for_having_expired() {
    let team = team();
    let of = |status, roots: &[_], now| Standing::of(&team.agents[0], status, roots, now);
    let roots = team.roots();
    assert!(of(Some(Active), &roots, NOW) == Standing::Active);
    assert!(of(Some(Expired), &roots, NOW + 60_000) == Standing::Over);
    assert!(of(Some(Active), &[], NOW) == Standing::Revoked);
    assert!(of(None, &roots, NOW) == Standing::Revoked);
}

#[test]
fn an_agent_ends_itself_revokes_those_beneath_it_and_touches_no_other() {
    let mut team = team();
    for parent in [0, 1, 0] {
        team.spawn(Some(parent), "lead", None).unwrap();
    }
    let endings = [0, 1, 2, 3].map(|target| team.agents[1].ending_of(&team.agents[target]).ok());
    assert_eq!(endings, [None, Some(Ended), Some(Revoked), None]);
}

#[test]
fn an_edge_that_was_added_after_a_spawn_stays_shut_to_that_agent() {
    let (with, without) = (team(), led("roles.lead.entry = 'trusted'"));
    let outlines = [&with, &without].map(|team| team.policy.roles["lead"].outline());
    let passes = |today: &Team, born_as: Option<&Outline>| {
        let has = |outline: &Outline| outline.spawns("lead");
        today.agents[0].check_was_edge(&today.policy, born_as, Code::Escalation, has).is_ok()
    };
    let births = [Some(&outlines[0]), Some(&outlines[1]), None];
    assert_eq!(births.map(|born_as| passes(&with, born_as)), [true, false, false]);
    assert_eq!(births.map(|born_as| passes(&without, born_as)), [true; 3]);
}

#[test]
fn an_agent_has_no_more_live_children_than_its_role_allows() {
    let Team { policy, agents, .. } = team();
    let has_room = [1, 2].map(|live| agents[0].check_room_for_child(&policy, live).is_ok());
    assert_eq!(has_room, [true, false]);
}
