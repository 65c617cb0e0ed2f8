//! opencode: a plugin that calls the hook, and the gateway, in the project's `.opencode` folder.

use std::path::Path;

use serde_json::{Value, json};

use super::edit::{Edit, File};
use super::settings::Format;
use super::{GATEWAY, Guard, Installer, Servers, Site, TIMEOUT_SECONDS};
use crate::Error;

const PLUGIN: &str = r#"import { spawn } from "node:child_process";

const hook = (event) => new Promise((resolve, reject) => {
  const child = spawn(HOOK[0], HOOK.slice(1));
  let [output, errors] = ["", ""];
  child.stdout.on("data", (text) => (output += text));
  child.stderr.on("data", (text) => (errors += text));
  child.on("error", reject);
  child.on("close", (code) => (code === 0 ? resolve(output) : reject(new Error(errors))));
  child.stdin.end(JSON.stringify(event));
}).then((output) => JSON.parse(output || "{}"));

export const Leastwise = async ({ directory: cwd }) => ({
  "tool.execute.before": async (call, out) => {
    const answer = await hook({ event: "tool.execute.before", cwd, ...call, args: out.args });
    Object.assign(out.args, answer.args);
  },
  "tool.execute.after": async (call, output) => {
    await hook({ event: "tool.execute.after", cwd, ...call, output });
  },
});
"#;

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
        let config = File(site.project.join(".opencode/opencode.json"), Format::LooseJson);
        let plugin = format!("const HOOK = {};\n{PLUGIN}", json!(guard.hook_words()));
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
            "event": "tool.execute.before",
            "sessionID": "doctor",
            "cwd": site.project,
            "callID": "doctor",
            "tool": "write",
            "args": { "filePath": file, "content": "" },
        })
    }
}

fn to_common_form(entry: &mut Value) {
    let Some(entry) = entry.as_object_mut() else { return };
    entry.remove("type");
    if let Some(env) = entry.remove("environment") {
        entry.insert("env".into(), env);
    }
    let words = entry.get("command").and_then(Value::as_array).cloned().unwrap_or_default();
    if let Some((program, args)) = words.split_first() {
        entry.extend([("command".into(), program.clone()), ("args".into(), args.into())]);
    }
}
