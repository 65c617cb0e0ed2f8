//! The `host` constraint.

use leastwise_core::constraint::host::{canonical, covers};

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
