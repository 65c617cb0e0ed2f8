//! The clients' `${…}` references, and the variables by which values reach the gateway.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use leastwise_core::policy::SYSTEM_VARIABLES;
use leastwise_core::text::fixed_regex;
use regex::{Captures, Regex};

use super::unique;

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| fixed_regex(r"\$\{([^{}]*)\}"));

/// What stands between `${` and `}`.
pub enum Reference<'a> {
    /// `NAME`, `env:NAME` or `NAME:-default`.
    Env { name: &'a str, default: Option<&'a str> },
    /// `input:id` and the like, whose value only the client knows.
    Input(&'a str),
}

impl<'a> Reference<'a> {
    fn parse(inner: &'a str) -> Self {
        let rest = inner.strip_prefix("env:").unwrap_or(inner);
        let (name, default) = rest.split_once(":-").map_or((rest, None), |(a, b)| (a, Some(b)));
        match name.split_once(':') {
            Some((_, id)) => Self::Input(id),
            None => Self::Env { name, default },
        }
    }

    pub fn all(text: &'a str) -> impl Iterator<Item = Self> {
        REFERENCE.captures_iter(text).filter_map(|found| Some(Self::parse(found.get(1)?.as_str())))
    }

    /// The reference that is the whole of this text.
    pub fn alone(text: &'a str) -> Option<Self> {
        REFERENCE.find(text).filter(|found| found.len() == text.len())?;
        Self::all(text).next()
    }

    pub fn name(&self) -> &'a str {
        match self {
            Self::Env { name, .. } | Self::Input(name) => name,
        }
    }
}

pub fn needs_input(text: &str) -> bool {
    Reference::all(text).any(|reference| matches!(reference, Reference::Input(_)))
}

pub fn without_references(text: &str) -> String {
    REFERENCE.replace_all(text, "").into_owned()
}

/// Fills in the references to the project's and the user's folders, and leaves the others.
pub fn with_folders(text: &str, project: &Path) -> String {
    let fill = |found: &Captures| {
        let folder = match Reference::all(found.get(0)?.as_str()).next()?.name() {
            "workspaceFolder" | "workspaceRoot" | "CLAUDE_PROJECT_DIR" | "PWD" => project.into(),
            "workspaceFolderBasename" => project.file_name()?.into(),
            "userHome" | "HOME" => dirs::home_dir()?,
            "pathSeparator" | "/" => "/".into(),
            _ => return None,
        };
        Some(folder.to_string_lossy().into_owned())
    };
    let keep = |found: &Captures| found.get(0).map_or("", |all| all.as_str()).to_owned();
    REFERENCE.replace_all(text, |found: &Captures| fill(found).unwrap_or(keep(found))).into_owned()
}

/// The text as the client would expand it here, with a stand-in for each input.
pub fn expand(text: &str) -> Result<String, String> {
    let mut unset = None;
    let expanded = REFERENCE.replace_all(text, |found: &Captures| {
        match Reference::parse(found.get(1).map_or("", |inner| inner.as_str())) {
            Reference::Input(_) => "input-not-given".into(),
            Reference::Env { name, default } => {
                let value = std::env::var(name).ok().filter(|value| !value.is_empty());
                value.or(default.map(String::from)).unwrap_or_else(|| {
                    unset = Some(format!("the variable {name} is not set"));
                    String::new()
                })
            }
        }
    });
    unset.map_or(Ok(expanded.into_owned()), Err)
}

/// The `env` of the gateway's entry. Each value is in the client's syntax, for it to expand.
#[derive(Default)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    /// Takes exactly this name, unless another value has it, or it would steer the gateway itself
    /// or reach every server.
    pub fn claim(&mut self, name: &str, value: &str) -> bool {
        static OWN: LazyLock<Regex> = LazyLock::new(|| {
            fixed_regex(r"(?i)^(PATH|HOME|TMPDIR|\w+_PROXY|(LD|XDG|OTEL|SSL|LEASTWISE)_\w*|\d.*)$")
        });
        let is_usable = !name.is_empty() && identifier(name).eq_ignore_ascii_case(name);
        is_usable
            && !OWN.is_match(name)
            && !SYSTEM_VARIABLES.contains(&name)
            && self.0.entry(name.into()).or_insert_with(|| value.into()) == value
    }

    /// Takes this name, or else one that starts with the server's.
    pub fn take(&mut self, server: &str, name: &str, value: &str) -> String {
        if self.claim(name, value) {
            return name.into();
        }
        let own = identifier(&format!("{server}_{name}"));
        match self.claim(&own, value) {
            true => own,
            false => unique(&format!("MCP_{own}_VALUE"), |name| self.claim(name, value)),
        }
    }
}

pub fn identifier(text: &str) -> String {
    text.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
