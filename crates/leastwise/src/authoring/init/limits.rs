//! What a client lets the model do with one server's tools.

use leastwise_core::policy::{Policy, Role};
use leastwise_core::text::quote;
use serde_json::Value;

/// The keys of a server's entry that list the only tools to offer, and those that list tools to
/// hide.
pub const ONLY: [&str; 4] = ["tools", "includeTools", "enabledTools", "enabled_tools"];
pub const NEVER: [&str; 3] = ["disabledTools", "excludeTools", "disabled_tools"];

#[derive(Clone, Default)]
pub struct Limits {
    only: Option<Vec<String>>,
    never: Vec<Pattern>,
    ask: Vec<Pattern>,
}

/// Tools' names, with `*` for any text.
#[derive(Clone)]
struct Pattern {
    glob: String,
    /// What the client puts before a tool's name when it compares.
    qualifier: String,
}

impl Limits {
    pub fn of_entry(entry: &Value) -> Result<Self, String> {
        let names = |key: &str| -> Result<Option<Vec<String>>, String> {
            let Some(list) = entry.get(key).filter(|list| !list.is_null()) else { return Ok(None) };
            let names = serde_json::from_value(list.clone());
            names.map(Some).map_err(|_| format!("its `{key}` is not a list of tools' names"))
        };
        let mut limits = Self::default();
        for key in ONLY {
            let Some(mut only) = names(key)?.filter(|only| *only != ["*"]) else { continue };
            if let Some(odd) = only.iter().find(|name| name.is_empty() || name.contains(['*', '(']))
            {
                return Err(format!("its `{key}` has {}, which names no one tool", quote(odd)));
            }
            only.retain(|tool| limits.permits(tool));
            limits.only = Some(only);
        }
        for key in NEVER {
            let globs = names(key)?.into_iter().flatten();
            limits.never.extend(globs.map(|glob| Pattern::new(&glob, "")));
        }
        Ok(limits)
    }

    /// Adds those of Claude Code's permission rules that can apply to the server `title`.
    pub fn add_permissions(&mut self, title: &str, deny: &[String], ask: &[String]) {
        let server = format!("mcp__{}", normalized(title));
        let qualifier = format!("{server}__");
        let pattern = |rule: &String| {
            let mut pattern = Pattern::new(rule, &qualifier);
            if matches(&normalized(&pattern.glob), &server) {
                pattern.glob = format!("{qualifier}*");
            }
            let glob = normalized(&pattern.glob);
            let head = glob.split_once('*').map(|(head, _)| head);
            (glob.starts_with(&qualifier) || head.is_some_and(|head| qualifier.starts_with(head)))
                .then_some(pattern)
        };
        self.never.extend(deny.iter().filter_map(pattern));
        self.ask.extend(ask.iter().filter_map(pattern));
    }

    pub fn permits(&self, tool: &str) -> bool {
        self.only.as_ref().is_none_or(|only| only.iter().any(|name| name == tool))
            && !self.never.iter().any(|pattern| pattern.covers(tool))
    }

    pub fn asks(&self, tool: &str) -> bool {
        self.ask.iter().any(|pattern| pattern.covers(tool))
    }

    /// Whether they bar tools that they don't name, which `server.*` would let in once they appear.
    pub fn bar_unnamed(&self) -> bool {
        self.only.is_some() || self.never.iter().any(|pattern| pattern.glob.contains('*'))
    }

    /// Whether one pattern bars every tool that there could be.
    pub fn bar_all(&self) -> bool {
        self.never.iter().any(|pattern| pattern.glob.ends_with('*') && pattern.covers(""))
    }

    /// The tools that they name, whether to permit or to bar them.
    pub fn named(&self) -> impl Iterator<Item = &str> {
        let barred = self.never.iter().filter_map(|each| each.glob.strip_prefix(&each.qualifier));
        let all = self.only.iter().flatten().map(String::as_str).chain(barred);
        all.filter(|tool| !tool.is_empty() && !tool.contains('*'))
    }

    /// How a role of a policy goes beyond them on one of its servers, if it does.
    pub fn exceeded_by(&self, policy: &Policy, role: &Role, server: &str) -> Option<String> {
        let prefix = format!("{server}.");
        let described = policy.servers.get(server).into_iter().flat_map(|it| it.tools.keys());
        let described = Vec::from_iter(described.map(String::as_str).chain(self.named()));
        role.own.iter().map(|written| &written.rule).find_map(|rule| {
            let named = rule.tools.names.iter().filter_map(|name| name.strip_prefix(&prefix));
            let mut tools = named.chain(described.iter().copied());
            tools.find_map(|tool| {
                let name = format!("{prefix}{tool}");
                let (is_barred, is_asked) = match tool {
                    "*" => (self.bar_unnamed(), !self.ask.is_empty()),
                    _ => (!self.permits(tool), self.asks(tool)),
                };
                let how = match is_barred {
                    _ if !rule.tools.contains(&name) || role.denies(&name) => return None,
                    true => "which the client restricts",
                    false if is_asked && !rule.ask => "which the client asks about",
                    false => return None,
                };
                Some(format!("permits {}, {how}", quote(&name)))
            })
        })
    }
}

impl Pattern {
    /// A rule about some of a tool's arguments counts for the whole tool.
    fn new(rule: &str, qualifier: &str) -> Self {
        let glob = rule.split('(').next().unwrap_or_default().trim().into();
        Self { glob, qualifier: qualifier.into() }
    }

    fn covers(&self, tool: &str) -> bool {
        match self.qualifier.as_str() {
            "" => matches(&self.glob, tool),
            before => matches(&normalized(&self.glob), &normalized(&format!("{before}{tool}"))),
        }
    }
}

/// A name or a pattern as Claude Code compares it.
pub fn normalized(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && !"_-*".contains(c), "_")
}

/// Whether text fits a pattern in which `*` stands for anything.
pub fn matches(glob: &str, text: &str) -> bool {
    let Some((head, rest)) = glob.split_once('*') else { return glob == text };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
    let find = |text, part| str::split_once(text, part).map(|(_, after)| after);
    inner.and_then(|inner| middle.split('*').try_fold(inner, find)).is_some()
}
