//! What `profile` shows. A server's own text stands last on its line, which never wraps.

use leastwise_core::policy::rule::Tainted;
use leastwise_core::policy::{Effect, Policy};
use leastwise_core::text::{is_name, printable, quote, shorten};
use similar::TextDiff;

use super::groups;
use crate::Error;
use crate::authoring::profile::rules::{self, Edited};
use crate::authoring::profile::{Draft, Drafted, Group, arguments, effect_name};
use crate::doors::cli::approve::say_wrapped;
use crate::doors::cli::{Locations, say};

const MAX_DESCRIPTION: usize = 2000;

pub fn opening(draft: &Draft, offered: usize) -> Result<(), Error> {
    let (server, all) = (&draft.server, count(offered));
    if draft.tools.is_empty() {
        return say(format!("{server} has {all}, and none lacks a profile."));
    }
    say(format!("{server} has {all}, {} without a profile.", draft.tools.len()))?;
    say("What follows is guessed. Until you confirm a tool's guess, its calls need approval.")?;
    say("Names, quoted text and \"read-only\" come from the server, and may be false.")
}

pub fn group(draft: &Draft, group: Group) -> Result<(), Error> {
    say("")?;
    say(match group {
        Group::Read => {
            "read: once confirmed, these run without approval, even after untrusted text"
        }
        Group::Claimed => {
            "claimed: only the server says that these only read. Once confirmed, they run as reads"
        }
        Group::Write => {
            "write: after untrusted text, these need approval unless a trusted source named the \
             target"
        }
        Group::Critical => "critical: these are hard to undo, so they still need approval",
        Group::Unsure => {
            "unsure: correct those that you know. The rest count as critical, and need approval"
        }
    })?;
    let members = || draft.tools.iter().enumerate().filter(|(_, tool)| tool.group == group);
    let width = members().map(|(_, tool)| name(tool).len()).max().unwrap_or(0).min(36);
    let mut last = String::new();
    for (at, tool) in members() {
        if last != tool.reasons() {
            last = tool.reasons();
            say(format!("  {last}:"))?;
        }
        let about = Vec::from_iter(tool.description().split_whitespace().take(40)).join(" ");
        say_cut(&format!("  {:>4} {:width$}  {about:?}", at + 1, name(tool)))?;
        if group == Group::Write {
            let targets = tool.guess.arguments.targets.iter().map(|(name, _)| name.as_str());
            let targets = Some(Vec::from_iter(targets).join(", ")).filter(|it| !it.is_empty());
            say_cut(&format!("         targets: {}", targets.as_deref().unwrap_or("none")))?;
        }
    }
    Ok(())
}

/// All that is known of one tool.
pub fn tool(tool: &Drafted) -> Result<(), Error> {
    let about = shorten(tool.description(), MAX_DESCRIPTION);
    say_wrapped(&format!("  {}: {about:?}", name(tool)))?;
    let arguments = arguments::of(&tool.definition, None);
    arguments.iter().try_for_each(|argument| say_wrapped(&format!("    {argument}")))?;
    say(format!("  The guess ({}):", tool.reasons()))?;
    tool.guess.text().lines().try_for_each(|line| say_wrapped(&format!("    {line}")))
}

/// For output that nobody answers.
pub fn unconfirmed(draft: &Draft, command: &str) -> Result<(), Error> {
    let Some(first) = draft.tools.first() else { return Ok(()) };
    groups().filter(|it| !draft.members(*it).is_empty()).try_for_each(|it| group(draft, it))?;
    let example = if first.group == Group::Read { "read,write" } else { "write" };
    say("")?;
    say("To confirm guesses, run this at a terminal, or name groups and correct tools:")?;
    say(format!("  {command} --confirm {example} --set TOOL=critical"))?;
    say("Or correct the TOML that --print gives, add it to the policy, and run this with --allow.")
}

/// A group can have gained tools since it was read, so each that a flag confirmed is named.
pub fn confirmed(draft: &Draft) -> Result<(), Error> {
    let effects = [Effect::Read, Effect::Write, Effect::Critical].map(Some);
    for effect in effects.into_iter().chain([None]) {
        let has = |tool: &&Drafted| tool.confirmed.as_ref().map(|it| it.effect) == effect;
        let names = Vec::from_iter(draft.tools.iter().filter(has).map(name)).join(", ");
        let how =
            effect.map_or("Not confirmed".into(), |it| format!("Confirmed as {}", effect_name(it)));
        if !names.is_empty() {
            say_wrapped(&format!("{how}: {names}"))?;
        }
    }
    Ok(())
}

pub fn edit(locations: &Locations, old: &str, edited: &Edited) -> Result<(), Error> {
    if old != edited.text {
        let name = locations.policy.to_string_lossy();
        let diff = TextDiff::from_lines(old, edited.text.as_str());
        say("")?;
        say(
            "A tool under `ask` always needs approval. This edit lets its profile decide instead:",
        )?;
        let diff = diff.unified_diff().context_radius(2).header(&name, &name).to_string();
        diff.lines().try_for_each(say)?;
    }
    edited.notes.iter().try_for_each(say)
}

pub fn closing(
    locations: &Locations,
    draft: &Draft,
    policy: &Policy,
    offered: &[String],
) -> Result<(), Error> {
    let (server, added) = (&draft.server, count(draft.confirmed().count()));
    say("")?;
    say(format!("Wrote {}, with {added} newly described.", locations.policy.display()))?;
    let mut is_used = false;
    for (name, role) in &policy.roles {
        let verdict = |tool| rules::once_tainted(policy, role, &format!("{server}.{tool}"));
        let verdicts = Vec::from_iter(offered.iter().filter_map(verdict));
        let among = |all: &[Tainted]| verdicts.iter().filter(|it| all.contains(it)).count();
        if !verdicts.is_empty() {
            is_used = true;
            say(format!(
                "After reading untrusted text, {name} can use {} freely, {} if a trusted source \
                 named the target, and {} only with approval.",
                count(among(&[Tainted::Allow])),
                among(&[Tainted::Vouched, Tainted::Requested]),
                among(&[Tainted::Ask]),
            ))?;
        }
    }
    let mut arguments = draft.confirmed().map(|(_, entry)| &entry.arguments);
    let has_path = arguments.any(|it| it.targets.iter().chain(&it.kinds).any(|it| it.1 == "path"));
    if has_path && policy.servers.get(server).is_some_and(|it| it.relative_paths.is_none()) {
        say(format!("Paths must now be absolute, unless servers.{server} has `relative_paths`."))?;
    }
    say(match is_used {
        true => {
            "To use the new policy, restart the client, or send SIGHUP to `leastwise serve`.".into()
        }
        false => {
            format!(
                "No role may use {server} yet. Add \"{server}:read\" or tools to a role's `allow`."
            )
        }
    })
}

pub fn count(tools: usize) -> String {
    format!("{tools} tool{}", if tools == 1 { "" } else { "s" })
}

pub fn name(tool: &Drafted) -> String {
    if is_name(&tool.name) { tool.name.clone() } else { quote(&tool.name) }
}

/// Cuts a line to the terminal's width, at which no character takes more than two columns.
fn say_cut(line: &str) -> Result<(), Error> {
    let width = rustix::termios::tcgetwinsize(std::io::stdout()).map_or(0, |size| size.ws_col);
    let (line, mut left) = (printable(line), if width == 0 { 120 } else { usize::from(width) });
    let fits = |letter: &char| {
        left = left.saturating_sub(if letter.is_ascii() { 1 } else { 2 });
        left > 1
    };
    say(shorten(&line, line.chars().take_while(fits).count()))
}
