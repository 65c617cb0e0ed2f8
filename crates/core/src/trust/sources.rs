//! What calls and results leave behind for the sources that a rule can turn on.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use serde_json::{Value, json};

pub use super::types::Fact;
use super::vouch::spelling;
use super::writers::Writers;
use super::{links, pages};
use crate::constraint::selector::{Found, Selector};
use crate::json::each_string;
use crate::policy::rule::{VouchSource, server_of};
use crate::policy::{Policy, Tool};

/// How many of one result's links are kept.
const MAX_LINKS: usize = 2000;
/// Further links in one call count as made up.
const MAX_LOOKUPS: usize = 256;
/// Shorter text stands in links by chance.
const MIN_ECHO_BYTES: usize = 4;

/// The values that say where a thing of some kind lies, by their kinds.
pub type Within = BTreeMap<String, Vec<Option<String>>>;

pub(crate) fn within(policy: &Policy, name: &str, kind: &str, args: &Value) -> Within {
    let Ok((server, tool)) = policy.tool(name) else { return Within::new() };
    let values = |outer: &String| {
        let found = tool.of_kind(outer).flat_map(|it| it.select(args)).filter_map(Found::value);
        (outer.clone(), found.map(|value| spelling(outer, value)).collect())
    };
    server.kinds.get(kind).iter().flat_map(|kind| &kind.within).map(values).collect()
}

/// The kind and value under which a made thing is kept: on its server, and where it lies.
pub(crate) fn made_key(name: &str, kind: &str, value: &str, within: &Within) -> (String, String) {
    (format!("made:{}:{kind}", server_of(name)), json!([value, within]).to_string())
}

/// What a call that succeeded has made.
pub fn made(policy: &Policy, name: &str, tool: &Tool, args: &Value) -> Option<(String, String)> {
    let selector = tool.makes.as_ref().filter(|_| policy.uses(&VouchSource::Made))?;
    let (_, kind) = tool.targets.iter().chain(&tool.kinds).find(|(it, _)| it == selector)?;
    let value = sole(selector, kind, args)?;
    Some(made_key(name, kind, &value, &within(policy, name, kind, args)))
}

/// What the result of a call that succeeded shows of links. `writers` are the agents whose text it
/// can hold: what one of those wrote, nobody has read.
pub fn links_read(
    policy: &Policy,
    (tool, args): (&Tool, &Value),
    result: impl Deref<Target = Value>,
    writers: &Writers,
) -> Vec<Fact> {
    let url = tool.targets.iter().find(|(_, kind)| tool.fetches && kind == "url");
    let page = url.and_then(|(selector, kind)| sole(selector, kind, args));
    let site = page.as_deref().and_then(pages::site).filter(|_| policy.uses(&VouchSource::Site));
    let cites = policy.uses(&VouchSource::Cited) && writers.is_empty();
    if site.is_none() && !cites {
        return Vec::new();
    }
    let (found, sent) = (pages::links_in(&result, page.as_deref()), sent_text(tool, args));
    let echoes = |link: &str| {
        let link = pages::decoded(link);
        sent.iter().any(|text| text.len() >= MIN_ECHO_BYTES && link.contains(text))
    };
    let on_site =
        found.iter().filter(|it| site.is_some() && pages::site(it) == site && !echoes(it));
    let read = page.iter().chain(&found).filter(|_| cites);
    let on_site = on_site.take(MAX_LINKS).cloned().map(Fact::OnItsSite);
    on_site.chain(read.take(MAX_LINKS).cloned().map(Fact::Read)).collect()
}

/// The links that a call hands to its tool, but for one that it fetches, and the sites inside any.
pub(crate) fn links_written(policy: &Policy, tool: &Tool, args: &Value) -> LinksWritten {
    let (mut written, is_fetch) = (LinksWritten::default(), tool.is_fetch(args));
    if policy.uses(&VouchSource::Cited) {
        each_string(args, &mut |text| {
            let mut links = links::find(text);
            if text.contains('%') {
                links.extend(links::find(&pages::decoded(text)));
            }
            let inside = links.iter().flat_map(|link| pages::sites_inside(link));
            written.inside.extend(inside.map(|link| Fact::made_up(&link)));
            written.whole.extend(links.into_iter().filter(|_| !is_fetch));
        });
    }
    written
}

#[derive(Debug, Default)]
pub(crate) struct LinksWritten {
    whole: BTreeSet<String>,
    /// Nobody can tell where a link inside another ends, so it never counts as one that was read.
    inside: BTreeSet<Fact>,
}

impl LinksWritten {
    /// What the run must know before the call is made.
    pub fn made_up<E>(
        &self,
        mut knows: impl FnMut(&Fact) -> Result<Option<String>, E>,
    ) -> Result<BTreeSet<Fact>, E> {
        let mut facts = self.inside.clone();
        for (at, link) in self.whole.iter().enumerate() {
            if at >= MAX_LOOKUPS || knows(&Fact::Read(link.clone()))?.is_none() {
                facts.insert(Fact::made_up(link));
            }
        }
        Ok(if facts.len() > MAX_LINKS { [Fact::MadeUpMany].into() } else { facts })
    }
}

impl Fact {
    /// That an agent made up this link, or another like it.
    pub fn made_up(link: &str) -> Self {
        Self::MadeUp(pages::site(link).unwrap_or_default().into())
    }
}

fn sent_text(tool: &Tool, args: &Value) -> Vec<String> {
    let (mut rest, mut texts) = (args.clone(), Vec::new());
    tool.targets.iter().for_each(|(selector, _)| selector.clear(&mut rest));
    each_string(&rest, &mut |text| texts.push(pages::decoded(text)));
    texts
}

fn sole(selector: &Selector, kind: &str, args: &Value) -> Option<String> {
    let [Found::Value(value)] = selector.select(args)[..] else { return None };
    spelling(kind, value)
}
