//! Codex: hooks and the gateway in the project's `.codex` folder.

use std::path::Path;

use serde_json::{Value, json};

use super::edit::{Edit, File};
use super::settings::Format;
use super::{GATEWAY, Guard, Installer, Servers, Site, TIMEOUT_SECONDS};
use crate::Error;

const EVENTS: [&str; 6] = [
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PostToolUse",
    "SubagentStart",
    "SubagentStop",
];
const CONFIG: &str = ".codex/config.toml";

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
        let own = site.folder("CODEX_HOME", ".codex").join("config.toml");
        let entries = site.members(&[own, site.project.join(CONFIG)], &["mcp_servers"])?;
        Ok(Servers { entries, ..Servers::default() })
    }

    fn edits(&self, site: &Site, guard: &Guard) -> Result<Vec<Edit>, Error> {
        let hooks = File(site.project.join(".codex/hooks.json"), Format::Json);
        let config = File(site.project.join(CONFIG), Format::Toml);
        let hook = json!({ "hooks": [{
            "type": "command",
            "command": guard.hook_line(),
            "onFailure": "block",
            "timeout": TIMEOUT_SECONDS,
        }] });
        let mut edits = Vec::from(EVENTS.map(|it| hooks.append(&["hooks", it], hook.clone())));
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

    fn notes(&self, _site: &Site) -> Vec<String> {
        vec![
            "Codex skips hooks that you haven't trusted. Start `codex` here, and trust them."
                .into(),
        ]
    }
}
