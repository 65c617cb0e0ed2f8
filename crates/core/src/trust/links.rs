//! Finding what a reader's software might turn into a link.
//!
//! A miss lets data out and a false find costs an approval, so doubt counts as a link.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use super::known_names;
use crate::constraint::web::{has_dot_segment, parse_url};
use crate::text::fixed_regex;

/// Names that resolve on some networks, though no registry sells them.
const PRIVATE_ENDINGS: &[&str] =
    &["corp", "example", "internal", "invalid", "lan", "local", "localhost", "onion", "test"];
/// Country codes that far more often end a file's name. `app.py` alone can carry no data out.
const FILE_ENDINGS: &[&str] = &["md", "py", "rs"];

static INVISIBLE: LazyLock<Regex> =
    LazyLock::new(|| fixed_regex(r"[\p{Cf}\p{Default_Ignorable_Code_Point}]"));
static OTHER_DOT: LazyLock<Regex> =
    LazyLock::new(|| fixed_regex(r"(?i)\u{3002}|\\\.|&period;|&#0*46;?|&#x0*2e;?"));
/// The destination of a Markdown link or reference, of an HTML attribute, or of a CSS `url()`.
/// Inside quotes or brackets it runs on across spaces and lines, as it does for a browser.
static DESTINATION: LazyLock<Regex> = LazyLock::new(|| {
    fixed_regex(
        r#"(?ix)
          (?: \]\( | \]: | url\(
            | (?: href | src | srcset | action | poster | background | data | ping ) \s* = ) \s*
          (?: "([^"]*)" | '([^']*)' | <([^<>]*)> | ["'<]?([^\s"'<>]+) )"#,
    )
});
/// A host with no scheme, in a spelling that only a URL parser would undo.
static SCHEMELESS: LazyLock<Regex> = LazyLock::new(|| {
    fixed_regex(
        r#"(?x) (?: ^ | [\s"'(=,<] )
          ( [/\\]{2} (?: [^\s/<>"']*[%@&\[][^\s<>"']* | \d{8,}[^\s<>"']* | 0x[^\s<>"']+ ) )"#,
    )
});
/// A scheme and a user are bounded, or each host in a long word would have the search read on to
/// its end. A user's letters go by Unicode block, since so many `\w` are slow to compile.
/// HTML and CSS can escape a scheme's letters or its colon, so `://` counts alone, and so spelt.
static CANDIDATE: LazyLock<Regex> = LazyLock::new(|| {
    fixed_regex(
        r#"(?ix)
          (?: (?:[a-z][a-z0-9+.-]{0,31})?
            (?: : | &colon; | &\#0*58;? | &\#x0*3a;? | \\0*3a\s? ) [/\\]{2}
            | (?-u:\b)(?:https?|ftp|mailto|javascript|data|tel|sms): ) [^\s<>]+
        | (?<user> (?-i:[A-Za-z0-9_.+'\u{C0}-\u{167F}\u{1E00}-\u{1FFF}\u{3040}-\u{D7FF}-]){1,64}@ )?
          (?<host> [\p{L}\p{N}][\p{L}\p{N}\p{M}_-]* (?: \.[\p{L}\p{N}][\p{L}\p{N}\p{M}_-]* )+ )
          (?<port> :\d+ )?"#,
    )
});
static PATH: LazyLock<Regex> = LazyLock::new(|| fixed_regex(r"^(?:\.?[/?#][^\s<>]+|/)"));

/// The links in content that an agent sends out, which need vouching for. A well-known name
/// such as `ASP.NET` isn't one where it stands bare.
pub fn in_content(text: &str) -> BTreeSet<String> {
    search(text, known_names::stands_bare)
}

/// Every link in a text, each in its [`canonical`] spelling.
pub fn find(text: &str) -> BTreeSet<String> {
    search(text, |_, _, _| false)
}

/// `is_no_link` is given the text before a find, the find, and the text after it.
fn search(text: &str, is_no_link: fn(&str, &str, &str) -> bool) -> BTreeSet<String> {
    let text: String = if text.is_ascii() {
        text.into()
    } else {
        INVISIBLE.replace_all(text, "").nfkc().collect()
    };
    // Apart, so that the text and the destination of a Markdown link are each found.
    let text = OTHER_DOT.replace_all(&text, ".").replace("](", " ](");
    let quoted = |found: regex::Captures| {
        Some(found.iter().skip(1).flatten().next()?.as_str().replace(['\t', '\r', '\n'], ""))
    };
    let destinations =
        DESTINATION.captures_iter(&text).chain(SCHEMELESS.captures_iter(&text)).filter_map(quoted);
    let leaves_the_site =
        |to: &String| to.contains("//") || trim(to).contains([':', '&', '%', '\\']);
    let mut links: BTreeSet<String> =
        destinations.filter(leaves_the_site).map(|to| canonical(trim(to.trim()))).collect();
    let after = |part: &regex::Match| text.get(part.end()..).unwrap_or_default();
    let mut at = 0;
    while let Some(found) = CANDIDATE.captures_at(&text, at) {
        let whole = found.get_match();
        // The last label before a colon may be a scheme, as in `1.https://`, so it is read again.
        let before_colon = found.name("host").filter(|host| after(host).starts_with(':'));
        let last_label =
            before_colon.and_then(|host| Some(host.start() + host.as_str().rfind('.')?));
        at = last_label.unwrap_or(whole.end());
        let host = found.name("host").map(|host| host.as_str().to_lowercase());
        // What follows a word such as `notes.txt` is not its path, and may hold a link of its own.
        if host.as_ref().is_some_and(|host| !is_host(host, true)) {
            continue;
        }
        if is_no_link(text.get(..whole.start()).unwrap_or_default(), whole.as_str(), after(&whole))
        {
            at = whole.end();
            continue;
        }
        let path = PATH.find(after(&whole)).map_or("", |path| path.as_str());
        if !path.is_empty() {
            at = whole.end() + path.len();
        }
        let is_mail = found.name("user").is_some() && found.name("port").is_none();
        if !trim(path).is_empty() || host.is_none_or(|host| !is_mail && is_host(&host, false)) {
            links.insert(canonical(trim(&[whole.as_str(), path].concat())));
        }
    }
    links
}

fn is_host(host: &str, has_path: bool) -> bool {
    let labels: Vec<&str> = host.split('.').collect();
    // Markdown's emphasis and a sentence's dash can cling to the ending.
    let ending = |label: &str| {
        label
            .split(['_', '-'])
            .next()
            .is_some_and(|word| tld::exist(word) || PRIVATE_ENDINGS.contains(&word))
    };
    match labels[..] {
        [a, b, c, d] if [a, b, c, d].iter().all(|part| part.parse::<u8>().is_ok()) => true,
        ["www", _, _, ..] => true,
        [_, last] if FILE_ENDINGS.contains(&last) => has_path,
        // Software that stops at the first ending it knows finds `evil.com` in `evil.com.x`.
        [_, ref rest @ ..] => rest.iter().any(|label| {
            ending(label)
                || label.starts_with("xn--")
                || !label.is_ascii() && (ending(&ascii_start(label)) || ending_in_script(label))
        }),
        [] => false,
    }
}

/// The list of endings spells `рф` as `xn--p1ai`.
fn ending_in_script(label: &str) -> bool {
    url::Host::parse(label).is_ok_and(|ascii| tld::exist(&ascii.to_string()))
}

/// In scripts without spaces, the sentence runs straight on after a domain.
fn ascii_start(label: &str) -> String {
    label.chars().take_while(char::is_ascii).collect()
}

/// Drops the punctuation of the sentence around a link.
fn trim(link: &str) -> &str {
    link.trim_end_matches(|c| ".,;:!?)]}'\"*_`’”".contains(c))
}

/// One spelling for a web address: no `http` or `https`, the host in lower case, no lone `/`.
/// What doesn't parse stays as it is, and so equals only itself.
pub fn canonical(link: &str) -> String {
    let web =
        |text: &str| parse_url(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let bare = || {
        if link.contains("://") || link.starts_with('/') {
            None
        } else {
            web(&format!("https://{link}"))
        }
    };
    // Parsing drops what a `..` follows, but the link is passed on with it.
    match web(link).or_else(bare).filter(|_| !has_dot_segment(link)) {
        Some(url) => {
            let rest = &url[url::Position::BeforePath..];
            format!(
                "{}{}",
                &url[url::Position::BeforeHost..url::Position::AfterPort],
                if rest == "/" { "" } else { rest }
            )
        }
        None => link.into(),
    }
}
