//! Codex: hooks, a rule and the gateway in the project's `.codex` folder, and trust in the user's.
//!
//! Its sandbox and approval settings stay as they are, so hooks that don't fire loosen nothing.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use leastwise_core::json::digest_value;
use serde_json::{Value, json};

use super::edit::{Edit, File};
use super::settings::{Format, Settings};
use super::{GATEWAY, Guard, Installer, Servers, Site, TIMEOUT_SECONDS, git};
use crate::Error;

/// Each with its name in the record of trust.
const EVENTS: [(&str, &str); 6] = [
    ("SessionStart", "session_start"),
    ("UserPromptSubmit", "user_prompt_submit"),
    ("PreToolUse", "pre_tool_use"),
    ("PostToolUse", "post_tool_use"),
    ("SubagentStart", "subagent_start"),
    ("SubagentStop", "subagent_stop"),
];
const CONFIG: &str = ".codex/config.toml";
const HOOKS: &str = ".codex/hooks.json";
const RULES: &str = ".codex/rules/leastwise.rules";

pub struct Codex;

impl Installer for Codex {
    fn name(&self) -> &'static str {
        "codex"
    }

    fn title(&self) -> &'static str {
        "Codex"
    }

    fn explorers(&self) -> &'static [&'static str] {
        &["explorer"]
    }

    fn servers(&self, site: &Site) -> Result<Servers, Error> {
        let files = [own_file(site), site.project.join(CONFIG)];
        Ok(Servers { entries: site.members(&files, &["mcp_servers"])?, ..Servers::default() })
    }

    fn edits(&self, site: &Site, guard: &Guard) -> Result<Vec<Edit>, Error> {
        let (hooks, own) = (hooks_file(site), File(own_file(site), Format::Toml));
        let handler = json!({
            "type": "command",
            "command": guard.hook_line(),
            "onFailure": "block",
            "timeout": TIMEOUT_SECONDS,
            "async": false,
        });
        let mut edits = vec![Edit::whole(site.project.join(RULES), rule(guard))];
        for (event, name) in EVENTS {
            let at = site.value(&hooks.0, &["hooks", event])?.as_array().map_or(0, Vec::len);
            edits.push(hooks.append(&["hooks", event], json!({ "hooks": [handler] })));
            let place = ["hooks", "state", &trust_key(&hooks.0, name, at), "trusted_hash"];
            edits.push(own.set(&place, trust_hash(name, &handler).into()));
        }
        let config = File(site.project.join(CONFIG), Format::Toml);
        if guard.taken.is_empty() && site.is_committed(&config.0) {
            return Ok(edits);
        }
        // A login shell would run the user's profile in a folder of the agent's, unconfined.
        edits.push(config.set(&["allow_login_shell"], false.into()));
        let gateway = json!({
            "command": guard.program,
            "args": guard.gateway_args,
            "env": guard.env,
            "tool_timeout_sec": TIMEOUT_SECONDS,
        });
        edits.push(config.set(&["mcp_servers", GATEWAY], gateway));
        let off = |name: &String| config.set(&["mcp_servers", name, "enabled"], false.into());
        edits.extend(guard.taken.iter().map(off));
        Ok(edits)
    }

    fn write_event(&self, site: &Site, file: &Path) -> Value {
        let patch =
            format!("*** Begin Patch\n*** Add File: {}\n+\n*** End Patch\n", file.display());
        json!({
            "hook_event_name": "PreToolUse",
            "session_id": "doctor",
            "cwd": site.project,
            "tool_use_id": "doctor",
            "tool_name": "apply_patch",
            "tool_input": { "command": patch },
        })
    }

    fn notes(&self, site: &Site) -> Vec<String> {
        let mut notes = vec![
            "Codex skips hooks that you haven't trusted, so `init` marked Leastwise's as trusted."
                .into(),
            "Codex can't show Leastwise's questions. Keep `leastwise approve --watch` running, \
             and calls wait for your answer there."
                .into(),
        ];
        if site.is_committed(&site.project.join(CONFIG)) {
            notes.push(format!(
                "git tracks {CONFIG}, so it is unchanged. Put `allow_login_shell = false` in it, \
                 or your shell's profile runs outside the sandbox before each command."
            ));
        }
        notes
    }

    fn obstacles(&self, site: &Site) -> Result<Vec<(String, String)>, Error> {
        let mut found = Vec::new();
        let mut add = |cause: &str, fix: &str| found.push((cause.into(), fix.into()));
        if !is_trusted(site)? {
            add("Codex doesn't trust this folder", "start `codex` here, and trust it");
        }
        let features = site.members(&[own_file(site), site.project.join(CONFIG)], &["features"])?;
        if features.get("hooks").or(features.get("codex_hooks")) == Some(&json!(false)) {
            add("`features.hooks` is false in Codex's settings", "take that line out");
        }
        if !are_hooks_trusted(site)? {
            add(
                "Codex doesn't trust the hooks, or has them off",
                "turn them on in Codex's `/hooks`",
            );
        }
        Ok(found)
    }
}

