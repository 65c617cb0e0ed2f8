//! Which request a reply answers, and how its text arrives.

use leastwise_core::messages::envelope::{Body, Message, MessageKind, Sender};
use leastwise_core::messages::reply::{self, SentRequest};
use leastwise_core::signing::jws::Signatory;
use leastwise_core::trust::Marks;
use leastwise_core::trust::handle::{Handle, Held};
use serde_json::json;

use crate::led;
use crate::team::NOW;

fn request(opened: bool, reply: Option<&str>) -> SentRequest {
    SentRequest {
        id: "msg_0".into(),
        sender: "asker".into(),
        recipient: "worker".into(),
        task: "scan".into(),
        first: false,
        opened,
        reply: reply.map(String::from),
    }
}

#[test]
fn a_reply_answers_the_one_request_that_its_sender_opened() {
    let answers = |all: &[SentRequest], replier, to, task| {
        reply::answered(all, replier, [None, to, task]).is_ok()
    };
    let open = [request(true, None)];
    assert!(answers(&open, "worker", None, None));
    assert!(answers(&open, "worker", Some("asker"), Some("scan")));
    assert!(!answers(&open, "other", None, None));
    assert!(!answers(&open, "worker", Some("other"), None));
    assert!(!answers(&open, "worker", None, Some("other")));
    assert!(!answers(&[request(false, None)], "worker", None, None));
    assert!(!answers(&[request(true, None), request(true, None)], "worker", None, None));
}

#[test]
fn a_request_is_answered_once_and_only_its_asker_opens_that_answer() {
    let (open, answered) = (request(true, None), request(true, Some("msg_1")));
    let states = [Some(&open), Some(&answered), None];
    assert_eq!(states.map(|it| reply::check_unanswered("msg_0", it).is_ok()), [true, false, false]);
    let opens = |id, reader| states.map(|it| reply::check_opening(id, None, it, reader).is_ok());
    assert_eq!(opens("msg_1", "asker"), [false, true, false]);
    assert_eq!([opens("msg_2", "asker"), opens("msg_1", "worker")], [[false; 3]; 2]);
}

#[test]
fn free_text_arrives_as_a_tainted_handle_from_the_replier_and_choices_as_they_are() {
    [Marks::default(), Marks::TAINTED].into_iter().for_each(check_reply_from);
}

fn check_reply_from(replier: Marks) {
    let mut team = led("
        tasks.scan.inputs.type = 'object'
        tasks.scan.reply.properties = { ok.type = 'boolean', level.enum = ['low'], text = {} }
        roles.lead = { entry = 'trusted', spawns = ['worker'] }
        roles.worker = {}
    ");
    team.spawn(Some(0), "worker", None).unwrap();
    let inner = "hd_000000000000000000000";
    let body = json!({ "ok": true, "level": "low", "text": inner });
    let message = Message {
        id: "msg_1".into(),
        kind: MessageKind::Reply,
        task: Some("scan".into()),
        reply_to: Some("msg_0".into()),
        body: Body::Json(body.clone()),
    };
    let (worker, key) = (&team.agents[1], &Signatory::Held(team.key(1)));
    let sender = Sender { agent: worker, key, marks: replier };
    let sealed = message.seal(&team.policy, &sender, &team.agents[0], None, NOW).unwrap();
    let admitted = team.open(0, &sealed.envelope, NOW).unwrap();

    let (marks, writers) = (Marks { tainted: false, private: true }, Default::default());
    let secret = Handle { value: "secret".into(), marks, source: "".into(), writers };
    let (held, mut kept) = (Held::from([(inner.into(), secret)]), Vec::new());
    let shown = reply::hide_text(&team.policy, (&admitted, worker), body, &held, |handle| {
        kept.push(handle);
        "hd_new".into()
    });
    assert_eq!(shown, json!({ "level": "low", "ok": true, "text": { "$handle": "hd_new" } }));
    assert_eq!((&kept[0].value, kept[0].marks), (&json!("secret"), marks | Marks::TAINTED));
    assert_eq!(Vec::from_iter(kept[0].writers.iter().map(|(id, _)| id)), ["ag_1"]);
}
