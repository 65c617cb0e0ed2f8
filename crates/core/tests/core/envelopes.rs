//! Sealing. The vectors cover opening what others have sealed.

use std::time::Duration;

use leastwise_core::Time;
use leastwise_core::json::digest;
use leastwise_core::messages::edge;
use leastwise_core::messages::envelope::{
    Body, MAX_BYTES, Message, MessageKind, Sealed, Sender, Unopened,
};
use leastwise_core::policy::Level;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::route::Via;
use leastwise_core::signing::jws::Signatory;
use leastwise_core::trust::Marks;
use serde_json::json;

use crate::led;
use crate::team::{NOW, Team};

const LEAD: usize = 0;
const WORKER: usize = 1;

fn team() -> Team {
    let mut team = led("
        messages.ttl = '5m'
        tasks.scan.inputs = { type = 'object',
            properties.files = { type = 'array', items.type = 'string' } }
        tasks.scan.reply = { type = 'string', contentEncoding = 'base64' }
        roles.lead = { entry = 'trusted', spawns = ['worker'], requests.worker = ['scan'],
            notes = ['worker'] }
        roles.worker = { ttl = '1m', notes = ['lead'], reports = ['lead'] }
    ");
    team.spawn(Some(LEAD), "worker", None).unwrap();
    team
}

fn message(kind: MessageKind, body: Body) -> Message {
    let task = (kind != MessageKind::Note).then(|| "scan".into());
    let reply_to = (kind == MessageKind::Reply).then(|| "msg_0".into());
    Message { id: "msg_1".into(), kind, task, reply_to, body }
}

fn seal(team: &Team, from: usize, message: Message, ttl: Option<u64>) -> Result<Sealed, Refusal> {
    let key = &Signatory::Held(team.key(from));
    let sender = Sender { agent: &team.agents[from], key, marks: Marks::TAINTED };
    message.seal(&team.policy, &sender, &team.agents[1 - from], ttl.map(Duration::from_millis), NOW)
}

fn text() -> Body {
    Body::Json("AAAA".into())
}

#[test]
fn what_is_sealed_opens_as_it_was_sent() {
    let team = team();
    let with_handle = json!({ "files": [{ "$handle": "hd_1" }] });
    for (from, kind, body) in [
        (LEAD, MessageKind::Request, Body::Json(with_handle)),
        (LEAD, MessageKind::Note, text()),
        (WORKER, MessageKind::Reply, Body::Binary(vec![0, 255])),
    ] {
        let envelope = seal(&team, from, message(kind, body.clone()), None).unwrap().envelope;
        let unopened = Unopened::parse(&envelope).unwrap();
        assert_eq!(unopened.issuer().unwrap(), team.agents[from].id);
        assert_eq!(unopened.verify(Some(&team.agents[from])).unwrap().id(), "msg_1");
        let opened = team.open(1 - from, &envelope, NOW).unwrap();
        assert_eq!((opened.message.kind, opened.message.body), (kind, body));
        assert_eq!((opened.marks, json!(kind)), (Marks::TAINTED, json!(kind.name())));
    }
}

#[test]
fn an_envelope_lasts_as_asked_within_the_policy_and_only_a_reply_outlives_its_sender() {
    let team = team();
    let lives: [(_, _, _, Time); 6] = [
        (LEAD, MessageKind::Note, None, 300),
        (LEAD, MessageKind::Note, Some(900_000), 300),
        (LEAD, MessageKind::Note, Some(2000), 2),
        (LEAD, MessageKind::Note, Some(2001), 3),
        (WORKER, MessageKind::Note, None, 60),
        (WORKER, MessageKind::Reply, None, 300),
    ];
    for (from, kind, ttl, seconds) in lives {
        let Sealed { envelope, expires, .. } =
            seal(&team, from, message(kind, text()), ttl).unwrap();
        assert_eq!(expires, NOW + seconds * 1000);
        assert_eq!(team.open(1 - from, &envelope, expires - 1).unwrap().expires, expires);
        assert_eq!(team.open(1 - from, &envelope, expires).unwrap_err().code, Code::Stale);
    }
}

#[test]
fn a_binary_body_does_not_pass_for_a_plain_string() {
    let mut team = led("
        tasks.scan = { inputs.type = 'object', reply.type = 'string' }
        roles.lead = { entry = 'trusted', spawns = ['worker'], requests.worker = ['scan'] }
        roles.worker = {}
    ");
    team.spawn(Some(LEAD), "worker", None).unwrap();
    let refused =
        |body| Some(seal(&team, WORKER, message(MessageKind::Reply, body), None).err()?.code);
    assert_eq!([text(), Body::Binary(vec![0; 3])].map(refused), [None, Some(Code::BadBody)]);
}

#[test]
fn size_is_checked_before_shape_and_up_to_4_mib() {
    let code = |size| Unopened::parse(&"a".repeat(size)).err().unwrap().code;
    assert_eq!([code(4 << 20), code(MAX_BYTES + 1)], [Code::BadEnvelope, Code::TooLarge]);
}

#[test]
fn a_request_and_a_note_direct_their_receiver_and_a_reply_does_not() {
    let passages =
        [MessageKind::Request, MessageKind::Note, MessageKind::Reply].map(MessageKind::via);
    assert_eq!(passages, [Some(Via::Request), Some(Via::Note), None]);
}

#[test]
fn each_kind_of_message_needs_an_edge_of_its_own() {
    let Team { policy, agents, .. } = team();
    let may = |by| edge::check_any(&policy, &agents[WORKER], &agents[LEAD], by).is_ok();
    assert_eq!([may(Via::Note), may(Via::Request)], [true, false]);
    let reports =
        |from: usize| edge::check_any(&policy, &agents[from], &agents[1 - from], Via::Report);
    assert_eq!([reports(WORKER).is_ok(), reports(LEAD).is_ok()], [true, false]);
}

#[test]
fn an_outline_keeps_a_roles_edges_by_kind_and_task() {
    use MessageKind::{Note, Reply, Report, Request};
    let outline = team().policy.roles["lead"].outline();
    let sends = |task, to| [Request, Note, Report, Reply].map(|kind| outline.sends(kind, task, to));
    assert_eq!(sends(Some("scan"), "worker"), [true, true, false, true]);
    assert_eq!(sends(Some("other"), "worker"), [false, true, false, true]);
    assert_eq!(sends(Some("scan"), "lead"), [false, false, false, true]);
}

#[test]
fn a_request_goes_down_or_sideways_and_meets_the_receivers_least_level() {
    use Level::{Orchestrator, UnverifiedWorker, VerifiedWorker};
    let Team { policy, agents, .. } = led("
        tasks.scan.inputs = { type = 'object' }
        roles.lead = { entry = 'trusted', requests.lead = ['scan'], notes = ['lead'],
            level = 'orchestrator', min_sender = 'verified_worker' }
    ");
    let at = |level| {
        let mut agent = agents[LEAD].clone();
        agent.level = level;
        agent
    };
    for (from, to, expected) in [
        (Orchestrator, VerifiedWorker, [true, true]),
        (VerifiedWorker, VerifiedWorker, [true, true]),
        (VerifiedWorker, Orchestrator, [false, true]),
        (UnverifiedWorker, UnverifiedWorker, [false, false]),
    ] {
        let may = |by| edge::check_any(&policy, &at(from), &at(to), by).is_ok();
        assert_eq!([Via::Request, Via::Note].map(may), expected, "{from:?} to {to:?}");
    }
}

#[test]
fn a_bodys_digest_is_that_of_its_bytes_or_of_its_sorted_json() {
    assert_eq!(Body::Binary(vec![1]).digest(), digest([1]));
    assert_eq!(Body::Json(json!({ "b": 1, "a": 2 })).digest(), digest(r#"{"a":2,"b":1}"#));
}
