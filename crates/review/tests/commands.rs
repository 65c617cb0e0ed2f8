//! Reading a coding agent's command line.

use leastwise_review::command::{Asked, Read, asked, fetch, read_only, remotes};

#[test]
fn a_plain_read_says_what_it_reads() {
    let file = |path: &str| Read::File(path.into());
    for (line, reads) in [
        ("cat a 'b c' | head -5", vec![file("a"), file("b c")]),
        ("sed -n 1,20p a && wc -l b 2>&1", vec![file("a"), file("b")]),
        (r#"grep -rn "a\|b" src"#, vec![Read::Tree("src".into())]),
        ("grep -e x a", vec![file("a")]),
        ("rg x", vec![Read::Tree(".".into())]),
        ("rg --files", vec![Read::Names(".".into())]),
        ("find src -name '*.py' -type f", vec![Read::Names("src".into())]),
        ("ls -la; pwd", vec![Read::Entries(".".into())]),
        ("git log --oneline -3 HEAD~1", vec![Read::Repository]),
        ("git diff HEAD -- a", vec![file("a"), Read::Repository]),
    ] {
        assert_eq!(read_only(line).map(|it| it.reads), Some(reads), "{line}");
    }
}

#[test]
fn what_could_do_more_is_no_plain_read() {
    #[rustfmt::skip]
    let lines = [
        "", "cat $A", "cat \"$A\"", "cat `a`", "cat $(a)", "cat <(a)", "cat ~/a", "cat a=~/b",
        "cat =ls", "cat .e*", "cat .en?", "cat .en[v]", "cat {a,b}", "cat .e\\nv", "cat $'a'",
        "cat a > b", "cat a >> b", "cat < a", "cat a >/dev/null2", "cat a &", "cat a |& sh",
        "cat a | sh", "cat a\rb", "cat a\tb", "cat a # b", "(cat a)", "A=b cat a", "./cat a",
        "cd x && cat a", "cat 'a", "cat a -n", "sort -o b a", "uniq a b", "tail -f a",
        "sed -i 1p a", "sed -n '1w b' a", "sed -n 1e a", "grep -R x .", "grep -f a b",
        "rg --pre sh x", "rg -L x", "find . -delete", "find . -exec a ';'", "find -L .",
        "git show HEAD:.env", "git diff", "git diff --output=a -- b", "git diff --stat a b",
        "git diff -- '*.env'", "git diff -- ':(top)a'", "git log -p", "git rev-parse HEAD:.env",
        "git -c core.fsmonitor=a status", "git -C .. status", "git branch new", "git branch -D a",
    ];
    for line in lines {
        assert!(read_only(line).is_none(), "{line}");
    }
}

#[test]
fn a_plain_get_is_run_without_settings_or_patterns() {
    let found = fetch("curl -sSL 'http://a.test/x?y=1' | head -n 3").unwrap();
    assert_eq!((found.url.as_str(), found.prints_page), ("http://a.test/x?y=1", true));
    assert_eq!(found.command("U"), "curl -q -g '-s' '-S' '-L' -- 'U' | 'head' '-n' '3'");
    assert!(fetch("wget -qO- http://a.test/").is_some());
    for filter in ["jq .title", "head -c 9", "grep -o x"] {
        assert!(!fetch(&format!("curl http://a.test/ | {filter}")).unwrap().prints_page);
    }
}

#[test]
fn a_request_that_could_carry_more_is_no_plain_get() {
    #[rustfmt::skip]
    let rests = [
        "-d a", "-T a", "-X POST", "-H 'A: b'", "-H @a", "-A a", "-K a", "-o a", "-m a", "-x a",
        "http://b.test/", "| sh", "| cat a", "| jq . a", "| curl http://a.test/", "; ls", "> a",
    ];
    for rest in rests {
        assert!(fetch(&format!("curl http://a.test/ {rest}")).is_none(), "{rest}");
    }
    for line in ["curl http://a.test/$A", "wget http://a.test/", "wget -O a http://a.test/"] {
        assert!(fetch(line).is_none(), "{line}");
    }
}

#[test]
fn git_is_found_in_a_line_of_any_shape() {
    let line = "git commit -m \"$(cat <<'E'\ngit push x\nE\n)\" && \
                (cd a; git -C b fetch --depth 1) && git push -u up \"$B\" 2>&1 | tail -1";
    let found = remotes(line).git;
    let found =
        found.iter().map(|it| (it.folder.to_str().unwrap(), it.pushes, it.remote.as_deref()));
    assert_eq!(Vec::from_iter(found), [("a/b", false, None), ("", true, Some("up"))]);
    assert!(remotes("make && gh pr create --fill").gh);
    for line in ["echo git push", "git stash push", "git push $A", "gh --version", "gh pr --help"] {
        assert_eq!(remotes(line), Default::default(), "{line}");
    }
}

#[test]
fn only_the_first_line_asks_and_a_mistake_in_it_is_not_passed_over() {
    let found = asked("# leastwise: host=a.test:1 read=~/a write='b c'\nmake").unwrap();
    assert_eq!([found.hosts, found.read, found.write], [["a.test:1"], ["~/a"], ["b c"]]);
    assert_eq!(asked("make\n# leastwise: unconfined"), Some(Asked::default()));
    for line in ["hots=a", "host=", "read=$A", "unconfined=no", "host=a; make", ""] {
        assert_eq!(asked(&format!("# leastwise: {line}\nmake")), None, "{line}");
    }
}
