//! A mark that comes by several routes at once is still a mark.

use leastwise_core::calls::Verdict;
use leastwise_core::messages::influence::Influence;
use leastwise_core::messages::memory::MemoryEntry;
use leastwise_core::route::Via;
use leastwise_core::trust::Marks;
use leastwise_core::trust::handle::{self, Handle, HandleOrigin, Held};
use leastwise_core::trust::inheritance::child_marks;
use leastwise_core::trust::writers::{Writer, Writers};
use serde_json::json;

use crate::team::Team;
use crate::{led, word};

const ID: &str = "hd_000000000000000000000";
const BOTH: Marks = Marks { tainted: true, private: true };

fn team() -> Team {
    led("
        roles.lead = { entry = 'trusted', allow = ['app.*'] }
        [servers.app.tools]
        edit = { effect = 'write', outward = false, targets.path = 'path', content = ['text'] }
        diary = { effect = 'write', outward = false, targets.path = 'path', content = ['text'],
            private = true }
        upload = { effect = 'write', targets.path = 'path', content = ['text'] }
    ")
}

fn writer(marks: Marks) -> Writer {
    Writer { layers: 0, marks, record: "call_0".into() }
}

fn handle(marks: Marks) -> Handle {
    Handle { value: "text".into(), marks, source: "".into(), writers: Writers::default() }
}

#[test]
fn a_result_has_each_mark_of_its_caller_its_handles_its_tool_and_what_it_reads() {
    let team = &mut team();
    team.ledger.requests.push("/p".into());
    for routes in 0..16 {
        let [caller, held, tool, read] =
            [1, 2, 4, 8].map(|route| Marks { tainted: false, private: routes & route > 0 });
        team.marks = caller;
        team.handles.insert(ID.into(), handle(held));
        team.ledger.written = vec![("path/p/".into(), Writers::one("ag_9", writer(read)))];
        let (name, args) = (
            if tool.private { "app.diary" } else { "app.edit" },
            json!({ "path": "/p", "text": ID }),
        );
        let Verdict::Allow(permit) = team.call(0, name, args.clone()) else { panic!() };
        assert_eq!(permit.delivery().marks.private, routes > 0, "{routes}");
        assert_eq!(team.ledger.written[1].1.marks_for("ag_0"), caller | held, "{routes}");

        team.ledger.written.truncate(1);
        let expected = if (caller | held | read).private { "ask" } else { "allow" };
        assert_eq!(word(team, 0, "app.upload", args), expected, "{routes}");
    }
}

#[test]
fn two_sources_of_a_mark_do_not_cancel_out() {
    assert_eq!(child_marks(BOTH, BOTH), BOTH);

    let mut writers = Writers::one("ag_8", writer(BOTH));
    assert_eq!(writers.marks_for("ag_0"), BOTH);
    writers.add(&Writers::one("ag_9", writer(BOTH)));
    assert_eq!(writers.marks_for("ag_0"), BOTH);

    let mut made = handle(BOTH);
    made.add_maker("ag_0", writer(BOTH));
    assert_eq!(made.marks, BOTH);
    let mut origin = HandleOrigin { marks: BOTH, writers };
    handle::inline(&mut json!(ID), &mut Held::from([(ID.into(), made)]), &mut origin);
    assert_eq!(origin.marks, BOTH);

    let Team { policy, agents, .. } = team();
    let lead = &agents[0];
    assert_eq!(Influence::of_message(lead, BOTH, Via::Report, lead).unwrap().marks, BOTH);
    let entry = MemoryEntry::new(lead, BOTH, origin, "call_0", json!(1));
    assert_eq!(entry.read(&policy, (lead, lead), false).unwrap().0.marks, BOTH);
    assert_eq!(entry.read(&policy, (lead, lead), true).unwrap().1.unwrap().marks, BOTH);
}
