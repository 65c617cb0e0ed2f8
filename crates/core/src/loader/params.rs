//! Putting a parameter's value where `${name}` stands.

use std::collections::BTreeSet;

use serde_json::Value;

use super::node::Node;
use crate::policy::params::climbs;
use crate::policy::{ParamType, Params, Problem};
use crate::text::{quote, suggest};

impl ParamType {
    pub(super) fn parse(node: &Node) -> Result<Self, Problem> {
        node.choice(&[("string", Self::String), ("integer", Self::Integer), ("path", Self::Path)])
    }
}

/// The language of the text that a value is put into. A value never adds syntax to it.
#[derive(Clone, Copy)]
pub(super) enum Syntax {
    Plain,
    Pattern,
    Glob,
    Path,
    Url,
    Name,
}

/// A string with each `${name}` replaced. A name that stands alone keeps its value's type.
pub(super) fn substitute(node: &Node, params: &Params, syntax: Syntax) -> Result<Value, Problem> {
    let Some(mut rest) = node.value.as_str() else { return Ok(node.value.clone()) };
    let mut out = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        let unclosed = || node.problem("a `${` is never closed", "write ${name}");
        let (name, after) = after.split_once('}').ok_or_else(unclosed)?;
        let value = params.get(name).ok_or_else(|| {
            let help =
                format!("declare it in an entry role's `params`; {}", suggest(name, params.keys()));
            node.problem(format!("unknown parameter {}", quote(name)), help)
        })?;
        let alone = out.is_empty() && before.is_empty() && after.is_empty();
        if alone && matches!(syntax, Syntax::Plain | Syntax::Url) {
            return Ok(value.clone());
        }
        out.push_str(before);
        let text = crate::json::as_text(value);
        let inert = escape(&text, syntax, out.is_empty()).map_err(|help| {
            node.problem(format!("the value of the parameter `{name}` can't be used here"), help)
        })?;
        out.push_str(&inert);
        rest = after;
    }
    out.push_str(rest);
    if matches!(syntax, Syntax::Path | Syntax::Glob)
        && climbs(&out)
        && !node.str().is_ok_and(climbs)
    {
        return Err(node.problem(
            "a parameter's value makes a `..` in this path",
            "give the parameter a plain name as its value",
        ));
    }
    Ok(out.into())
}

fn escape(text: &str, syntax: Syntax, first: bool) -> Result<String, &'static str> {
    // An empty or `.` part would leave the folder above, which is wider than was meant.
    let hollow =
        text.split('/').all(|part| part.is_empty() || part == ".") && !(first && text == "/");
    let unreserved = |c: char| c.is_ascii_alphanumeric() || "-._~".contains(c);
    match syntax {
        Syntax::Plain => Ok(text.into()),
        Syntax::Pattern => Ok(format!("(?:{})", regex::escape(text))),
        Syntax::Path | Syntax::Glob if hollow || climbs(text) => {
            Err("inside a path it must name something, and hold no `..`")
        }
        Syntax::Path => Ok(text.into()),
        Syntax::Glob => Ok(globset::escape(text).replace('\\', r"\\").replace(',', "[,]")),
        Syntax::Url if hollow || climbs(text) || !text.chars().all(unreserved) => {
            Err("inside a URL it may hold only letters, digits and `-._~`, and not be `.` or `..`")
        }
        Syntax::Name if hollow || climbs(text) || text.starts_with('/') => {
            Err("inside a prefix it must name something, and hold no `..`")
        }
        Syntax::Url | Syntax::Name => Ok(text.into()),
    }
}

/// The parameters that a piece of policy mentions.
pub(super) fn mentioned(value: &Value) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    crate::json::each_string(value, &mut |text| {
        let starts = text.split("${").skip(1);
        names.extend(starts.filter_map(|start| Some(start.split_once('}')?.0.to_owned())));
    });
    names
}
