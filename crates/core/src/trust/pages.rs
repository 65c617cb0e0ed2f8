//! Web pages: which site a link is on, and finding the links that a page offers.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;
use serde_json::Value;
use url::Url;

use super::links::{self, canonical};
use crate::json::each_string;
use crate::text::fixed_regex;

/// How much of a result is searched.
const MAX_BYTES: usize = 1 << 20;
/// How many of a page's destinations are resolved. Each can be as long as the page's own address.
const MAX_DESTINATIONS: usize = 4000;
/// What ends a link's path.
const SEPARATORS: [char; 4] = ['?', '#', ';', '='];

/// The destination of a Markdown link or reference, or of an HTML one.
static DESTINATION: LazyLock<Regex> = LazyLock::new(|| {
    fixed_regex(
        r#"(?ix) \]\( ((?: [^\s()] | \([^\s()]*\) )+)
          | \]:\ (\S+)
          | href \s*=\s* (?: "([^"]*)" | '([^']*)' | ([^\s"'<>]+) )"#,
    )
});

/// The host and port of a link in its canonical spelling. None if it is no plain web address.
pub fn site(link: &str) -> Option<&str> {
    let is_web = canonical(&format!("https://{link}")) == link;
    link.split('/').next().filter(|_| is_web)
}

/// Whether a link holds another address, to which its site might send a visitor on. The path's
/// last word is a file's name, and a plain anchor such as `#asyncio.run` is never sent.
pub(crate) fn forwards(link: &str) -> bool {
    let anchored = link.split_once('#').filter(|(_, anchor)| !anchor.contains(['/', '=', '%']));
    let text = decoded(anchored.map_or(link, |(page, _)| page));
    let (path, query) = text.split_once(SEPARATORS).unwrap_or((&text, ""));
    let folders = path.split_once('/').and_then(|(_, path)| path.rsplit_once('/'));
    ["//", "\\", "http:", "https:"].iter().any(|mark| text.contains(mark))
        || !as_hosts(folders.unwrap_or_default().0).is_empty()
        || !links::in_content(&query.replace(SEPARATORS, " ").replace('&', " ")).is_empty()
}

/// A link to each site that is named anywhere in a link, but for a plain web address's own host.
pub(crate) fn sites_inside(link: &str) -> BTreeSet<String> {
    as_hosts(&decoded(link.strip_prefix(site(link).unwrap_or_default()).unwrap_or(link)))
}

/// Each word is tried with a path, since `name.rs` is a host only when it has one.
fn as_hosts(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| SEPARATORS.contains(&c) || "/&".contains(c));
    words.filter(|it| !it.is_empty()).flat_map(|word| links::find(&format!("{word}/x"))).collect()
}

/// In lower case, and without the layers of percent-encoding that a server might take off.
pub(crate) fn decoded(text: &str) -> String {
    let decode = |text: String, _| percent_decode_str(&text).decode_utf8_lossy().into_owned();
    (0..4).fold(text.to_owned(), decode).to_lowercase()
}

/// The links in a result. If it is the page at `address`, its relative links count too.
pub(crate) fn links_in(result: &Value, address: Option<&str>) -> BTreeSet<String> {
    let base = address.and_then(|link| Url::parse(&format!("https://{link}")).ok());
    let (mut found, mut room, mut unresolved) = (BTreeSet::new(), MAX_BYTES, MAX_DESTINATIONS);
    each_string(result, &mut |text| {
        let text = text.get(..text.floor_char_boundary(room)).unwrap_or_default();
        room -= text.len();
        let text = text.replace("&amp;", "&").replace("\\_", "_");
        found.extend(links::find(&text));
        if let Some(base) = &base {
            let destinations =
                DESTINATION.captures_iter(&text).take(unresolved).inspect(|_| unresolved -= 1);
            let written = destinations.filter_map(|it| it.iter().skip(1).flatten().next());
            // Readability, which the fetch server uses, puts `about:` before a link with an anchor.
            let relative = written.map(|to| to.as_str().trim_start_matches("about:"));
            let joined = relative.filter_map(|to| base.join(to).ok());
            found.extend(joined.map(|url| canonical(url.as_str())));
        }
    });
    let whole_pages = found.iter().filter_map(|link| Some(canonical(link.split_once('#')?.0)));
    found.extend(Vec::from_iter(whole_pages));
    found
}
