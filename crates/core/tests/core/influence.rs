//! What taking in another agent's text, by a message, a file or memory, does to its reader.

use leastwise_core::authority::token::Added;
use leastwise_core::messages::envelope::Standing;
use leastwise_core::messages::influence::Influence;
use leastwise_core::messages::memory::MemoryEntry;
use leastwise_core::refusal::Code;
use leastwise_core::route::Via;
use leastwise_core::trust::Marks;
use leastwise_core::trust::handle::HandleOrigin;
use leastwise_core::trust::writers::{Writer, Writers};
use serde_json::json;

use crate::led;
use crate::team::Team;

const CLEAN: Marks = Marks { tainted: false, private: false };
const PRIVATE: Marks = Marks { tainted: false, private: true };
const BOTH: Marks = Marks { tainted: true, private: true };

/// A lead, a writer, and a reader that takes nothing from the writer's level.
fn team() -> Team {
    let mut team = led("
        roles.lead.entry = 'trusted'
        roles.writer.entry = 'trusted'
        roles.picky = { entry = 'trusted', min_sender = 'orchestrator' }
    ");
    team.spawn(None, "writer", None).unwrap();
    team.spawn(None, "picky", None).unwrap();
    team
}

/// The marks, and by whom and how each layer came.
fn summary(influence: &Influence) -> (Marks, Vec<(String, Via)>) {
    let routes = influence.layers.iter().flat_map(|text| {
        serde_json::from_str::<Added>(text).unwrap().route.into_iter().map(|hop| (hop.role, hop.by))
    });
    (influence.marks, routes.collect())
}

fn by(role: &str, via: Via) -> Vec<(String, Via)> {
    vec![(role.into(), via)]
}

#[test]
fn a_message_passes_on_its_senders_marks_and_reach_and_only_a_report_taints() {
    let Team { agents, .. } = team();
    for (via, marks) in [(Via::Request, PRIVATE), (Via::Note, PRIVATE), (Via::Report, BOTH)] {
        let influence = Influence::of_message(&agents[1], PRIVATE, via, &agents[0]).unwrap();
        assert_eq!(summary(&influence), (marks, by("writer", via)));
    }
}

#[test]
fn stored_text_is_a_report_from_its_writer_or_from_nobody_unless_it_is_ones_own() {
    let Team { agents, .. } = team();
    let writer = Writer { layers: 0, marks: PRIVATE, record: "call_0".into() };
    let read = |then, reader: usize| {
        summary(&Influence::of_writer(("ag_1", &writer), then, &agents[reader]).unwrap())
    };
    assert_eq!(read(Some(&agents[1]), 0), (BOTH, by("writer", Via::Report)));
    assert_eq!(read(None, 0), (BOTH, by("", Via::Report)));
    assert_eq!(read(Some(&agents[1]), 1), (PRIVATE, Vec::new()));
}

#[test]
fn reading_memory_is_a_note_whose_marks_can_wait_in_a_handle_and_whose_reach_cannot() {
    let Team { policy, agents, .. } = team();
    let entry = MemoryEntry::new(&agents[1], PRIVATE, HandleOrigin::default(), "call_0", json!(1));
    let read = |reader: usize, as_handle| {
        let read = entry.read(&policy, (&agents[1], &agents[reader]), as_handle);
        read.map(|(influence, waiting)| (summary(&influence), waiting.map(|held| held.marks)))
    };
    assert_eq!(read(0, false), Ok(((PRIVATE, by("writer", Via::Note)), None)));
    assert_eq!(read(0, true), Ok(((CLEAN, by("writer", Via::Note)), Some(BOTH))));
    assert_eq!(read(1, false), Ok(((PRIVATE, Vec::new()), None)));
    assert_eq!(read(2, false).unwrap_err().code, Code::LevelTooLow);
}

#[test]
fn a_value_keeps_the_marks_of_the_handles_in_it_and_goes_with_a_revoked_writer() {
    let Team { policy, agents, .. } = team();
    let writers = Writers::one("ag_9", Writer { layers: 0, marks: CLEAN, record: "".into() });
    let held = HandleOrigin { marks: PRIVATE, writers };
    let entry = MemoryEntry::new(&agents[1], CLEAN, held, "call_0", json!(1));
    assert_eq!(entry.read(&policy, (&agents[1], &agents[1]), false).unwrap().0.marks, BOTH);
    let standings = [Standing::Active, Standing::Over, Standing::Revoked];
    assert_eq!(standings.map(|each| MemoryEntry::check_writer(each).is_ok()), [true, true, false]);
}
