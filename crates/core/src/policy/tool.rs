//! A profile's word on one tool: what it does, and what its arguments are.

use std::collections::BTreeSet;

use serde_json::Value;

use super::constraints::Binder;
use super::node::{Node, Problem};
use super::schema::Schema;
use crate::constraint::Constraint;
use crate::constraint::path::may_be_within;
use crate::json::as_text;
use crate::rule::Rule;
use crate::selector::{Found, Selector};
use crate::text::{is_name, quote, suggest};
use crate::trust::vouch::Field;

const KEYS: &[&str] = &[
    "effect",
    "targets",
    "kinds",
    "content",
    "other",
    "schema",
    "returns",
    "private",
    "outward",
    "vouches",
    "recursive",
    "moves",
    "relative_to",
    "follows",
    "requires",
    "contains",
    "git",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Read,
    Write,
    Critical,
}

impl Effect {
    pub(super) const NAMES: [(&str, Self); 3] =
        [("read", Self::Read), ("write", Self::Write), ("critical", Self::Critical)];
}

/// The default is a tool with no profile, of which the worst is assumed.
#[derive(Clone, Debug, Default)]
pub struct Tool {
    pub effect: Option<Effect>,
    /// Arguments that say where an effect lands, each with its kind of value.
    pub targets: Vec<(Selector, String)>,
    pub kinds: Vec<(Selector, String)>,
    pub content: Vec<Selector>,
    pub other: Vec<Selector>,
    pub schema: Option<Schema>,
    pub trusted: bool,
    pub private: bool,
    /// Its server's private things, each named by kinds and their values.
    pub(super) private_things: Vec<Vec<(String, String)>>,
    /// Whether someone else sees a call, where the profile says.
    pub outward: Option<bool>,
    pub vouches: Vec<Field>,
    /// It reaches whatever lies beneath a path.
    pub recursive: bool,
    /// It takes whatever lies beneath a path somewhere else.
    pub moves: bool,
    /// Paths that the server resolves against another argument.
    pub relative_to: Vec<(Selector, Selector)>,
    /// Arguments that name a second place, each with the argument whose constraint it shares.
    pub follows: Vec<(Selector, Selector)>,
    /// Constraints on every call, whatever the rule.
    pub requires: Vec<(Selector, Constraint)>,
    /// Folders that must hold a certain entry.
    pub contains: Vec<(Selector, String)>,
    pub git: Option<Git>,
}

/// How a tool works on a git repository of this machine.
#[derive(Clone, Debug)]
pub struct Git {
    /// The argument that names the working tree.
    pub repository: Selector,
    /// The hooks that it can set off.
    pub hooks: Vec<String>,
    /// The argument that lists what it stages.
    pub pathspecs: Option<Selector>,
}

impl Git {
    /// The folders in which a rule puts the repository.
    pub fn folders(&self, rule: &Rule, tool: &Tool) -> Vec<String> {
        let mut folders = Vec::new();
        for placed in rule.placed(tool).iter().filter(|it| *it.selector == self.repository) {
            let named = placed.constraint.one_of.iter().flatten().filter_map(Value::as_str);
            folders.extend(named.map(String::from));
            folders.extend(placed.constraint.under.iter().flatten().cloned());
        }
        folders
    }

    fn parse(node: &Node) -> Result<Self, Problem> {
        node.table(&["repository", "hooks", "pathspecs"])?;
        let selector = |item: &Node| item.selector(item.str()?);
        Ok(Self {
            repository: selector(&node.require("repository", "\"repo_path\"")?)?,
            hooks: node.each("hooks", Node::string)?,
            pathspecs: node.read("pathspecs", selector)?,
        })
    }
}

impl Tool {
    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Selector> {
        self.targets
            .iter()
            .chain(&self.kinds)
            .filter(move |(_, other)| other == kind)
            .map(|(selector, _)| selector)
    }

    pub fn has_kind(&self, kind: &str) -> bool {
        self.of_kind(kind).next().is_some()
    }

    pub fn is_read(&self) -> bool {
        self.effect == Some(Effect::Read)
    }

    /// Whether someone else could see what a call does.
    pub fn is_outward(&self) -> bool {
        self.outward.unwrap_or(!self.is_read())
    }

    pub fn is_critical(&self) -> bool {
        self.effect.is_none_or(|effect| effect == Effect::Critical)
    }

    /// Whether nobody else sees a call, and it isn't critical.
    pub fn is_inward(&self) -> bool {
        !self.is_outward() && !self.is_critical()
    }

    /// Whether the result of any call could be private data.
    pub fn can_be_private(&self) -> bool {
        self.private || !self.private_things.is_empty()
    }

    /// Whether some result could be private by this profile, and not by the other.
    pub fn is_more_private_than(&self, other: &Self) -> bool {
        let is_lost = |thing| !other.private_things.contains(thing);
        !other.private && (self.private || self.private_things.iter().any(is_lost))
    }

    /// Whether the result of this call is. A call that names no thing, as a search, could read any.
    pub fn is_private(&self, args: &Value) -> bool {
        let rules_out = |(kind, private): &(String, String)| {
            let mut found = Vec::from_iter(self.of_kind(kind).flat_map(|each| each.select(args)));
            found.retain(|found| *found != Found::Absent);
            let differs = |found: &Found| {
                found.value().map(as_text).is_some_and(|name| {
                    !may_be_within(&name, private) && !may_be_within(private, &name)
                })
            };
            !found.is_empty() && found.iter().all(differs)
        };
        self.private || self.private_things.iter().any(|thing| !thing.iter().any(rules_out))
    }

