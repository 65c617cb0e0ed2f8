//! A path, and on further lines `except` globs. The path must resolve as the kernel has it, and
//! pass `under` only inside the folder.
#![no_main]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::LazyLock;

use leastwise_core::constraint::Constraint;
use leastwise_core::constraint::selector::Found;
use leastwise_fuzz::spelling::resolve;
use serde_json::json;

/// The tree lies this deep, so that no path of this many parts climbs out of the scratch folder.
const DEPTH: usize = 12;

static TREE: LazyLock<String> = LazyLock::new(|| {
    let scratch = std::env::temp_dir().canonicalize().unwrap();
    let tree = format!(
        "{}/leastwise-fuzz-{}{}",
        scratch.display(),
        std::process::id(),
        "/d".repeat(DEPTH)
    );
    for folder in ["in/a/b", "in/secret", "in/caf\u{e9}", "out"] {
        fs::create_dir_all(format!("{tree}/{folder}")).unwrap();
    }
    fs::write(format!("{tree}/in/file"), "").unwrap();
    let links = [
        ("up", ".."),
        ("deep", "a/b"),
        ("away", "../out"),
        ("loop", "loop"),
        ("dangling", "../none"),
        ("s", "secret"),
    ];
    for (name, target) in links {
        symlink(target, format!("{tree}/in/{name}")).unwrap();
    }
    tree + "/in"
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.split('\n');
    let Some(path) = lines.next().filter(|path| path.split('/').count() <= DEPTH) else { return };
    let path = format!("{}/{path}", *TREE);
    let Ok(resolved) = resolve(&path) else { return };
    assert_eq!(resolve(&resolved).as_ref(), Ok(&resolved));
    assert!(Path::new(&resolved).ancestors().all(|part| !part.is_symlink()));
    if let Ok(real) = fs::canonicalize(&path) {
        assert_eq!(real, Path::new(&resolved));
    }
    let except: Vec<&str> = lines.take(3).chain(["secret"]).collect();
    let constraint =
        serde_json::from_value::<Constraint>(json!({ "under": [*TREE], "except": except }));
    if constraint.is_ok_and(|under| under.check(Found::Value(&json!(resolved))).is_ok()) {
        let inside = Path::new(&resolved).strip_prefix(&*TREE).unwrap();
        assert!(inside.iter().all(|part| part != "secret" && part != ".."));
    }
});
