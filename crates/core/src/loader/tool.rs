//! Reading a profile's entry for one tool.

use super::binder::Binder;
use super::node::Node;
use crate::constraint::selector::Selector;
use crate::policy::schema::Schema;
use crate::policy::{Effect, FEATURES, Git, Problem, Tool, VouchingField};
use crate::text::{is_name, quote, suggest};

const KEYS: &[&str] = &[
    "effect",
    "targets",
    "kinds",
    "content",
    "other",
    "schema",
    "extra_arguments",
    "returns",
    "private",
    "outward",
    "vouches",
    "recursive",
    "lists_names",
    "moves",
    "relative_to",
    "follows",
    "requires",
    "contains",
    "git",
    "fetches",
    "makes",
    "also",
    "group",
];

impl Effect {
    pub(super) const NAMES: [(&str, Self); 3] =
        [("read", Self::Read), ("write", Self::Write), ("critical", Self::Critical)];
}

impl Tool {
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
            extra_arguments: flag("extra_arguments", base.extra_arguments)?,
            trusted: node.read("returns", trust)?.unwrap_or(base.trusted),
            private: flag("private", base.private)?,
            private_things: base.private_things,
            outward: node.read("outward", Node::flag)?.or(base.outward),
            vouches: node.read("vouches", |_| vouches(node, binder))?.unwrap_or(base.vouches),
            recursive: flag("recursive", base.recursive)?,
            lists_names: flag("lists_names", base.lists_names)?,
            moves: flag("moves", base.moves)?,
            relative_to: by_selector(node, "relative_to", selector)?.unwrap_or(base.relative_to),
            follows: by_selector(node, "follows", selector)?.unwrap_or(base.follows),
            requires: node
                .read("requires", |_| binder.by_selector(node, "requires"))?
                .unwrap_or(base.requires),
            contains: by_selector(node, "contains", Node::string)?.unwrap_or(base.contains),
            git: node.read("git", Git::parse)?.or(base.git),
            fetches: flag("fetches", base.fetches)?,
            makes: node.read("makes", selector)?.or(base.makes),
            group: node.read("group", group)?.or(base.group),
        };
        tool.check(node)?;
        Ok(tool)
    }

    fn check(&self, node: &Node) -> Result<(), Problem> {
        if self.is_read() && self.targets.iter().any(|(_, kind)| kind == "url") {
            let message = "a tool with a URL target is never `read`: the URL carries data out";
            return Err(node.problem(message, "set effect = \"write\""));
        }
        if self.fetches && self.targets.iter().filter(|(_, kind)| kind == "url").count() != 1 {
            let message = "a tool that `fetches` must have exactly one target of the kind `url`";
            return Err(node.problem(message, "add targets = { url = \"url\" }"));
        }
        let is_typed = |made| self.targets.iter().chain(&self.kinds).any(|(it, _)| it == made);
        if self.makes.as_ref().is_some_and(|made| self.is_read() || !is_typed(made)) {
            let message =
                "`makes` must name an argument that has a kind, and the tool can't be a `read`";
            return Err(node.problem(
                message,
                "list that argument in `targets` or `kinds`, and check the tool's `effect`",
            ));
        }
        if let Some((both, _)) =
            self.targets.iter().find(|(target, _)| self.content.contains(target))
        {
            let message = format!("{} is both a target and content", quote(&both.to_string()));
            return Err(node.problem(message, "list it in only one of `targets` and `content`"));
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

impl Git {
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

pub(super) fn trust(node: &Node) -> Result<bool, Problem> {
    node.choice(&[("trusted", true), ("untrusted", false)])
}

fn vouches(tool: &Node, binder: Binder) -> Result<Vec<VouchingField>, Problem> {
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
        let field = VouchingField {
            selector: node.selector(selector)?,
            kind: kind(&named)?,
            when: binder.by_selector(node, "when")?,
            args: binder.by_selector(node, "args")?,
            links,
        };
        match links && field.kind != "url" {
            true => Err(node.problem(
                "a field with `links = true` must be of the kind `url`",
                "set kind = \"url\"",
            )),
            false => Ok(field),
        }
    };
    let entries = tool.entries_at("vouches")?;
    let fields =
        entries.iter().map(|(selector, node)| node.one_or_more(|each| field(selector, each)));
    Ok(fields.collect::<Result<Vec<_>, _>>()?.concat())
}

fn group(node: &Node) -> Result<String, Problem> {
    let is_taken = |name| FEATURES.contains(&name) || Effect::NAMES.iter().any(|it| it.0 == name);
    let name = node.value.as_str().filter(|name| is_name(name) && !is_taken(name));
    name.map(String::from)
        .ok_or_else(|| node.expected("a name that no other group has", "\"edit\""))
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
