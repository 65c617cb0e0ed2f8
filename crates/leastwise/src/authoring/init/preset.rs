//! The roles of each preset. None sets `tainted`, so after untrusted content every critical or
//! outward effect needs an approval or a target that is vouched for.

use std::path::Path;

use clap::ValueEnum;
use leastwise_core::policy::Effect::{self, Critical, Read, Write};
use serde_json::json;

use super::draft::{Draft, has_any, has_paths, is_usable, named};
use super::restrictions::Restrictions;
use super::survey::Profile::{self, Fetch, Filesystem, Git, Github};
use super::survey::Surveyed;
use super::{server, services, tracked};
use crate::Error;

/// The role that a wrapped client acts as.
pub const ASSISTANT: &str = "assistant";
/// `leastwise profile` leaves the rules beneath this comment alone.
pub const CLIENT_ASKED: &str = "The client asked about these.";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Preset {
    /// One assistant that reads and edits a project
    Coding,
    /// A lead, a reviewer that only reads, and a tester in a sandbox
    CodeReview,
    /// A lead, a searcher for the web, and a reader for your files
    Research,
}

impl Preset {
    /// The servers that it has where no client has any.
    pub fn stock(self, project: &Path) -> Result<Vec<Surveyed>, Error> {
        let (name, profile) = if self == Self::Research { ("fetch", Fetch) } else { ("git", Git) };
        let entries = json!({
            "files": { "command": "npx -y @modelcontextprotocol/server-filesystem ." },
            name: { "command": format!("uvx mcp-server-{name}") },
        });
        let entries = entries.as_object().cloned().unwrap_or_default();
        let mut servers = server::translate(&entries, project, &Restrictions::default()).0;
        for server in &mut servers {
            server.move_to_root();
        }
        let known = servers.into_iter().zip([Filesystem, profile]);
        known.map(|(server, profile)| Surveyed::unasked(server, Some(profile))).collect()
    }

    pub(super) fn roles(self, draft: &Draft) -> String {
        match self {
            Self::Coding => coding(draft),
            Self::CodeReview => code_review(draft),
            Self::Research => research(draft),
        }
    }
}

