//! Reading the constraints of `args` and `where`.

use std::path::Path;

use serde_json::{Number, Value};
use url::Url;

use super::node::Node;
use super::params::{Syntax, substitute};
use crate::Disk;
use crate::constraint::entry::{Entry, Sparing};
use crate::constraint::path::Except;
use crate::constraint::selector::Selector;
use crate::constraint::{Constraint, Pattern, host, web};
use crate::policy::params::SAMPLE;
use crate::policy::{Params, Problem};

const KEYS: &[&str] = &[
    "one_of",
    "min",
    "max",
    "max_total",
    "max_len",
    "pattern",
    "prefix",
    "under",
    "except",
    "url",
    "domain",
    "host",
    "keys",
    "optional",
];

/// What turns written constraints into bound ones.
#[derive(Clone, Copy)]
pub(super) struct Binder<'a> {
    pub params: &'a Params,
    pub disk: &'a dyn Disk,
    /// The policy's folder, which relative paths start from.
    pub base: &'a str,
}

impl Binder<'_> {
    pub fn by_selector(
        &self,
        table: &Node,
        key: &str,
    ) -> Result<Vec<(Selector, Constraint)>, Problem> {
        let entries = table.entries_at(key)?;
        entries
            .iter()
            .map(|(name, node)| Ok((node.selector(name)?, self.constraint(node)?)))
            .collect()
    }

    pub fn by_kind(&self, rule: &Node, key: &str) -> Result<Vec<(String, Constraint)>, Problem> {
        let entries = rule.named_at(key)?;
        entries.iter().map(|(kind, node)| Ok((kind.to_string(), self.constraint(node)?))).collect()
    }

    pub fn constraint(&self, node: &Node) -> Result<Constraint, Problem> {
        let Some(table) = node.value.as_object() else {
            return Ok(Constraint {
                one_of: Some(vec![self.literal(node)?]),
                ..Constraint::default()
            });
        };
        node.table(KEYS)?;
        if table.is_empty() {
            return Err(node.problem(
                "this constraint says nothing",
                "write { optional = true } to accept any value",
            ));
        }
        let constraint = Constraint {
            one_of: node.read("one_of", |list| {
                list.list()?.iter().map(|item| self.literal(item)).collect()
            })?,
            min: node.read("min", |item| self.number(item))?,
            max: node.read("max", |item| self.number(item))?,
            max_total: node.read("max_total", |item| {
                let total = self.number(item)?.as_f64().filter(|total| *total >= 0.0);
                total.ok_or_else(|| item.expected("a number, not negative", "100"))
            })?,
            max_len: node.read("max_len", |item| {
                self.number(item)?
                    .as_u64()
                    .ok_or_else(|| item.expected("a whole number, not negative", "100"))
            })?,
            pattern: node.read("pattern", |item| self.pattern(item))?,
            prefix: node.read("prefix", |list| list.one_or_more(|item| self.prefix(item)))?,
            under: node.read("under", |list| list.one_or_more(|item| self.folder(item)))?,
            except: node.read("except", |list| self.except(list))?,
            url: node.read("url", |list| list.one_or_more(|item| self.url(item)))?,
            domain: node.read("domain", |list| list.one_or_more(|item| self.domain(item)))?,
            host: node.read("host", |list| list.one_or_more(|item| self.host(item)))?,
            keys: node.read("keys", |item| match self.constraint(item)? {
                Constraint { under: Some(_), .. } => Err(item.problem(
                    "`under` can't be used in `keys`: a key can't be resolved as a path",
                    "use `pattern`",
                )),
                each => Ok(Box::new(each)),
            })?,
            optional: node.read("optional", Node::flag)?.unwrap_or(false),
        };
        let written = |key| node.value.get(key).and_then(Value::as_f64);
        if written("min").zip(written("max")).is_some_and(|(min, max)| min > max) {
            return Err(node.problem("`min` is above `max`, so nothing can pass", "swap them"));
        }
        let any = |keys: &[&str]| keys.iter().any(|key| table.contains_key(*key));
        if any(&["min", "max", "max_total"])
            && any(&["max_len", "pattern", "prefix", "under", "url", "domain", "host"])
        {
            return Err(node.problem(
                "no value is both a number and a string, so nothing can pass",
                "keep either the limits on a number (`min`, `max`, `max_total`) or those on text",
            ));
        }
        if constraint.except.is_some() && constraint.under.is_none() {
            return Err(node.problem("`except` needs `under`", "add under = \"/the/folder\""));
        }
        Ok(constraint)
    }

    fn literal(&self, node: &Node) -> Result<Value, Problem> {
        match node.value {
            Value::String(_) | Value::Number(_) | Value::Bool(_) => {
                substitute(node, self.params, Syntax::Plain)
            }
            _ => Err(node.expected(
                "a string, a number or a boolean",
                "{ one_of = [\"a\", \"b\"] } for a choice",
            )),
        }
    }

    fn number(&self, node: &Node) -> Result<Number, Problem> {
        let value = substitute(node, self.params, Syntax::Plain)?;
        value.as_number().cloned().ok_or_else(|| node.expected("a number", "10"))
    }

    fn text(&self, node: &Node, syntax: Syntax) -> Result<String, Problem> {
        let value = substitute(node, self.params, syntax)?;
        value.as_str().map(String::from).ok_or_else(|| node.expected("a string", "\"text\""))
    }

    fn pattern(&self, node: &Node) -> Result<Pattern, Problem> {
        Pattern::try_from(self.text(node, Syntax::Pattern)?).map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            node.problem(
                format!("invalid pattern: {cause}"),
                "write a regular expression without look-around",
            )
        })
    }

    fn prefix(&self, node: &Node) -> Result<String, Problem> {
        let (written, prefix) = (node.str()?, self.text(node, Syntax::Name)?);
        if prefix.contains("://") || prefix.starts_with('/') {
            let help = "use `url` for a URL, and `under` for a path";
            return Err(node.problem("`prefix` is for names, such as a repository's", help));
        }
        let is_whole = written.ends_with(['/', '-', '_', ':']) && written.len() > 1;
        is_whole.then_some(prefix).ok_or_else(|| {
            node.expected("the start of a name, ending in `/`, `-`, `_` or `:`", "\"acme/\"")
        })
    }

    /// A path as the disk spells it. A relative one starts from the policy's folder.
    pub fn folder(&self, node: &Node) -> Result<String, Problem> {
        self.resolve(node, &self.spelled(node)?)
    }

    /// The same path, absolute, with its links left in.
    pub fn spelled(&self, node: &Node) -> Result<String, Problem> {
        let written = node.str()?;
        let is_at_home = written.starts_with("~/");
        if written.is_empty() || written.starts_with('~') && !is_at_home || written.contains('*') {
            return Err(
                node.expected("a plain path, with no `*`, and `~` only as `~/`", "\"/srv/app\"")
            );
        }
        let mut path = self.text(node, Syntax::Path)?;
        if is_at_home {
            let home = self.disk.environment().remove("HOME").or_else(|| self.disk.home());
            let missing = || {
                node.problem("there is no home folder for `~/`", "set HOME, or write the full path")
            };
            path.replace_range(..1, &home.filter(|it| it.starts_with('/')).ok_or_else(missing)?);
        }
        // A string could be absolute at run time, and so move the whole path.
        if written.starts_with("${") && !path.starts_with('/') {
            return Err(node.problem(
                "only a parameter of the type `path` can start a path",
                "declare it as \"path\", or write ./ before it",
            ));
        }
        Ok(Path::new(self.base).join(path).to_string_lossy().into())
    }

    fn resolve(&self, node: &Node, path: &str) -> Result<String, Problem> {
        self.disk.resolve(path).map_err(|cause| {
            node.problem(format!("the path {cause}"), "give the real path of the file or folder")
        })
    }

    pub fn except(&self, list: &Node) -> Result<Except, Problem> {
        let entries = list.one_or_more(|item| self.entry(item))?;
        let mut spellings = entries.clone();
        // Arguments are checked as the disk spells them, so an absolute glob needs that spelling
        // too.
        for glob in entries.iter().map(Entry::glob).filter(|glob| glob.starts_with('/')) {
            let parts: Vec<&str> = glob.split('/').collect();
            let plain =
                parts.iter().take_while(|part| !part.contains(['*', '?', '[', '{', '\\'])).count();
            let (head, tail) = parts.split_at(plain);
            let head = globset::escape(&self.resolve(list, &(head.join("/") + "/"))?);
            spellings.push(Entry::Glob([&[head.as_str()], tail].concat().join("/")));
        }
        Except::try_from(spellings)
            .map_err(|error| list.problem(error.to_string(), "write a glob such as \"secrets/**\""))
    }

    fn entry(&self, node: &Node) -> Result<Entry, Problem> {
        if !node.value.is_object() {
            return self.text(node, Syntax::Glob).map(Entry::Glob);
        }
        node.table(&["glob", "but"])?;
        let glob = node.require("glob", "\".env.*\"")?.string()?;
        let but = node.require("but", "\".env.example\"")?.one_or_more(Node::string)?;
        Sparing::new(glob, but).map(Entry::Sparing).map_err(|reason| {
            node.problem(reason, "write { glob = \".env.*\", but = [\".env.example\"] }")
        })
    }

    fn url(&self, node: &Node) -> Result<Url, Problem> {
        let text = self.text(node, Syntax::Url)?;
        let text = if text == SAMPLE { format!("https://{SAMPLE}") } else { text };
        let plain = |url: &Url| {
            url.query().is_none()
                && url.fragment().is_none()
                && !text.contains('*')
                && !web::has_dot_segment(&text)
        };
        let url = web::parse_url(&text).ok().filter(plain);
        url.ok_or_else(|| {
            node.expected(
                "an origin and a path prefix, with no `*` or query",
                "\"https://example.com/docs/\"",
            )
        })
    }

    fn host(&self, node: &Node) -> Result<String, Problem> {
        host::pattern(node.str()?).ok_or_else(|| node.expected("a host", "\"*.example.com\""))
    }

    fn domain(&self, node: &Node) -> Result<String, Problem> {
        let domain = self.text(node, Syntax::Url)?;
        let plain =
            !domain.is_empty() && domain.chars().all(|c| c.is_alphanumeric() || "-.".contains(c));
        plain.then_some(domain).ok_or_else(|| node.expected("a mail domain", "\"example.com\""))
    }
}
