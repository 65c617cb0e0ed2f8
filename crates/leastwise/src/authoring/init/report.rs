//! What `init` tells the user: what is guarded, what isn't, and what to do next.

use std::path::{Path, PathBuf};

use leastwise_core::text::quote;
use leastwise_engine::base::redact::MIN_SECRET_BYTES;
use leastwise_engine::base::words;

use super::client::Config;
use super::draft::Draft;
use super::restrictions::Restrictions;
use super::server::{Endpoint, Server, Setting, UnguardedServer, relative};
use super::survey::{Profile, Surveyed};
use super::variables;
use super::variables::Reference;

const SERVERS_CODE: &str =
    "The servers' own code, which runs with your rights until you give it a `sandbox` table.";

/// One line for each server of a new policy, and what to do about those that lack a profile.
pub fn servers(draft: &Draft, program: &str) -> Vec<String> {
    let width = draft.servers.iter().map(|each| each.server.name.len()).max().unwrap_or(0);
    let line = |(each, prefix): (&Surveyed, String)| {
        let mut parts = vec![match &each.offered {
            Some(tools) if tools.len() == 1 => "1 tool".into(),
            Some(tools) => format!("{} tools", tools.len()),
            None if each.needs_login => "needs a login".into(),
            None => "not asked for its tools".into(),
        }];
        parts.push(match each.profile {
            Some(profile) => format!("profile {}", profile.name()),
            None => "no profile, so every call asks for approval".into(),
        });
        if matches!(each.profile, Some(Profile::Filesystem | Profile::Git)) {
            parts.push(format!("in {}", draft.folders(each).join(" and ")));
        }
        if !each.strange.is_empty() {
            parts.push(format!(
                "{} not in the profile (these ask for approval)",
                each.strange.len()
            ));
        }
        if each.server.start.is_moved && each.profile.is_none() {
            parts.push("started in / (change its `cwd` if it works on the current folder)".into());
        }
        if !prefix.is_empty() {
            parts.push(format!("shown as {prefix}*"));
        }
        format!("  {:width$}  {}", each.server.name, parts.join(", "))
    };
    let lacking = draft.servers.iter().filter(|it| it.profile.is_none() || !it.strange.is_empty());
    let advice = lacking.map(|each| {
        format!("To be asked less about {0}, run: {program} profile {0}", each.server.name)
    });
    let lines = draft.servers.iter().zip(draft.prefixes()).map(line);
    lines.chain(logins(draft, program)).chain(advice).collect()
}

/// The logins that a new policy needs. `program` is this one, as the user would type it.
fn logins(draft: &Draft, program: &str) -> Vec<String> {
    let needing = Vec::from_iter(draft.servers.iter().filter(|each| each.needs_login));
    let command = |each: &&Surveyed| {
        let Server { name, endpoint, .. } = &each.server;
        let secret = if let Endpoint::Url { oauth, .. } = endpoint { &oauth.secret } else { &None };
        let note = secret.as_ref().map(|variable| format!("    (with {variable} set)"));
        format!("  {program} login {name}{}", note.unwrap_or_default())
    };
    let head = needing.first().map(|_| "A login in the client doesn't carry over. Log in with:");
    head.map(String::from).into_iter().chain(needing.iter().map(command)).collect()
}

/// What the client did for these servers, and won't do for the gateway.
pub fn lapsing(restrictions: &Restrictions, servers: &[Server]) -> Vec<String> {
    let mut lines = Vec::new();
    for server in servers {
        lines.extend(restrictions.lapsing_hooks(&server.title));
        if let Endpoint::Url { url, .. } = &server.endpoint {
            let all = server.variables.values().flat_map(|value| Reference::all(value));
            let variables = all.filter(|each| matches!(each, Reference::Env { .. }));
            lines.extend(variables.map(|each| {
                let (name, url) = (quote(each.name()), quote(url));
                format!(
                    "The variable {name}: Leastwise sends it to {url}, even if the client would \
                     withhold it."
                )
            }));
        }
    }
    lines.push(
        "Client settings that go by these servers' names, such as tools switched off in the \
         client's menus or in a subagent's file. The client now sees only Leastwise's server, so \
         put those limits in the policy."
            .into(),
    );
    lines
}

/// The gaps that come with these servers' profiles.
pub fn gaps(draft: &Draft) -> Vec<String> {
    let mut gaps = Vec::new();
    for each in draft.servers {
        let name = quote(&each.server.name);
        if each.profile == Some(Profile::Git) {
            gaps.push(match draft.tracked.first() {
                Some(file) => format!(
                    "Git tracks {}, which may hold a secret. So {name} asks before it shows a diff \
                     or a commit.",
                    quote(&relative(file, draft.project))
                ),
                None => format!("Secrets in old commits, or that you stage: {name} shows them."),
            });
        }
        if each.profile == Some(Profile::Filesystem) {
            gaps.push(format!("The names of files in `except`, such as .env: {name} lists them."));
        }
        gaps.extend(exposed_code(draft, &each.server));
        let has_paths = matches!(each.profile, Some(Profile::Filesystem | Profile::Git));
        if has_paths && each.server.launcher.in_container {
            gaps.push(format!(
                "Symbolic links in the container of {name}: Leastwise can't see where they lead."
            ));
        }
    }
    gaps
}

