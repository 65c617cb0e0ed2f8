//! Signs of which server has a resource that no list names. They only choose among servers at
//! which the agent may read it.

use std::collections::VecDeque;
use std::sync::LazyLock;

use leastwise_core::raw::Raw;
use memchr::memmem::Finder;
use parking_lot::Mutex;
use serde_json::Value;

const MAX_LINKS: usize = 256;
const MAX_URI_BYTES: usize = 2048;

/// The latest links in an agent's results, each as its URI and the server that gave it.
#[derive(Default)]
pub(crate) struct Links(Mutex<VecDeque<(String, String)>>);

impl Links {
    pub fn take_from(&self, server: &str, result: Raw) {
        static LINK: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""resource_link""#));
        if LINK.find(result.as_str().as_bytes()).is_none() {
            return;
        }
        let blocks = result.get("content").into_iter().flat_map(Raw::items);
        let uris = blocks.filter_map(|block| block.get("uri")?.text());
        let mut links = self.0.lock();
        for uri in uris.filter(|uri| uri.len() <= MAX_URI_BYTES).take(MAX_LINKS) {
            links.push_front((uri.into(), server.into()));
            links.truncate(MAX_LINKS);
        }
    }

    pub fn giver(&self, uri: &str) -> Option<String> {
        self.0.lock().iter().find(|(link, _)| link == uri).map(|(_, server)| server.clone())
    }
}

/// Whether a tool's `_meta` holds this URI, as it does that of the tool's view.
pub(super) fn mentions(meta: &Value, uri: &str) -> bool {
    meta == uri || meta.as_object().is_some_and(|it| it.values().any(|it| mentions(it, uri)))
}

/// Whether a URI has all the fixed text of a template, and how much of it. `None` if the two don't
/// even start alike.
pub(super) fn likeness(template: &str, uri: &str) -> Option<(bool, usize)> {
    let mut parts = template.split('{');
    let start = parts.next()?;
    let rest = uri.strip_prefix(start)?;
    let mut fixed = parts.map(|part| part.split_once('}').map_or(part, |(_, text)| text));
    let whole = fixed.try_fold((rest, start.len()), |(rest, length), text| {
        Some((rest.split_once(text)?.1, length + text.len()))
    });
    Some(whole.map_or((false, start.len()), |(_, length)| (true, length)))
}
