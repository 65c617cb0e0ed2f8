//! Vouching: who, other than an injected model, has named the place where an effect lands.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use super::links;
use crate::call::LayerMatch;
use crate::constraint::Constraint;
use crate::grant::Source;
use crate::json;
use crate::policy::{Policy, Tool};
use crate::selector::{Found, Selector};

/// Past this many targets and links, a call is not vouched for.
const MAX_CLAIMS: usize = 1024;
const MAX_VALUE_BYTES: usize = 4096;

/// Files and folders whose content gets run: by git, by CI, by an agent, by an editor or a shell.
#[rustfmt::skip]
const RUNS_THINGS: &[&str] = &[
    ".git", ".gitattributes", ".gitconfig", ".githooks", ".gitmodules", ".husky", ".lefthook.yml",
    ".pre-commit-config.yaml", "lefthook.yaml", "lefthook.yml",

    ".buildkite", ".ci", ".circleci", ".drone.yml", ".forgejo", ".gitea", ".github", ".gitlab",
    ".gitlab-ci.yml", ".semaphore", ".travis.yml", ".woodpecker", ".woodpecker.yml", "appveyor.yml",
    "azure-pipelines.yml", "bitbucket-pipelines.yml", "buildspec.yml", "cloudbuild.yaml",
    "jenkinsfile",

    ".agents", ".aider.conf.yml", ".amazonq", ".claude", ".claude.json", ".clinerules", ".codex",
    ".continue", ".cursor", ".cursorrules", ".gemini", ".junie", ".kiro", ".mcp.json", ".opencode",
    ".roo", ".windsurf", ".windsurfrules", "agents.md", "agents.override.md", "claude.local.md",
    "claude.md", "claude_desktop_config.json", "gemini.md", "leastwise.toml", "mcp.json",
    "opencode.json",

    ".bash_profile", ".bashrc", ".cargo", ".config", ".devcontainer", ".devcontainer.json", ".envrc",
    ".idea", ".npmrc", ".profile", ".ssh", ".vscode", ".zed", ".zprofile", ".zshenv", ".zshrc",
];

/// A value in a call that needs vouching for: a target, or a link in outward content.
#[derive(Clone, Debug, Serialize)]
pub struct Claim {
    /// The target's selector. A link has none.
    pub argument: Option<String>,
    pub kind: String,
    /// In the spelling that is compared. `None` for what can't be compared, such as an object.
    pub value: Option<String>,
    #[serde(skip)]
    in_prose: bool,
    #[serde(skip)]
    ignore_case: bool,
    #[serde(skip)]
    pub(crate) by_operator: bool,
}

/// Who vouches for a value.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "by", content = "call", rename_all = "snake_case")]
pub enum Voucher {
    Request,
    Operator,
    /// A field of this call's result.
    Result(String),
    Nobody,
}

/// A result field that the profile names as a source of one kind of value.
#[derive(Clone, Debug)]
pub struct Field {
    pub selector: Selector,
    pub kind: String,
    /// Constraints on the record that holds the field.
    pub when: Vec<(Selector, Constraint)>,
    /// Constraints on the arguments of the call that returned it.
    pub args: Vec<(Selector, Constraint)>,
    /// The field is prose, and the links in it are what it vouches for.
    pub links: bool,
}

pub(crate) fn claims(
    policy: &Policy,
    tool: &Tool,
    args: &Value,
    layers: &[LayerMatch],
) -> Vec<Claim> {
    let operators = layers.iter().filter(|LayerMatch { carried, .. }| {
        carried.layer.source() != Source::Narrow && !carried.revised
    });
    let rules = operators.flat_map(|layer| &layer.rules).filter(|rule| rule.can_vouch());
    let placed: Vec<_> = rules.flat_map(|rule| rule.placed(tool)).collect();
    let claim = |argument, kind: &str, value, by_operator| {
        let described = || policy.servers.values().filter_map(|server| server.kinds.get(kind));
        let in_prose = !described().any(|kind| kind.opaque);
        let ignore_case = kind == "address" || described().any(|kind| kind.ignore_case);
        Claim { argument, kind: kind.into(), value, in_prose, ignore_case, by_operator }
    };
    let mut claims = Vec::new();
    for (selector, kind) in &tool.targets {
        for found in selector
            .select(args)
            .into_iter()
            .filter(|found| *found != Found::Absent)
            .take(MAX_CLAIMS + 1)
        {
            let value = found.value();
            let pinned = |value| {
                placed
                    .iter()
                    .any(|placed| placed.selector == selector && vouches(placed.constraint, value))
            };
            claims.push(claim(
                Some(selector.to_string()),
                kind,
                value.and_then(|value| spelling(kind, value)),
                value.is_some_and(pinned),
            ));
        }
    }
    if tool.is_outward() {
        claims.extend(
            content_links(tool, args)
                .into_iter()
                .take(MAX_CLAIMS + 1)
                .map(|link| claim(None, "url", Some(link), false)),
        );
    }
    if claims.len() > MAX_CLAIMS {
        claims.truncate(MAX_CLAIMS);
        claims.push(claim(None, "url", None, false));
    }
    claims
}

/// Whether a constraint, which the value has passed, amounts to the operator naming it.
fn vouches(constraint: &Constraint, value: &Value) -> bool {
    let harmless = |roots: &Vec<String>| {
        let path = Path::new(value.as_str().unwrap_or_default());
        let runs =
            |part: &std::ffi::OsStr| RUNS_THINGS.iter().any(|name| part.eq_ignore_ascii_case(name));
        let mut inside = roots.iter().filter_map(|root| path.strip_prefix(root).ok());
        !path.iter().any(|part| part.eq_ignore_ascii_case(".git"))
            && inside.any(|relative| !relative.iter().any(runs))
    };
    constraint.names_values() || constraint.under.as_ref().is_some_and(harmless)
}