/// Rules in groups, each with its comment.
pub(super) type Groups = Vec<(&'static str, Vec<String>)>;

fn coding(draft: &Draft) -> String {
    let rules = coding_rules(draft, Vec::new(), Vec::new());
    format!(
        r#"[roles.{ASSISTANT}]
entry = "untrusted" # Leastwise can't see what the conversation has read already
ttl = "7d" # after this, the client must reconnect
{rules}"#
    )
}

/// The assistant's rules for the servers, after these.
pub(super) fn coding_rules(draft: &Draft, allow: Groups, ask: Groups) -> String {
    let own = |profile, effect| group(draft, profile, effect, None, true);
    let allow = [allow, services::allowed(draft)].concat();
    let ask = [ask, services::asked(draft)].concat();
    let unasked = |profile, tool: &str| {
        each(draft, profile, |it| {
            let is_free = is_usable(it, tool) && !it.server.limits.asks(tool);
            is_free.then(|| named(it, &format!(".{tool}")))
        })
    };
    let allow = rules(
        "allow",
        allow.into_iter().chain([
            (
                "Editing a file that can run code asks: git hooks, CI settings, most hidden files.",
                [own(Filesystem, Read), own(Filesystem, Write)].concat(),
            ),
            ("", unasked(Filesystem, "list_allowed_directories")),
            ("A call that would run one of the repository's hooks asks.", own(Git, Read)),
            (
                "`made`: the agent may switch to a branch that it created. For yours, add \
                 own.branch = \"main\".",
                with_source(own(Git, Write), "made"),
            ),
            (
                "A URL can carry data out, so this asks. A remembered approval covers the whole \
                 site.",
                unasked(Fetch, "fetch"),
            ),
            ("", own(Github, Read)),
            (
                "These ask, unless you had an approval remembered. `made`: the agent may use its \
                 own branches.",
                with_source(own(Github, Write), "made"),
            ),
        ]),
    );
    let ask = rules(
        "ask",
        ask.into_iter().chain([
            ("These push, merge, delete or run something.", own(Github, Critical)),
            (CLIENT_ASKED, draft.asked()),
            showing(draft, None),
            unknown(draft),
        ]),
    );
    allow + &ask + &deny(draft)
}

/// Those of the assistant's rules that only read.
pub(super) fn coding_reads(draft: &Draft) -> Vec<String> {
    [Filesystem, Git, Github].map(|profile| group(draft, profile, Read, None, true)).concat()
}

pub(super) fn limits_on_reads(draft: &Draft) -> String {
    rules("ask", [showing(draft, None)]) + &deny(draft)
}

fn code_review(draft: &Draft) -> String {
    let reads = |profile| group(draft, profile, Read, Some("${checkout}"), false);
    let reads =
        [reads(Filesystem), reads(Git), reads(Github), services::reads(draft, false)].concat();
    let comment = tool(draft, Github, "add_issue_comment").into_iter();
    let comment = comment.map(|tool| format!("{{ tool = {tool}, deliver = \"handle\" }}"));
    let lead =
        rules("ask", [("Other people can see a comment, so posting one asks.", comment.collect())]);
    let reviewer = rules("allow", [("", reads)])
        + &rules(
            "ask",
            [showing(draft, Some("${checkout}")), services::rest(draft), unknown(draft)],
        )
        + &deny(draft);
    // Code can read a tracked file from git's own copy.
    let except = draft.except(draft.tracked.first().map(|_| ".git"));
    let verdict = r#"verdict.enum = ["pass", "fail"], findings.type = "string""#;
    format!(
        r#"[tasks.review]
inputs = {{ type = "object", properties = {{ checkout.type = "string", branch.type = "string" }} }}
reply = {{ type = "object", properties = {{ {verdict} }} }}

[tasks.test]
inputs = {{ type = "object", properties.checkout.type = "string" }}
reply = {{ type = "object", properties = {{ passed.type = "boolean", output.type = "string" }} }}

# Your code opens a run here and binds `checkout`. The lead never reads the change: it gets
# verdicts, and the findings as a handle (an id for the text) that it can pass on unread.
[roles.lead]
level = "orchestrator"
entry = "trusted"
params = {{ checkout = "path" }}
spawns = ["reviewer", "tester"]
requests = {{ reviewer = ["review"], tester = ["test"] }}
ttl = "8h"
{lead}
# Reads the change, and can alter nothing without approval.
[roles.reviewer]
min_sender = "orchestrator"
{reviewer}
# Runs the change's code on a copy, with no network. Once it has seen output, a further run asks.
[roles.tester]
min_sender = "orchestrator"
allow = ["sandbox.exec"]
sandbox.overlay = [{{ path = "${{checkout}}", except = {except} }}]
sandbox.cwd = "${{checkout}}"
sandbox.timeout = "10m"
"#
    )
}

fn research(draft: &Draft) -> String {
    let report = each(draft, Filesystem, |it| {
        let folder =
            server::relative(&format!("{}/reports", draft.folders(it).first()?), draft.base);
        // No report is a hidden file, and with a `.git` the folder would be a repository.
        let rule = draft.excepting(it, ".write_file", Some(&folder), Some(".*"));
        // Its result would taint the lead, which directs the others.
        let rule = format!("{}, deliver = \"handle\" }}", rule.strip_suffix(" }")?);
        is_usable(it, "write_file").then_some(rule)
    });
    let lead = rules("allow", [("Make this folder before the first run.", report)]);
    let reads = |profile| group(draft, profile, Read, None, false);
    let searcher = rules(
        "allow",
        [
            (
                "`site`: the agent may follow links within a site that the request names. Other \
                 URLs ask.",
                with_source(tool(draft, Fetch, "fetch"), "site"),
            ),
            ("", [reads(Github), services::reads(draft, true)].concat()),
        ],
    ) + &rules("ask", [services::rest(draft), unknown(draft)])
        + &deny(draft);
    let reader = rules("allow", [("", [reads(Filesystem), reads(Git)].concat())])
        + &rules("ask", [showing(draft, None)])
        + &deny(draft);
    format!(
        r#"[tasks.research]
inputs = {{ type = "object", properties.question.type = "string", required = ["question"] }}
reply = {{ type = "object", properties = {{ found.type = "boolean", notes.type = "string" }} }}

# Your code opens a run here. The lead gets notes as handles (ids), which it can save unread.
[roles.lead]
level = "orchestrator"
entry = "trusted"
spawns = ["searcher", "reader"]
requests = {{ searcher = ["research"], reader = ["research"] }}
ttl = "8h"
{lead}
# Reaches the outside, and none of your files.
[roles.searcher]
min_sender = "orchestrator"
{searcher}
# Reads your files, and reaches nothing outside.
[roles.reader]
min_sender = "orchestrator"
{reader}"#
    )
}

fn each(
    draft: &Draft,
    profile: Profile,
    rule: impl Fn(&Surveyed) -> Option<String>,
) -> Vec<String> {
    draft.with(profile).filter_map(rule).collect()
}

/// A rule for each server's tools of one effect. Paths are held to `under`, or to the server's
/// folders. With `as_client`, the role stands in for the client, and so asks where the client did.
pub(super) fn group(
    draft: &Draft,
    profile: Profile,
    effect: Effect,
    under: Option<&str>,
    as_client: bool,
) -> Vec<String> {
    let name = match effect {
        Read => ":read",
        Write => ":write",
        Critical => ":critical",
    };
    each(draft, profile, |it| {
        let rule = if has_paths(it) { draft.within(it, name, under) } else { named(it, name) };
        has_any(it, effect, as_client).then_some(rule)
    })
}

fn tool(draft: &Draft, profile: Profile, tool: &str) -> Vec<String> {
    each(draft, profile, |it| is_usable(it, tool).then(|| named(it, &format!(".{tool}"))))
}

/// The same rules, with a source of vouching turned on.
pub(super) fn with_source(rules: Vec<String>, source: &str) -> Vec<String> {
    let with = |rule: String| match rule.strip_suffix(" }") {
        Some(open) => format!("{open}, vouch = \"{source}\" }}"),
        None => format!("{{ tool = {rule}, vouch = \"{source}\" }}"),
    };
    rules.into_iter().map(with).collect()
}

fn showing(draft: &Draft, under: Option<&str>) -> (&'static str, Vec<String>) {
    let servers = draft.with(Git).filter(|_| !draft.tracked.is_empty());
    let rules = servers.flat_map(|it| {
        let tools = tracked::SHOWING.into_iter().filter(|tool| is_usable(it, tool));
        tools.map(move |tool| draft.within(it, &format!(".{tool}"), under))
    });
    (
        "These can show a file in `except` that git tracks. If it has no secret, remove these \
         lines.",
        rules.collect(),
    )
}

fn unknown(draft: &Draft) -> (&'static str, Vec<String>) {
    (
        "Leastwise doesn't know what these do. To describe them, run `leastwise profile SERVER`.",
        draft.unknown(),
    )
}

fn deny(draft: &Draft) -> String {
    rules("deny", [("The client had these turned off.", draft.disabled())])
}

/// A list of rules in groups, each under its comment. An empty list is left out.
pub(super) fn rules<'a>(
    name: &str,
    groups: impl IntoIterator<Item = (&'a str, Vec<String>)>,
) -> String {
    let mut lines = String::new();
    for (comment, rules) in groups.into_iter().filter(|(_, rules)| !rules.is_empty()) {
        if !comment.is_empty() {
            lines += &format!("  # {comment}\n");
        }
        lines.extend(rules.iter().map(|rule| format!("  {rule},\n")));
    }
    if lines.is_empty() { lines } else { format!("{name} = [\n{lines}]\n") }
}
