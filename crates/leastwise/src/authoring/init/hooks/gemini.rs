//! Gemini CLI: hooks and the gateway in the project's settings.

use std::path::Path;

use serde_json::{Value, json};

use super::edit::{Edit, File};
use super::settings::Format;
use super::{GATEWAY, Guard, Installer, Servers, Site, TIMEOUT_SECONDS};
use crate::Error;
use crate::authoring::init::restrictions::Restrictions;

const EVENTS: [&str; 4] = ["SessionStart", "BeforeAgent", "BeforeTool", "AfterTool"];
const SETTINGS: &str = ".gemini/settings.json";

pub struct Gemini;

impl Installer for Gemini {
    fn name(&self) -> &'static str {
        "gemini"
    }

    fn title(&self) -> &'static str {
        "Gemini CLI"
    }

    fn explorers(&self) -> &'static [&'static str] {
        &[]
    }

    fn servers(&self, site: &Site) -> Result<Servers, Error> {
        let files = [site.home.join(SETTINGS), site.project.join(SETTINGS)];
        let restrictions = Restrictions::of_gemini(&site.project, &|file| site.text(file))?;
        Ok(Servers { entries: site.members(&files, &["mcpServers"])?, restrictions })
    }

    fn edits(&self, site: &Site, guard: &Guard) -> Result<Vec<Edit>, Error> {
        let settings = File(site.project.join(SETTINGS), Format::JsonWithComments);
        // Only the status 2 blocks.
        let command = format!("{} || exit 2", guard.hook_line());
        let timeout = TIMEOUT_SECONDS * 1000;
        let hook =
            json!({ "hooks": [{ "type": "command", "command": command, "timeout": timeout }] });
        let mut edits = Vec::from(EVENTS.map(|it| settings.append(&["hooks", it], hook.clone())));
        let gateway = json!({
            "command": guard.program,
            "args": guard.gateway_args,
            "env": guard.env,
            "timeout": timeout,
        });
        edits.push(settings.set(&["mcpServers", GATEWAY], gateway));
        edits.extend(guard.taken.iter().map(|it| settings.append(&["mcp", "excluded"], json!(it))));
        Ok(edits)
    }

    fn write_event(&self, site: &Site, file: &Path) -> Value {
        json!({
            "hook_event_name": "BeforeTool",
            "session_id": "doctor",
            "cwd": site.project,
            "tool_name": "write_file",
            "tool_input": { "file_path": file, "content": "" },
        })
    }
}