    /// The top-level arguments that the profile names.
    pub fn arguments(&self) -> BTreeSet<&str> {
        let typed = self.targets.iter().chain(&self.kinds).map(|(selector, _)| selector);
        typed.chain(&self.content).chain(&self.other).filter_map(Selector::argument).collect()
    }

    /// A JSON Schema for the arguments, where the profile gives one.
    pub fn schema_json(&self) -> Option<&Value> {
        self.schema.as_ref().map(Schema::json)
    }

    /// Each key that is written replaces that of `base`, so that adjusting a profile's entry keeps
    /// the rest of its guards.
    pub(super) fn parse(node: &Node, binder: Binder, base: Self) -> Result<Self, Problem> {
        node.table(KEYS)?;
        if base.effect.is_none() {
            node.require("effect", "\"read\", \"write\" or \"critical\"")?;
        }
        let selector = |item: &Node| item.selector(item.str()?);
        let selectors = |list: &Node| list.list()?.iter().map(selector).collect();
        let flag = |key, base| Ok(node.read(key, Node::flag)?.unwrap_or(base));
        let tool = Self {
            effect: node.read("effect", |item| item.choice(&Effect::NAMES))?.or(base.effect),
            targets: by_selector(node, "targets", kind)?.unwrap_or(base.targets),
            kinds: by_selector(node, "kinds", kind)?.unwrap_or(base.kinds),
            content: node.read("content", selectors)?.unwrap_or(base.content),
            other: node.read("other", selectors)?.unwrap_or(base.other),
            schema: node.read("schema", Schema::parse)?.or(base.schema),
            trusted: node.read("returns", trust)?.unwrap_or(base.trusted),
            private: flag("private", base.private)?,
            private_things: base.private_things,
            outward: node.read("outward", Node::flag)?.or(base.outward),
            vouches: node.read("vouches", |_| vouches(node, binder))?.unwrap_or(base.vouches),
            recursive: flag("recursive", base.recursive)?,
            moves: flag("moves", base.moves)?,
            relative_to: by_selector(node, "relative_to", selector)?.unwrap_or(base.relative_to),
            follows: by_selector(node, "follows", selector)?.unwrap_or(base.follows),
            requires: node
                .read("requires", |_| binder.by_selector(node, "requires"))?
                .unwrap_or(base.requires),
            contains: by_selector(node, "contains", Node::string)?.unwrap_or(base.contains),
            git: node.read("git", Git::parse)?.or(base.git),
        };
        tool.check(node)?;
        Ok(tool)
    }

    fn check(&self, node: &Node) -> Result<(), Problem> {
        if self.is_read() && self.targets.iter().any(|(_, kind)| kind == "url") {
            let message = "a tool with a URL target is never `read`: the URL carries data out";
            return Err(node.problem(message, "set effect = \"write\""));
        }
        if let Some((both, _)) =
            self.targets.iter().find(|(target, _)| self.content.contains(target))
        {
            let message = format!("{} is both a target and content", quote(&both.to_string()));
            return Err(node.problem(message, "keep it in one of the two"));
        }
        let mut paths = self
            .relative_to
            .iter()
            .flat_map(|(a, b)| [a, b])
            .chain(self.contains.iter().map(|(a, _)| a))
            .chain(self.git.iter().flat_map(|git| git.pathspecs.iter().chain([&git.repository])));
        if let Some(stray) =
            paths.find(|selector| !self.of_kind("path").any(|path| path == *selector))
        {
            let message =
                format!("{} is not an argument of the kind `path`", quote(&stray.to_string()));
            return Err(node.problem(message, "give it that kind in `targets` or `kinds`"));
        }
        let known = self.arguments();
        let mut followed =
            self.follows.iter().flat_map(|(a, b)| [a, b]).filter_map(Selector::argument);
        match followed.find(|name| !known.contains(name)) {
            Some(name) => Err(node.problem(
                format!("`follows` names the unknown argument {}", quote(name)),
                suggest(name, &known),
            )),
            None => Ok(()),
        }
    }
}

pub(super) fn trust(node: &Node) -> Result<bool, Problem> {
    node.choice(&[("trusted", true), ("untrusted", false)])
}

fn vouches(tool: &Node, binder: Binder) -> Result<Vec<Field>, Problem> {
    let field = |selector: &str, node: &Node| {
        if !node.value.is_string() {
            node.table(&["kind", "when", "args", "links"])?;
        }
        let links = node.read("links", Node::flag)?.unwrap_or(false);
        let named = if node.value.is_string() {
            node.clone()
        } else {
            node.require("kind", "\"address\"")?
        };
        let field = Field {
            selector: node.selector(selector)?,
            kind: kind(&named)?,
            when: binder.by_selector(node, "when")?,
            args: binder.by_selector(node, "args")?,
            links,
        };
        match links && field.kind != "url" {
            true => Err(node.problem("links are of the kind `url`", "set kind = \"url\"")),
            false => Ok(field),
        }
    };
    let entries = tool.entries_at("vouches")?;
    let fields =
        entries.iter().map(|(selector, node)| node.one_or_more(|each| field(selector, each)));
    Ok(fields.collect::<Result<Vec<_>, _>>()?.concat())
}

fn kind(node: &Node) -> Result<String, Problem> {
    let kind = node.value.as_str().filter(|kind| is_name(kind));
    kind.map(String::from).ok_or_else(|| node.expected("the name of a kind of value", "\"path\""))
}

fn by_selector<'a, T>(
    node: &Node<'a>,
    key: &str,
    read: impl Fn(&Node<'a>) -> Result<T, Problem>,
) -> Result<Option<Vec<(Selector, T)>>, Problem> {
    node.read(key, |table| {
        table
            .entries()?
            .iter()
            .map(|(name, item)| Ok((item.selector(name)?, read(item)?)))
            .collect()
    })
}
