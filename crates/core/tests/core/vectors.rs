//! Every vector of docs/vectors.json, which PyJWT signed, gets the verdict that the file gives it.

use std::collections::BTreeMap;
use std::sync::Arc;

use leastwise_core::Disk;
use leastwise_core::authority::agent::{Agent, BuildContext};
use leastwise_core::authority::layer::Layer;
use leastwise_core::authority::sharing::name_in;
use leastwise_core::authority::token::{self, Root};
use leastwise_core::messages::envelope::{Admitted, Body, Standing, Unopened};
use leastwise_core::policy::Policy;
use leastwise_core::record::{Head, Record};
use leastwise_core::refusal::Refusal;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Vectors {
    now: i64,
    roots: Vec<Root>,
    policy: String,
    agents: BTreeMap<String, Vec<String>>,
    layers: BTreeMap<String, Box<str>>,
    chains: Vec<Value>,
    envelopes: Vec<Value>,
    writer: String,
    records: Vec<Value>,
    checkpoints: Vec<Value>,
}

#[test]
fn each_chain_gets_its_verdict() {
    let (vectors, policy) = load();
    assert_both_verdicts(&vectors.chains, |case| case["code"].is_null());
    for case in &vectors.chains {
        let outcome = vectors.agent(&policy, Vec::deserialize(&case["token"]).unwrap());
        assert_code(case, &outcome);
        match outcome {
            Ok(agent) => assert_eq!(case["holder"], agent.id, "{}", case["name"]),
            // Most faults share this code, so only the reason shows that the right check caught it.
            Err(refusal) if case["code"] == "bad_token" => {
                assert_eq!(case["reason"], refusal.reason, "{}", case["name"]);
            }
            Err(_) => {}
        }
    }
}

#[test]
fn each_envelope_gets_its_verdict() {
    let (vectors, policy) = load();
    let agents = vectors.agents.values().map(|chain| vectors.agent(&policy, chain.clone()));
    let agents: Vec<Agent> = agents.collect::<Result<_, _>>().unwrap();
    assert_both_verdicts(&vectors.envelopes, |case| case["code"].is_null());
    for case in &vectors.envelopes {
        let outcome = vectors.open(&policy, &agents, case);
        assert_code(case, &outcome);
        if let Ok(Admitted { message, marks, .. }) = outcome {
            let body = match case.get("bytes") {
                Some(bytes) => Body::Binary(Vec::deserialize(bytes).unwrap()),
                None => Body::Json(case["body"].clone()),
            };
            assert_eq!((message.body, &json!(marks)), (body, &case["marks"]), "{}", case["name"]);
        }
    }
}

#[test]
fn the_records_hash_to_the_head_that_each_valid_checkpoint_signs() {
    let (vectors, _) = load();
    let mut head = Head::start(&vectors.writer);
    assert!(!vectors.records.is_empty());
    for entry in &vectors.records {
        let record: Record = serde_json::from_str(text(entry, "text")).unwrap();
        head.advance(text(entry, "text"));
        assert_eq!((head.seq, head.hash.as_str()), (record.seq, text(entry, "hash")));
    }
    assert_both_verdicts(&vectors.checkpoints, |case| case["valid"] == true);
    for case in &vectors.checkpoints {
        let signed = Head::verify(text(case, "checkpoint"), &vectors.roots).ok();
        assert_eq!(signed, (case["valid"] == true).then(|| head.clone()), "{}", case["name"]);
    }
}

fn load() -> (Vectors, Policy) {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/vectors.json");
    let vectors: Vectors = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let policy = Policy::load("policy", "/policy", &vectors).unwrap();
    (vectors, policy)
}

fn text<'a>(case: &'a Value, key: &str) -> &'a str {
    case[key].as_str().unwrap()
}

fn assert_both_verdicts(cases: &[Value], is_valid: impl Fn(&Value) -> bool) {
    assert!(cases.iter().any(&is_valid), "there is no valid vector");
    assert!(!cases.iter().all(&is_valid), "there is no invalid vector");
}

fn assert_code<T>(case: &Value, outcome: &Result<T, Refusal>) {
    let refusal = outcome.as_ref().err();
    let code = json!(refusal.map(|refusal| refusal.code));
    assert_eq!(Some(&code), case.get("code"), "{}: {refusal:?}", case["name"]);
}

impl Vectors {
    fn agent(&self, policy: &Policy, chain: Vec<String>) -> Result<Agent, Refusal> {
        let token = token::verify(chain, &self.roots)?;
        token.check_current(&self.roots, self.now * 1000)?;
        let layer = |json: &RawValue| {
            let text = name_in(json).map_or(json.get(), |digest| &self.layers[digest]);
            Layer::parse(serde_json::from_str(text).unwrap()).map(Arc::new)
        };
        let build_context = BuildContext { policy, disk: self, layer: &layer };
        Agent::new(&token, &build_context)
    }

    fn open(&self, policy: &Policy, agents: &[Agent], case: &Value) -> Result<Admitted, Refusal> {
        let standing = BTreeMap::from([
            ("active", Standing::Active),
            ("ended", Standing::Over),
            ("revoked", Standing::Revoked),
        ])[text(case, "sender_status")];
        let receiver = agents.iter().find(|agent| case["receiver"] == agent.id).unwrap();
        let unopened = Unopened::parse(text(case, "envelope"))?;
        let signer = agents.iter().find(|agent| agent.key.id() == unopened.key_id());
        let signed = unopened.verify(signer)?;
        signed.admit(policy, (signer.unwrap(), standing), receiver, self.now * 1000)
    }
}

impl Disk for Vectors {
    fn read(&self, _: &str) -> Result<String, String> {
        Ok(self.policy.clone())
    }

    fn resolve(&self, path: &str) -> Result<String, String> {
        Ok(path.into())
    }

    fn exists(&self, _: &str) -> bool {
        true
    }
}
