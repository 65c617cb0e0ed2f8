//! Input that is built to exhaust the stack, the memory or the parser.

use leastwise_review::Language::{Bash, Python};
use leastwise_review::{Concern, Language, snippet};

fn raises(language: Language, code: &str, concern: Concern) -> bool {
    snippet(language, code, "/workspace", &[]).iter().any(|finding| finding.concern == concern)
}

fn nested(open: &str, middle: &str, close: &str, depth: usize) -> String {
    format!("{}{middle}{}", open.repeat(depth), close.repeat(depth))
}

#[test]
fn code_that_is_too_deep_or_too_slow_is_unreadable() {
    let blocks: String = (0..520).map(|depth| " ".repeat(depth) + "if 'a':\n").collect();
    let cases = [
        (Python, "a\n".repeat(200_000)),
        (Python, nested("(", "1", ")", 100_000)),
        (Python, "(".repeat(250_000)),
        (Python, "a".to_owned() + &".a()".repeat(60_000)),
        (Python, nested("f'{", "1", "}'", 40_000)),
        (Python, blocks),
        (Python, "if a:\n b\n".to_owned() + &" #\n".repeat(80_000)),
        (Python, "a = ['x']\n".to_owned() + &"a = a + a\n".repeat(1000)),
        (Python, "a = 'x'\n".to_owned() + &"a = a + a\n".repeat(20_000)),
        (Python, "a = 'exec(a);' 'exec(a);exec(a);exec(a);exec(a)'\nexec(a)".to_owned()),
        (Python, "$ ? ".repeat(60_000)),
        (Bash, nested("$(", "a", ")", 80_000)),
        (Bash, nested("${a:-", "a", "}", 40_000)),
        (Bash, "env ".repeat(60_000)),
        (Bash, "eval ".repeat(50_000)),
        (Bash, "a <<a ".repeat(40_000)),
        (Bash, "a | ".repeat(60_000)),
        (Bash, "a ';' |".repeat(3000)),
        (Bash, "$((!".to_owned() + &"<<a".repeat(80_000)),
        (Bash, "a=(".repeat(80_000)),
        (Bash, "a=x\n".to_owned() + &"a=$a$a\n".repeat(30_000)),
        (Bash, "a='eval $a;eval $a;eval $a;eval $a;eval $a'; eval $a".to_owned()),
    ];
    for (case, (language, code)) in cases.iter().enumerate() {
        assert!(raises(*language, code, Concern::Unreadable), "case {case}");
    }
}

#[test]
fn recovery_from_many_errors_is_cut_short() {
    let code = "nota".to_owned() + &":=typewith:=".repeat(500);
    let findings = snippet(Python, &code, "/workspace", &[]);
    let found: Vec<_> = findings.iter().map(|finding| finding.what).collect();
    assert_eq!(found, ["is too deep or too slow to review"]);
}

#[test]
fn long_honest_code_is_read_to_its_last_line() {
    let cases = [
        (Python, "def f(a):\n    return g(a.b, 'c') + 1\n", "open('/etc/x', 'w')"),
        (Python, "a = [1,2,3,4,5,6,7,8,9]\n", "open('/etc/x', 'w')"),
        (Bash, "if [ -f \"$a\" ]; then cp $a b && wc -l > c; fi\n", "rm /etc/x"),
        (Bash, &*format!("echo {} | wc\n", "a".repeat(100)), "rm /etc/x"),
        (Bash, "echo {\u{10fffd}..é}\n", "rm /etc/x"),
    ];
    for (language, line, last) in cases {
        let code = line.repeat(260_000 / line.len()) + last;
        assert!(raises(language, &code, Concern::Writes), "{line}");
        assert!(!raises(language, &code, Concern::Unreadable), "{line}");
    }
}

#[test]
fn random_syntax_gives_the_same_findings_each_time() {
    let pieces: Vec<_> = "\n~\n  ~ ~ \
        ~\t~\r~\0~é~\u{10ffff}~\\~'~\"~`~$~${~$(~$'~(~)~[~]~{~}~<<~<<-~<~>~\
        |~&~;~#~=~:~,~.~%~/~-~1~a~EOF~f'~'''~if ~for ~ in ~def ~case ~import ~exec(~eval ~bash -c \
        ~open("
        .split('~')
        .collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let code: String =
            (0..random.usize(..60)).filter_map(|_| random.choice(&pieces).copied()).collect();
        for language in [Python, Bash] {
            assert_eq!(
                snippet(language, &code, "", &[]),
                snippet(language, &code, "", &[]),
                "{code:?}"
            );
        }
    }
}