/// Says so if a server takes code from the project, or from another folder that is served.
fn exposed_code(draft: &Draft, server: &Server) -> Option<String> {
    let Endpoint::Command { cwd, .. } = &server.endpoint else { return None };
    let served = draft.with(Profile::Filesystem).flat_map(|files| draft.folders(files));
    let folders = Vec::from_iter(served.map(PathBuf::from).chain([draft.project.into()]));
    let is_open = |path: &Path| folders.iter().any(|folder| path.starts_with(folder));
    let how = match server.start.code.iter().find(|path| is_open(path)) {
        Some(code) => format!("runs code from {}", code.display()),
        None if server.start.searches && is_open(Path::new(cwd)) => {
            format!("needs {cwd} as its working folder, and may load code from there")
        }
        None => return None,
    };
    Some(format!(
        "The server {} {how}. What an agent writes there can run at its next start. Install it \
         elsewhere, or give it a `sandbox` table.",
        quote(&server.name)
    ))
}

/// The gaps in how a server's values reach it.
pub fn unredacted(server: &Server) -> Vec<String> {
    let is_renamed = |name: &str| match &server.endpoint {
        Endpoint::Command { env, .. } => {
            env.iter().any(|(_, setting)| matches!(setting, Setting::Renamed(it) if it == name))
        }
        Endpoint::Url { .. } => false,
    };
    let line = |(name, value): (&String, &String)| {
        let is_short = variables::expand(value).is_ok_and(|text| text.len() < MIN_SECRET_BYTES);
        match (server.secrets().any(|secret| secret == name), is_short) {
            (true, false) if variables::expand(value).is_ok_and(|it| words::is_common(&it)) => {
                Some(format!("{name} is a common word, so it is redacted only as a password."))
            }
            (true, false) => None,
            (true, true) => {
                Some(format!("{name} is under 6 bytes long, too short to be redacted."))
            }
            (false, _) if is_renamed(name) => {
                Some(format!("{name} is given with `pass`, so it isn't redacted as a secret."))
            }
            (false, _) => {
                Some(format!("{name} is in `pass_env`, so it isn't redacted as a secret."))
            }
        }
    };
    let is_written_out = |name: &str| match &server.endpoint {
        Endpoint::Command { env, .. } => {
            env.iter().any(|(key, setting)| key == name && matches!(setting, Setting::Plain(_)))
        }
        Endpoint::Url { .. } => false,
    };
    server.variables.iter().filter(|(name, _)| !is_written_out(name)).filter_map(line).collect()
}

pub fn unprotected(
    config: Option<&Config>,
    left: &[UnguardedServer],
    gaps: Vec<String>,
) -> Vec<String> {
    let always = [
        "The client's own tools, such as its shell, its file edits and its web access. They don't \
         pass through Leastwise, and a shell can undo all of this. Limit them in the client.",
        SERVERS_CODE,
    ];
    let left = left
        .iter()
        .map(|UnguardedServer { title, why }| format!("The server {}: {why}.", quote(title)));
    let others = config.map(Config::neighbours).unwrap_or_default();
    let others = others.into_iter().map(|servers| format!("Other servers: {servers}."));
    let all = left.chain(others).chain(always.map(String::from)).chain(gaps);
    ["".into(), "Not protected:".into()]
        .into_iter()
        .chain(all.map(|gap| format!("  - {gap}")))
        .collect()
}

/// What is left unprotected in a client that has the hooks.
pub fn beside_hooks(
    guarded: &[Server],
    left: &[UnguardedServer],
    gaps: Vec<String>,
) -> Vec<String> {
    let left = left.iter().map(|UnguardedServer { title, why }| {
        format!(
            "The server {} is not behind the gateway (Leastwise's MCP server), so each call asks \
             for approval: {why}.",
            quote(title)
        )
    });
    let code = guarded.first().map(|_| SERVERS_CODE.to_owned());
    let all = left.chain(code).chain(gaps).chain(guarded.iter().flat_map(unredacted));
    let all = Vec::from_iter(all.map(|gap| format!("  - {gap}")));
    let head = all.first().map(|_| ["".into(), "Not protected:".into()]);
    head.into_iter().flatten().chain(all).collect()
}

pub fn tracked_secret(draft: &Draft) -> Option<String> {
    let file = quote(&relative(draft.tracked.first()?, draft.project));
    Some(format!("Git tracks {file}, which may hold a secret. A command can read git's copy."))
}

/// How a client's commands will run. `fault` is why this machine has no sandbox.
pub fn sandbox(fault: Option<String>) -> Vec<String> {
    let Some(fault) = fault else {
        let has = "This machine has a sandbox. Commands run in it, and ask only to go beyond it.";
        return vec![String::new(), has.into()];
    };
    vec![
        String::new(),
        format!("This machine has no sandbox: {fault}"),
        "So commands that plainly only read go ahead. Every other one needs approval, and runs"
            .into(),
        "unconfined. All else is guarded. `leastwise doctor` says how to get a sandbox.".into(),
    ]
}

/// The variables that a policy needs and that the user's environment doesn't have already.
pub fn variables_to_set<'a>(servers: impl Iterator<Item = &'a Server>) -> Vec<&'a str> {
    let is_the_users = |name: &str, value| match Reference::alone(value) {
        Some(Reference::Env { name: own, default: None }) => own == name,
        _ => false,
    };
    let all = servers.flat_map(|server| &server.variables);
    let mut names: Vec<_> = all
        .filter(|(name, value)| !is_the_users(name, value))
        .map(|(name, _)| name.as_str())
        .collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// A path as a word of a command that the user can paste.
pub fn pasted(path: &Path) -> String {
    super::shell_word(&path.to_string_lossy())
}
