//! The `host` constraint.

use leastwise_core::constraint::host::{canonical, covers, pattern};

#[test]
fn a_host_has_one_spelling() {
    for (text, spelling) in
        [("Good.TEST.", "good.test"), ("0x7f.1", "127.0.0.1"), ("[0::1]", "[::1]")]
    {
        assert_eq!(canonical(text).as_deref(), Some(spelling));
    }
    for text in ["", "a..test", "*.test", "a.test/b", "a@b.test", "a.test:1", "a b"] {
        assert_eq!(canonical(text), None, "{text}");
    }
}

#[test]
fn a_wildcard_covers_whole_labels_beneath_its_name() {
    assert!(covers("*.good.test", "a.b.good.test"));
    for host in ["good.test", "notgood.test", "a.good.test.evil.test", "evil.test/.good.test"] {
        assert!(!covers("*.good.test", host), "{host}");
    }
}

#[test]
fn a_pattern_is_a_host_or_a_wildcard_over_a_name() {
    assert_eq!(pattern("Good.test").as_deref(), Some("good.test"));
    assert_eq!(pattern("*.Good.test").as_deref(), Some("*.good.test"));
    assert_eq!([pattern("*.10.0.0.1"), pattern("*"), pattern("a.*.test")], [None, None, None]);
}

#[test]
fn a_name_has_at_most_253_letters() {
    let name = |length: usize| "a.".repeat(126) + &"b".repeat(length - 252);
    assert!(canonical(&name(253)).is_some() && canonical(&name(254)).is_none());
}