/// Links anywhere but in the arguments that name things, so that `other` is no way around.
fn content_links(tool: &Tool, args: &Value) -> BTreeSet<String> {
    let mut rest = args.clone();
    for (selector, _) in
        tool.targets.iter().chain(tool.kinds.iter().filter(|(_, kind)| kind != "url"))
    {
        selector.clear(&mut rest);
    }
    let mut found = BTreeSet::new();
    for value in rest.as_object_mut().into_iter().flat_map(|args| args.values_mut()) {
        json::edit_strings(value, &mut |text| {
            found.extend(links::find(text));
            None
        });
    }
    found
}

fn spelling(kind: &str, value: &Value) -> Option<String> {
    let text = match (kind, value) {
        ("url", Value::String(text)) => links::canonical(text),
        ("address", Value::String(text)) => text.to_ascii_lowercase(),
        (_, Value::String(text)) => text.clone(),
        (_, Value::Number(number)) => number.to_string(),
        _ => return None,
    };
    (text.len() <= MAX_VALUE_BYTES && text.contains(char::is_alphanumeric)).then_some(text)
}

/// What the user has said in a run.
pub(crate) struct Requests {
    text: String,
    lower_case: OnceCell<String>,
    links: OnceCell<BTreeSet<String>>,
}

impl Requests {
    pub fn new(turns: Vec<String>) -> Self {
        Self { text: turns.join("\n"), lower_case: OnceCell::new(), links: OnceCell::new() }
    }

    /// Whether they name a value as a whole: `bob@a.com` is not in `bob@a.com.evil.org`.
    pub fn name(&self, claim: &Claim) -> bool {
        let Some(value) = claim.value.as_ref().filter(|_| claim.in_prose) else { return false };
        match claim.kind.as_str() {
            "url" => self.links.get_or_init(|| links::find(&self.text)).contains(value),
            _ if claim.ignore_case => has_token(
                self.lower_case.get_or_init(|| self.text.to_ascii_lowercase()),
                &value.to_ascii_lowercase(),
            ),
            _ => has_token(&self.text, value),
        }
    }
}

fn has_token(text: &str, token: &str) -> bool {
    text.match_indices(token).filter_map(|(start, _)| text.split_at_checked(start)).any(
        |(before, rest)| {
            let after = rest.strip_prefix(token).unwrap_or(rest);
            let after =
                ["'s", "’s"].iter().find_map(|owning| after.strip_prefix(owning)).unwrap_or(after);
            ends_word(before.chars().rev(), "'*`“‘#@", token.chars().next())
                && ends_word(after.chars(), ".:!?'*`”’", token.chars().next_back())
        },
    )
}

/// Whether only punctuation lies between a token's `edge` and the next word, going outwards.
fn ends_word(outwards: impl Iterator<Item = char>, punctuation: &str, edge: Option<char>) -> bool {
    let mut outwards = outwards.skip_while(|c| punctuation.contains(*c));
    match outwards.next() {
        // Not the comma of 1,000.
        Some(',') => {
            !(edge.is_some_and(|c| c.is_ascii_digit())
                && outwards.next().is_some_and(|c| c.is_ascii_digit()))
        }
        Some(c) => c.is_whitespace() || ";()[]{}<>\"".contains(c),
        None => true,
    }
}

/// What a result vouches for, as (kind, value). `documents` are its readings as JSON.
pub fn harvest(tool: &Tool, args: &Value, documents: &[Value]) -> BTreeSet<(String, String)> {
    let mut vouched = BTreeSet::new();
    let holds = |constraints: &[(Selector, Constraint)], value: &Value| {
        constraints.iter().all(|(selector, constraint)| {
            selector.select(value).into_iter().all(|found| constraint.check(found).is_ok())
        })
    };
    for field in tool.vouches.iter().filter(|field| holds(&field.args, args)) {
        let values = documents.iter().flat_map(|document| {
            field.selector.select_where(document, |record| holds(&field.when, record))
        });
        for value in values {
            let values = match value.as_str().filter(|_| field.links) {
                Some(prose) => links::find(prose).into_iter().collect(),
                None => Vec::from_iter(spelling(&field.kind, value)),
            };
            vouched.extend(values.into_iter().map(|value| (field.kind.clone(), value)));
        }
    }
    vouched
}

/// The ways to read an MCP result as JSON. Text counts only where there is no structured content:
/// beside it, a text block may be an outsider's words.
pub fn documents(result: &Value) -> Vec<Value> {
    let parsed = |text: &Value| json::parse(text.as_str()?.as_bytes()).ok();
    if let Some(structured) =
        result.get("structuredContent").filter(|structured| !structured.is_null())
    {
        // SDKs put a list, or a tool's whole text, under one key.
        let sole = structured.as_object().filter(|fields| fields.len() == 1);
        let wrapped = sole.and_then(|fields| fields.get("result").or(fields.get("content")));
        return [structured.clone()]
            .into_iter()
            .chain(wrapped.map(|inner| parsed(inner).unwrap_or(inner.clone())))
            .collect();
    }
    let blocks = result.get("content").and_then(Value::as_array).into_iter().flatten();
    let texts: Vec<Value> = blocks.filter_map(|block| parsed(block.get("text")?)).collect();
    // The Python SDK gives each item of a list a text block of its own.
    let records: Value = texts.iter().filter(|text| text.is_object()).cloned().collect();
    texts.into_iter().chain([records]).collect()
}
