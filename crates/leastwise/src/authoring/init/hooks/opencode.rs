//! opencode: a plugin that calls the hook, and the gateway, in the project's `.opencode` folder.

use std::path::Path;

use serde_json::{Value, json};

use super::edit::{Edit, File};
use super::settings::Format;
use super::{GATEWAY, Guard, Installer, Servers, Site, TIMEOUT_SECONDS};
use crate::Error;

const PLUGIN: &str = include_str!("opencode.js");

pub struct Opencode;

impl Installer for Opencode {
    fn name(&self) -> &'static str {
        "opencode"
    }

    fn title(&self) -> &'static str {
        "opencode"
    }

    fn explorers(&self) -> &'static [&'static str] {
        &["explore"]
    }

    fn servers(&self, site: &Site) -> Result<Servers, Error> {
        let own = site.folder("XDG_CONFIG_HOME", ".config").join("opencode");
        let folders = [own, site.project.clone(), site.project.join(".opencode")];
        let files = folders.map(|it| [it.join("opencode.json"), it.join("opencode.jsonc")]);
        let mut entries = site.members(files.as_flattened(), &["mcp"])?;
        entries.values_mut().for_each(to_common_form);
        Ok(Servers { entries, ..Servers::default() })
    }

    fn edits(&self, site: &Site, guard: &Guard) -> Result<Vec<Edit>, Error> {
        // It reads both, so one can be ours where the team commits the other.
        let [first, second] =
            [".opencode/opencode.json", ".opencode/opencode.jsonc"].map(|it| site.project.join(it));
        let config =
            File(if site.is_committed(&first) { second } else { first }, Format::LooseJson);
        let plugin = PLUGIN.replace("HOOK_COMMAND", &json!(guard.hook_words()).to_string());
        let gateway = json!({
            "type": "local",
            "command": Vec::from_iter([&guard.program].into_iter().chain(&guard.gateway_args)),
            "environment": guard.env,
            "timeout": TIMEOUT_SECONDS * 1000,
        });
        let mut edits = vec![
            Edit::whole(site.project.join(".opencode/plugins/leastwise.js"), plugin),
            config.set(&["mcp", GATEWAY], gateway),
        ];
        edits
            .extend(guard.taken.iter().map(|it| config.set(&["mcp", it, "enabled"], json!(false))));
        Ok(edits)
    }

    fn write_event(&self, site: &Site, file: &Path) -> Value {
        json!({
            "event": "before",
            "root": "doctor",
            "session": { "id": "doctor" },
            "folder": site.project,
            "call": "doctor",
            "tool": "write",
            "args": { "filePath": file, "content": "" },
        })
    }
}

fn to_common_form(entry: &mut Value) {
    let Some(entry) = entry.as_object_mut() else { return };
    entry.remove("type");
    // It is also the wait for a list of tools, so a short one isn't meant for calls.
    entry.retain(|key, it| key != "timeout" || it.as_u64().is_some_and(|it| it > 60_000));
    if let Some(env) = entry.remove("environment") {
        entry.insert("env".into(), env);
    }
    let words = entry.get("command").and_then(Value::as_array).cloned().unwrap_or_default();
    if let Some((program, args)) = words.split_first() {
        entry.extend([("command".into(), program.clone()), ("args".into(), args.into())]);
    }
}
