//! What each constraint lets through.

use leastwise_core::constraint::Constraint;
use leastwise_core::constraint::path::{Except, may_be_within};
use leastwise_core::constraint::selector::Found;
use serde_json::{Value, json};

/// `passes` and `fails` are lists of values.
#[track_caller]
fn check(constraint: Value, passes: Value, fails: Value) {
    let parsed: Constraint = serde_json::from_value(constraint.clone()).unwrap();
    for (values, expected) in [(passes, true), (fails, false)] {
        for value in values.as_array().unwrap() {
            let outcome = parsed.check(Found::Value(value));
            assert_eq!(outcome.is_ok(), expected, "{constraint} on {value}: {outcome:?}");
        }
    }
    assert_eq!(json!(parsed), constraint, "a token must carry the same constraint");
}

fn except(globs: &[&str]) -> Except {
    serde_json::from_value(json!(globs)).unwrap()
}

#[test]
fn one_of_compares_numbers_by_value_and_large_ids_exactly() {
    check(
        json!({ "one_of": ["a", 2, 0.5, true, 9_007_199_254_740_993_u64] }),
        json!(["a", 2, 2.0, 0.5, true, 9_007_199_254_740_993_u64]),
        json!(["A", "2", 2.5, 0, 0.25, false, 9_007_199_254_740_992_u64, 9_007_199_254_740_992.0]),
    );
}

#[test]
fn limits_include_their_ends_and_take_only_their_own_type() {
    check(json!({ "min": 1, "max": 2.5 }), json!([1, 1.5, 2.5]), json!([0, 0.99, 2.51, 3, "2"]));
    check(json!({ "max_total": 5.0 }), json!([0, 9]), json!([-1, -0.001, "1"]));
    check(json!({ "max_len": 2 }), json!(["", "éé"]), json!(["abc", 1]));
}

#[test]
fn a_pattern_matches_the_whole_value_and_cannot_slip_its_anchors() {
    check(json!({ "pattern": "a|b+" }), json!(["a", "bb"]), json!(["ab", "xa", "a\n", 1]));
    assert!(serde_json::from_value::<Constraint>(json!({ "pattern": "a)|(b" })).is_err());
}

#[test]
fn only_an_optional_argument_may_be_absent_and_none_misshapen() {
    for optional in [false, true] {
        let constraint = Constraint { optional, ..Constraint::default() };
        assert_eq!(constraint.check(Found::Absent).is_ok(), optional);
        assert!(constraint.check(Found::Misshapen).is_err());
    }
}

#[test]
fn keys_holds_for_every_key_of_an_object() {
    check(
        json!({ "keys": { "domain": ["a.test"] } }),
        json!([{}, { "x@a.test": "anything" }]),
        json!([{ "x@a.test": 1, "x@b.test": 1 }, "x@a.test"]),
    );
}

#[test]
fn under_takes_whole_folders_and_no_way_out_of_them() {
    check(
        json!({ "under": ["/p", "/q/r"] }),
        json!(["/p", "/p/a/b", "/q/r/a"]),
        json!(["/pp", "/P/a", "/q", "p/a", "/p/../x", "/p/a/..", 1]),
    );
}

#[test]
fn except_reads_as_gitignore_does_in_any_letter_case() {
    check(
        json!({ "under": ["/p"], "except": ["*.pem", "./top", "a/b", "keys/**", "/p/abs/"] }),
        json!(["/p", "/p/x.pems", "/p/d/top", "/p/a", "/p/d/a/b", "/p/d/abs"]),
        json!(["/p/d/X.PEM", "/p/top/x", "/p/a/b/c", "/p/keys", "/p/keys/x", "/p/abs/x"]),
    );
}

#[test]
fn except_never_matches_the_permitted_folder_or_one_above_it() {
    check(
        json!({ "under": ["/old/p"], "except": ["old", "/old", "/old/p"] }),
        json!(["/old/p", "/old/p/a"]),
        json!(["/old/p/old"]),
    );
    check(json!({ "under": ["/p"], "except": ["./**"] }), json!(["/p"]), json!(["/p/a"]));
}

#[test]
fn but_spares_its_names_from_its_own_glob_alone_and_an_exclamation_mark_spares_none() {
    let samples = json!({ "glob": ".env.*", "but": [".env.example", ".env.dist"] });
    check(
        json!({ "under": ["/.env.p"], "except": [samples, "keys", "./a/.env.dist"] }),
        json!(["/.env.p", "/.env.p/.env.example", "/.env.p/a/.ENV.Example", "/.env.p/.env"]),
        json!([
            "/.env.p/.env.local",
            "/.env.p/a/.ENV.",
            "/.env.p/.env.example.bak",
            "/.env.p/.env.d/.env.example",
            "/.env.p/keys/.env.example",
            "/.env.p/a/.env.dist"
        ]),
    );
    check(
        json!({ "under": ["/p"], "except": [{ "glob": "*", "but": ["a"] }] }),
        json!(["/p", "/p/a"]),
        json!(["/p/b", "/p/b/a"]),
    );
    check(
        json!({ "under": ["/p"], "except": [".env*", "!.env.example"] }),
        json!([]),
        json!(["/p/.env.example", "/p/!.env.example"]),
    );
}

