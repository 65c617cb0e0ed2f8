//! Gemini CLI: hooks and the gateway in the project's settings.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::edit::{Edit, File};
use super::settings::Format;
use super::{GATEWAY, Guard, Installer, Servers, Site, TIMEOUT_SECONDS};
use crate::Error;
use crate::authoring::init::restrictions::{Restrictions, gemini_files, path_in};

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
        let files = [home(site).join(SETTINGS), site.project.join(SETTINGS)];
        let restrictions = Restrictions::of_gemini(&site.project, &|file| site.text(file))?;
        Ok(Servers { entries: site.members(&files, &["mcpServers"])?, restrictions })
    }

    fn edits(&self, site: &Site, guard: &Guard) -> Result<Vec<Edit>, Error> {
        let settings = File(site.project.join(SETTINGS), Format::JsonWithComments);
        // Gemini goes on after the status 1, and after any failure that prints nothing.
        let failure = "echo 'Leastwise could not check this, so it is blocked.' >&2; exit 2";
        let command = format!("{} || {{ {failure}; }}", guard.hook_line());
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
        // The policy refuses it. Without it, the model searches in the shell from the start.
        edits.push(settings.append(&["tools", "exclude"], json!("grep_search")));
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

    fn notes(&self, _site: &Site) -> Vec<String> {
        vec![
            "Start Gemini in this folder, and trust the folder: it reads the hooks only then."
                .into(),
            "Gemini's own rules for commands no longer match, since Leastwise rewrites each \
             command."
                .into(),
        ]
    }

    fn obstacles(&self, site: &Site) -> Result<Vec<(String, String)>, Error> {
        let own = home(site).join(SETTINGS);
        let mut obstacles = Vec::new();
        let hooks = site.members(&gemini_files(&site.project), &["hooksConfig"])?;
        if hooks.get("enabled") == Some(&json!(false)) {
            let way = "remove `hooksConfig.enabled` from its settings";
            obstacles.push(("Gemini's hooks are turned off".into(), way.into()));
        }
        if site.value(&own, &["security", "folderTrust", "enabled"])? != false && !is_trusted(site)?
        {
            let way = "start `gemini` here, and trust the folder";
            obstacles.push(("Gemini doesn't trust this folder".into(), way.into()));
        }
        Ok(obstacles)
    }
}

fn home(site: &Site) -> PathBuf {
    site.folder("GEMINI_CLI_HOME", "")
}

/// By the longest of Gemini's rules that covers the project.
fn is_trusted(site: &Site) -> Result<bool, Error> {
    let file = path_in("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
        .unwrap_or(home(site).join(".gemini/trustedFolders.json"));
    let rules = site.members(&[file], &[])?;
    // On macOS, Gemini saves and compares these paths in lower case.
    let spelt = |path: &str| match cfg!(target_os = "macos") {
        true => PathBuf::from(path.to_lowercase()),
        false => PathBuf::from(path),
    };
    let project = spelt(&site.project.to_string_lossy());
    let covers = |(path, level): &(&String, &Value)| {
        let path = spelt(path);
        project.starts_with(path.parent().filter(|_| *level == "TRUST_PARENT").unwrap_or(&path))
    };
    let rule = rules.iter().filter(covers).max_by_key(|(path, _)| path.len());
    Ok(rule.is_some_and(|(_, level)| level != "DO_NOT_TRUST"))
}
