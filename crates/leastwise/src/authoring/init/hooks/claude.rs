//! Claude Code: hooks in the project's local settings, and the gateway in the user's own file.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::edit::{Edit, File};
use super::settings::Format;
use super::{GATEWAY, Guard, Installer, Servers, Site, TIMEOUT_SECONDS, git};
use crate::Error;
use crate::authoring::init::restrictions::Restrictions;

const EVENTS: [&str; 7] = [
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PostToolUse",
    "PostToolUseFailure",
    "SubagentStart",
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
        let hook = json!({ "hooks": [{
            "type": "command",
            "command": guard.hook_line(),
            "onFailure": "block",
            "timeout": TIMEOUT_SECONDS,
        }] });
        let mut edits = Vec::from(EVENTS.map(|it| local.append(&["hooks", it], hook.clone())));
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

    fn obstacles(&self, site: &Site) -> Result<Vec<(String, String)>, Error> {
        let user = site.folder("CLAUDE_CONFIG_DIR", ".claude").join("settings.json");
        // The first that says counts.
        for file in [site.project.join(LOCAL), site.project.join(".claude/settings.json"), user] {
            if let Some(is_off) = site.value(&file, &["disableAllHooks"])?.as_bool() {
                let cause = format!("`disableAllHooks` in {} turns them off", file.display());
                let fix = format!("set it to false in {LOCAL}");
                return Ok(Vec::from_iter(is_off.then_some((cause, fix))));
            }
        }
        Ok(Vec::new())
    }
}

fn own_file(site: &Site) -> PathBuf {
    site.folder("CLAUDE_CONFIG_DIR", "").join(".claude.json")
}

/// It keeps a project's servers under the folder of its repository.
fn project_key(site: &Site) -> String {
    git::top(&site.project).unwrap_or(site.project.clone()).to_string_lossy().into_owned()
}