#[test]
fn a_glob_with_but_is_spelt_out_as_plain_globs_that_match_just_the_same() {
    let letters = ["a", "B", "-", ".", "é"];
    let mut names = Vec::from(letters.map(String::from));
    for _ in 0..4 {
        let longer = names.iter().flat_map(|name| letters.map(|letter| format!("{name}{letter}")));
        names = longer.chain(letters.map(String::from)).collect();
    }
    names.retain(|name| name != "." && name != "..");
    for (glob, but) in [
        ("*", json!(["a", "ab", "A-", "-.b"])),
        ("a*", json!(["a", "abb"])),
        ("*.b", json!(["aa.b", "-a.b", "a..b"])),
        ("a*a", json!(["aba"])),
    ] {
        let read = |except: Value| -> Constraint {
            serde_json::from_value(json!({ "under": ["/p"], "except": except })).unwrap()
        };
        let sparing = read(json!([{ "glob": glob, "but": but }]));
        let plain = read(json!(sparing.excepted_exactly_beneath("/p")));
        for file in names.iter().map(|name| format!("/p/{name}")) {
            assert_eq!(sparing.excepts(&file), plain.excepts(&file), "{glob} on {file}");
        }
    }
}

#[test]
fn but_takes_only_plain_names_that_its_glob_matches() {
    for (glob, but) in [("a", "a"), ("*/*", "a/b"), ("**", "a"), ("a*", "a*"), ("a*", "b")] {
        assert!(serde_json::from_value::<Except>(json!([{ "glob": glob, "but": [but] }])).is_err());
    }
}

#[test]
fn sparing_more_names_excepts_less() {
    let sparing = |but: Value| serde_json::from_value(json!([{ "glob": "a*", "but": but }]));
    let (one, two): (Except, Except) =
        (sparing(json!(["ab"])).unwrap(), sparing(json!(["ab", "ac"])).unwrap());
    assert!(except(&["a*"]).includes(&one) && one.includes(&two));
    assert!(!one.includes(&except(&["a*"])) && !two.includes(&one));
}

#[test]
fn exceptions_are_compared_by_their_globs() {
    let (one, both) = (except(&["a"]), except(&["a", "b"]));
    assert!(both.includes(&one) && !one.includes(&both));
    assert!(one == except(&["a"]) && one != both);
    assert_eq!(format!("{both:?}"), r#"["a", "b"]"#);
}

#[test]
fn a_path_may_be_within_a_folder_that_differs_only_in_letter_case() {
    let within = ["/P", "/p/a", "/pp", "/"].map(|path| may_be_within(path, "/p"));
    assert_eq!(within, [true, true, false, false]);
}

#[test]
fn a_url_keeps_its_origin_and_whole_segments_of_its_path() {
    check(
        json!({ "url": ["https://a.test/docs", "https://b.test/dir/"] }),
        json!([
            "https://a.test/docs",
            "https://A.test:443/docs/x?q=..",
            "https://a.test/d%6Fcs/a..b",
            "https://b.test/dir/",
            "https://b.test/dir/x",
        ]),
        json!([
            "http://a.test/docs",
            "https://a.test:8443/docs",
            "https://a.test.evil.test/docs",
            "https://a.test/docsx",
            "https://a.test/docs/../x",
            "https://b.test/dir",
            "https://b.test/other/x",
        ]),
    );
}

#[test]
fn a_url_that_two_parsers_could_read_differently_fails() {
    check(
        json!({ "url": ["https://a.test/"] }),
        json!(["https://a.test/x%20y", "https://a.test/%252541"]),
        json!([
            "https://u@a.test/",
            "https://:p@a.test/",
            "https://a.test/x\\y",
            "https://a.test/x\ty",
            " https://a.test/",
            "a.test/",
            "https://a.test/x/..%2Fy",
            "https://a.test/x/%252e%252e/y",
            "https://a.test/x/..%5Cy",
            "https://a.test/x/..;a/y",
            "https://a.test/x/..%00/y",
            "https://a.test/x/%20../y",
            "https://a.test/%2525252541",
        ]),
    );
}

#[test]
fn a_domain_takes_one_bare_address() {
    check(
        json!({ "domain": ["a.test"] }),
        json!(["x@a.test", "o'x.y+z@A.TEST"]),
        json!([
            "@a.test",
            "x@b.a.test",
            "x@a.test.evil.test",
            "x@evil.test@a.test",
            "x%evil.test@a.test",
            "X <x@a.test>",
            "x@a.test,y@evil.test",
        ]),
    );
}

#[test]
fn a_host_passes_only_in_its_one_spelling() {
    check(
        json!({ "host": ["a.test", "*.b.test"] }),
        json!(["a.test", "x.b.test"]),
        json!(["A.test", "x.a.test", "b.test", "X.b.test", "c.test"]),
    );
}
