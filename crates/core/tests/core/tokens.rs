//! Keys, and the limits of a chain that the vectors leave out.

use std::sync::Arc;

use leastwise_core::authority::token;
use leastwise_core::refusal::Code;
use leastwise_core::signing::jws::{Key, PublicKey, Signatory};
use serde_json::json;

use crate::led;
use crate::team::{NOW, Team};

#[test]
fn a_chain_of_the_greatest_depth_verifies_and_a_longer_one_is_refused_unread() {
    let mut team = led("roles.lead = { entry = 'trusted', spawns = ['lead'], max_depth = 32 }");
    for parent in 0..32 {
        team.spawn(Some(parent), "lead", None).unwrap();
    }
    assert_eq!(team.spawn(Some(32), "lead", None).unwrap_err().code, Code::TooDeep);
    let refusal = token::verify(vec![String::new(); 34], &team.roots()).unwrap_err();
    assert_eq!(refusal.reason, "a token has at most 33 links");
}

#[test]
fn agents_of_one_role_share_its_layers_and_other_parameters_get_their_own() {
    let mut team = led("roles.lead = { entry = 'trusted', spawns = ['lead'] }");
    let child = team.spawn(Some(0), "lead", None).unwrap();
    let own = |team: &Team, agent: usize| team.agents[agent].grant().layers()[0].layer.clone();
    assert!(Arc::ptr_eq(&own(&team, 0), &own(&team, child)));

    let policy = "version = 1\nservers.app.tools.look = { effect = 'read', other = ['name'] }
        [roles.lead]\nentry = 'trusted'\nparams.name = 'string'
        allow = [{ tool = 'app.look', args.name = '${name}' }]";
    let mut team = Team::new(policy.into()).unwrap();
    for name in ["Ada", "Bob"] {
        team.params.insert("name".into(), json!(name));
        let agent = team.spawn(None, "lead", None).unwrap();
        assert!(own(&team, agent).json().get().contains(name));
    }
}

#[test]
fn an_agent_is_current_until_its_last_second_ends() {
    let team = led("roles.lead = { entry = 'trusted', ttl = '1m' }");
    let at = |now| team.agents[0].check_current(&team.roots(), now).map_err(|why| why.code);
    assert_eq!([at(NOW + 59_999), at(NOW + 60_000)], [Ok(()), Err(Code::Expired)]);
}

#[test]
fn derived_keys_differ_by_root_and_by_agent() {
    let id = |seed, agent| Key::from_seed(&[seed; 32]).derive(agent).public().id();
    assert_eq!(id(1, "a"), id(1, "a"));
    assert_ne!(id(1, "a"), id(1, "b"));
    assert_ne!(id(1, "a"), id(2, "a"));
}

#[test]
fn a_private_key_is_read_from_pkcs8_and_from_nothing_else() {
    let seed_of_zeros = format!("MC4CAQAwBQYDK2VwBCIEI{}", "A".repeat(43));
    let read = |label| {
        let pem = format!("-----BEGIN {label}-----\n{seed_of_zeros}\n-----END {label}-----\n");
        Key::from_pem(&pem).map(|key| key.public())
    };
    assert_eq!(read("PRIVATE KEY"), Some(Key::from_seed(&[0; 32]).public()));
    assert_eq!(read("PUBLIC KEY"), None);
}

#[test]
fn a_public_key_is_an_object_with_no_private_part_and_not_of_small_order() {
    let key = Key::from_seed(&[1; 32]).public();
    let x = &json!(key)["x"];
    assert_eq!(PublicKey::from_jwk(&json!(key)), Some(key));
    for jwk in [
        json!({ "kty": "OKP", "crv": "Ed25519", "x": x, "d": x }),
        json!(["OKP", "Ed25519", x]),
        json!({ "kty": "OKP", "crv": "Ed25519", "x": format!("AQ{}", "A".repeat(41)) }),
    ] {
        assert_eq!(PublicKey::from_jwk(&jwk), None, "{jwk}");
    }
}

#[test]
fn an_agents_own_signature_counts_only_over_the_runtimes_claims_and_by_its_own_key() {
    let (own, other) = (Key::from_seed(&[1; 32]), Key::from_seed(&[2; 32]));
    let sign = |key: &Key, typ, n| key.sign(typ, &json!({ "n": n })).unwrap();
    let given =
        |jws| Signatory::Own { key: own.public(), signed: vec![jws] }.sign("t", &json!({ "n": 1 }));
    assert_eq!(given(sign(&own, "t", 1)), Ok(sign(&own, "t", 1)));
    assert_eq!(given(sign(&other, "t", 1)).unwrap_err().code, Code::BadSignature);
    assert_eq!(given(sign(&own, "u", 1)).unwrap_err().code, Code::BadSignature);
    let refusal = given(sign(&own, "t", 2)).unwrap_err();
    assert_eq!(refusal.code, Code::SignatureNeeded);
    assert_eq!(sign(&own, "t", 1).rsplit_once('.').unwrap().0, refusal.unsigned.unwrap().sign);
}