fn own_file(site: &Site) -> PathBuf {
    site.folder("CODEX_HOME", ".codex").join("config.toml")
}

/// Codex reads hooks from both files, and a team may have committed one.
fn hooks_file(site: &Site) -> File {
    match site.is_committed(&site.project.join(HOOKS)) {
        true => File(site.project.join(CONFIG), Format::Toml),
        false => File(site.project.join(HOOKS), Format::Json),
    }
}

/// With no ticket from a hook, what this allows runs nothing.
fn rule(guard: &Guard) -> String {
    format!(
        "# Leastwise's sandbox can't start inside Codex's. This runs only what a hook admitted.\n\
         prefix_rule(pattern = {}, decision = \"allow\")\n",
        json!(guard.shell_start)
    )
}

/// Whether Codex reads the project's `.codex` folder at all.
fn is_trusted(site: &Site) -> Result<bool, Error> {
    let folders =
        [Some(site.project.clone()), git::top(&site.project), git::first_tree(&site.project)];
    for folder in folders.iter().flatten() {
        let place = ["projects", &folder.to_string_lossy(), "trust_level"];
        if let Some(level) = site.value(&own_file(site), &place)?.as_str() {
            return Ok(level == "trusted");
        }
    }
    Ok(false)
}

/// Trust goes by a hook's place in its file, so it lapses when another is put before it.
fn are_hooks_trusted(site: &Site) -> Result<bool, Error> {
    let as_it_is = |File(file, format): &File| {
        Settings::parse(file, &std::fs::read_to_string(file).unwrap_or_default(), *format)
    };
    let file = hooks_file(site);
    let (hooks, own) = (as_it_is(&file)?, as_it_is(&File(own_file(site), Format::Toml))?);
    let is_trusted = |(event, name): (&str, &str)| {
        let groups = hooks.get(&["hooks", event])?;
        let is_ours = |group: &Value| group.to_string().contains(" hook codex --policy ");
        let at = groups.as_array()?.iter().position(is_ours)?;
        let hash = trust_hash(name, groups.get(at)?.pointer("/hooks/0")?);
        let state = own.get(&["hooks", "state", &trust_key(&file.0, name, at)])?;
        Some(*state.get("trusted_hash")? == hash && state.get("enabled") != Some(&json!(false)))
    };
    Ok(EVENTS.into_iter().all(|event| is_trusted(event) == Some(true)))
}

fn trust_key(file: &Path, event: &str, at: usize) -> String {
    format!("{}:{event}:{at}:0", file.display())
}

/// As Codex computes it, from a handler whose defaults are all spelt out.
fn trust_hash(event: &str, handler: &Value) -> String {
    let digest = digest_value(json!({ "event_name": event, "hooks": [handler] }));
    let bytes = URL_SAFE_NO_PAD.decode(digest).unwrap_or_default();
    format!("sha256:{}", String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))))
}
