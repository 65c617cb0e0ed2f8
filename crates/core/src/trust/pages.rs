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

/// The destination of a Markdown link or reference, or of an HTML one.
static DESTINATION: LazyLock<Regex> = LazyLock::new(|| {
    fixed_regex(
        r#"(?ix) \]\( ((?: [^\s()] | \([^\s()]*\) )+)
          | \]:\ (\S+)
          | href \s*=\s* (?: "([^"]*)" | '([^']*)' )"#,
    )
});

/// The host and port of a link in its canonical spelling. None if it is no plain web address.
pub fn site(link: &str) -> Option<&str> {
    let is_web = canonical(&format!("https://{link}")) == link;
    link.split('/').next().filter(|_| is_web)
}

/// Whether a link holds another address, to which its site might send a visitor on.
pub(crate) fn forwards(link: &str) -> bool {
    let text = decoded(link);
    ["//", "\\", "http:", "https:"].iter().any(|mark| text.contains(mark))
        || !sites_inside(link).is_empty()
}

/// The hosts that stand in a link's path or query. The path's last word is a file's name.
pub(crate) fn sites_inside(link: &str) -> BTreeSet<String> {
    let text = decoded(link);
    let (path, query) = text.split_once(['?', '#', ';', '=']).unwrap_or((&text, ""));
    let folders = path.split_once('/').and_then(|(_, path)| path.rsplit_once('/'));
    let words =
        [folders.unwrap_or_default().0, query].map(|it| it.split(['/', '?', '#', ';', '&', '=']));
    words.into_iter().flatten().flat_map(links::in_content).collect()
}

/// In lower case, and without the layers of percent-encoding that a server might take off.
pub(crate) fn decoded(text: &str) -> String {
    let decode = |text: String, _| percent_decode_str(&text).decode_utf8_lossy().into_owned();
    (0..4).fold(text.to_owned(), decode).to_lowercase()
}

/// The links in a result. If it is the page at `address`, its relative links count too.
pub(crate) fn links_in(result: &Value, address: Option<&str>) -> BTreeSet<String> {
    let base = address.and_then(|link| Url::parse(&format!("https://{link}")).ok());
    let (mut found, mut room) = (BTreeSet::new(), MAX_BYTES);
    each_string(result, &mut |text| {
        let text = text.get(..text.floor_char_boundary(room)).unwrap_or_default();
        room -= text.len();
        let text = text.replace("&amp;", "&");
        found.extend(links::find(&text));
        if let Some(base) = &base {
            let destinations = DESTINATION.captures_iter(&text);
            let written = destinations.filter_map(|it| it.iter().skip(1).flatten().next());
            let joined = written.filter_map(|to| base.join(to.as_str()).ok());
            found.extend(joined.map(|url| canonical(url.as_str())));
        }
    });
    let whole_pages = found.iter().filter_map(|link| Some(canonical(link.split_once('#')?.0)));
    found.extend(Vec::from_iter(whole_pages));
    found
}
