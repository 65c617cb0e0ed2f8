//! Claude Code: hooks in the project's local settings, and the gateway in the user's own file.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::edit::{Edit, File};
use super::settings::Format;
use super::{GATEWAY, Guard, Installer, Servers, Site, TIMEOUT_SECONDS, git};
use crate::Error;
use crate::authoring::init::restrictions::Restrictions;
use crate::doors::hooks::claude_line::{PREFIX_FILE, PREFIX_VARIABLE};

const EVENTS: [&str; 7] = [
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PostToolUse",
    "PostToolUseFailure",
    "PostToolBatch",
    "SubagentStop",
];
const LOCAL: &str = ".claude/settings.local.json";

pub struct Claude;

impl Installer for Claude {
    fn name(&self) -> &'static str {
        "claude-code"
    }

    fn title(&self) -> &'static str {
        "Claude Code"
    }

    fn program(&self) -> &'static str {
        "claude"
    }

    fn explorers(&self) -> &'static [&'static str] {
        &["Explore", "Plan"]
    }

    fn servers(&self, site: &Site) -> Result<Servers, Error> {
        let own = [own_file(site)];
        let shared = site.members(&[site.project.join(".mcp.json")], &["mcpServers"])?;
        let local = site.members(&own, &["projects", &project_key(site), "mcpServers"])?;
        let mut entries = site.members(&own, &["mcpServers"])?;
        let private = entries.keys().filter(|name| !shared.contains_key(*name)).chain(local.keys());
        let private = Vec::from_iter(private.cloned());
        entries.extend(shared.into_iter().chain(local));
        let restrictions = Restrictions::of_claude(&site.project, &private, &|it| site.text(it))?;
        Ok(Servers { entries, restrictions })
    }

    fn edits(&self, site: &Site, guard: &Guard) -> Result<Vec<Edit>, Error> {
        let local = File(site.project.join(LOCAL), Format::Json);
        let (own, key) = (File(own_file(site), Format::Json), project_key(site));
        // With `args` it starts at once, and not by way of a shell and the prefix.
        let hook = json!({ "hooks": [{
            "type": "command",
            "command": guard.program,
            "args": guard.hook_args,
            "onFailure": "block",
            "timeout": TIMEOUT_SECONDS,
        }] });
        let mut edits = Vec::from(EVENTS.map(|it| local.append(&["hooks", it], hook.clone())));
        // The prefix has to be one word, so it is a script.
        let prefix = site.project.join(PREFIX_FILE);
        edits.push(local.set(&["env", PREFIX_VARIABLE], json!(prefix)));
        let script = format!("#!/bin/sh\nexec {} --line \"$1\"\n", guard.hook_line());
        edits.push(Edit::whole(prefix, script));
        let gateway = json!({
            "type": "stdio",
            "command": guard.program,
            "args": guard.gateway_args,
            "env": guard.env,
        });
        edits.push(own.set(&["projects", &key, "mcpServers", GATEWAY], gateway));
        let shared = site.members(&[site.project.join(".mcp.json")], &["mcpServers"])?;
        for name in &guard.taken {
            edits.push(own.append(&["projects", &key, "disabledMcpServers"], json!(name)));
            if shared.contains_key(name) {
                edits.push(local.append(&["disabledMcpjsonServers"], json!(name)));
            }
        }
        Ok(edits)
    }

    fn write_event(&self, site: &Site, file: &Path) -> Value {
        json!({
            "hook_event_name": "PreToolUse",
            "session_id": "doctor",
            "cwd": site.project,
            "tool_use_id": "doctor",
            "tool_name": "Write",
            "tool_input": { "file_path": file, "content": "" },
        })
    }

    fn notes(&self, site: &Site) -> Vec<String> {
        let is_set = |place: &[&str]| {
            let mut values =
                settings(site).into_iter().filter_map(|it| site.value(&it, place).ok());
            values
                .find(|it| !it.is_null())
                .is_some_and(|it| it != false && it != json!(site.project.join(PREFIX_FILE)))
        };
        let prefix = format!("Your own {PREFIX_VARIABLE} is replaced in this project.");
        let sandbox = "Claude Code's own sandbox is on, and may keep commands from reaching \
            Leastwise's sandbox. Turn Claude Code's off in this project with /sandbox.";
        let notes = [(["env", PREFIX_VARIABLE], prefix), (["sandbox", "enabled"], sandbox.into())];
        notes.into_iter().filter(|(place, _)| is_set(place)).map(|(_, note)| note).collect()
    }

    fn obstacles(&self, site: &Site) -> Result<Vec<(String, String)>, Error> {
        for file in settings(site) {
            if let Some(is_off) = site.value(&file, &["disableAllHooks"])?.as_bool() {
                let cause = format!("`disableAllHooks` in {} turns them off", file.display());
                let fix = format!("set it to false in {LOCAL}");
                return Ok(Vec::from_iter(is_off.then_some((cause, fix))));
            }
        }
        Ok(Vec::new())
    }
}

/// The first of these that has a setting counts.
fn settings(site: &Site) -> [PathBuf; 3] {
    let user = site.folder("CLAUDE_CONFIG_DIR", ".claude").join("settings.json");
    [site.project.join(LOCAL), site.project.join(".claude/settings.json"), user]
}

fn own_file(site: &Site) -> PathBuf {
    site.folder("CLAUDE_CONFIG_DIR", "").join(".claude.json")
}

/// It keeps a project's servers under the folder of its repository.
fn project_key(site: &Site) -> String {
    git::top(&site.project).unwrap_or(site.project.clone()).to_string_lossy().into_owned()
}
