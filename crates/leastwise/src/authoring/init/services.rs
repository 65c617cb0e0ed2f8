//! The profiled servers that don't work on a project's files: how `init` knows each, and the rules
//! that it writes for them.

use leastwise_core::policy::Effect::{Critical, Read, Write};

use super::draft::{Draft, named};
use super::list;
use super::preset::{Groups, group, with_source};
use super::server::{Endpoint, Server, relative};
use super::survey::Profile::{
    self, Context7, Memory, Notion, Playwright, Postgres, SequentialThinking, Slack, Time,
};
use super::survey::Surveyed;

/// Each with the words by which a command or a URL names it.
pub(super) const NAMES: [(Profile, &[&str]); 8] = [
    (Context7, &["context7"]),
    (Memory, &["server-memory", "mcp/memory"]),
    (Notion, &["notion-mcp-server", "mcp/notion"]),
    (Playwright, &["playwright"]),
    (Postgres, &["server-postgres", "mcp/postgres"]),
    (SequentialThinking, &["sequential-thinking", "sequentialthinking"]),
    (Slack, &["server-slack", "mcp/slack"]),
    (Time, &["mcp-server-time", "mcp_server_time", "mcp/time"]),
];

/// Whether a server's command or URL names this one.
pub(super) fn is_named(profile: Profile, server: &Server) -> bool {
    let words = match &server.endpoint {
        Endpoint::Command { words, .. } => words.as_slice(),
        Endpoint::Url { url, .. } => std::slice::from_ref(url),
    };
    let mut names = NAMES.iter().filter(|(it, _)| *it == profile).flat_map(|(_, names)| *names);
    names.any(|name| words.iter().any(|word| word.contains(name)))
}

/// The one that its maker hosts at this server's URL.
pub(super) fn at_address(server: &Server) -> Option<Profile> {
    let Endpoint::Url { url, .. } = &server.endpoint else { return None };
    url.starts_with("https://mcp.context7.com/").then_some(Context7)
}

pub(super) fn has(profile: Profile) -> bool {
    NAMES.iter().any(|(it, _)| *it == profile)
}

/// What a server's table needs beside its profile.
pub(super) fn settings(draft: &Draft, each: &Surveyed) -> String {
    match each.profile {
        Some(Playwright) if !each.server.launcher.in_container => format!(
            "roots = {} # the only folder where it saves or finds files\n",
            list([relative(&draft.project.to_string_lossy(), draft.base)])
        ),
        Some(SequentialThinking) if each.strange.is_empty() => {
            "per_agent = true # so an agent gets only its own words back\n\
             tools.sequentialthinking.returns = \"trusted\"\n"
                .into()
        }
        _ => String::new(),
    }
}

/// The assistant's `allow`.
pub(super) fn allowed(draft: &Draft) -> Groups {
    let own = |profile, effect| group(draft, profile, effect, None, true);
    let all = |profiles: &[Profile], effect| {
        profiles.iter().flat_map(|profile| own(*profile, effect)).collect()
    };
    vec![
        ("", all(&[Time, SequentialThinking], Read)),
        (
            "These return private data. After one, any call that could send data out asks.",
            all(&[Memory, Notion, Postgres, Slack], Read),
        ),
        (
            "`inward`: the agent may add to its memory without asking.",
            with_source(own(Memory, Write), "inward"),
        ),
        ("The agent's queries go to Context7's service.", own(Context7, Read)),
        (
            "Each asks, unless you had an approval remembered for that page, channel or library.",
            all(&[Notion, Slack, Context7], Write),
        ),
        (
            "A remembered approval covers a whole site, or one tool, such as a click, on every \
             page.",
            [own(Playwright, Read), own(Playwright, Write)].concat(),
        ),
    ]
}

/// The assistant's `ask`.
pub(super) fn asked(draft: &Draft) -> Groups {
    let critical = NAMES.map(|(profile, _)| group(draft, profile, Critical, None, true));
    vec![("These delete, move, upload or run something.", critical.concat()), rest(draft)]
}

/// The reads of a team's role that need no question.
pub(super) fn reads(draft: &Draft, with_outward: bool) -> Vec<String> {
    let profiles = [Time, SequentialThinking].into_iter().chain(with_outward.then_some(Context7));
    profiles.flat_map(|profile| group(draft, profile, Read, None, false)).collect()
}

/// For `ask`: whatever no narrower rule names.
pub(super) fn rest(draft: &Draft) -> (&'static str, Vec<String>) {
    let servers = draft.servers.iter().filter(|each| each.profile.is_some_and(has));
    let open = servers.filter(|each| !each.server.limits.bar_unnamed());
    (
        "Any other tool of these servers, such as one that a newer version adds.",
        open.map(|each| named(each, ".*")).collect(),
    )
}
