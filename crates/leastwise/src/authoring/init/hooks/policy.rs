//! A first policy for a coding client, and adding a client to a policy that has one.

use std::path::Path;

use leastwise_core::policy::{Effect, Tool};
use toml_edit::{Array, DocumentMut, Item, Value};

use super::Installer;
use crate::Error;
use crate::authoring::analysis::load_as;
use crate::authoring::init::draft::Draft;
use crate::authoring::init::preset::{self, ASSISTANT, rules};
use crate::authoring::init::server::relative;
use crate::authoring::init::{key, string};

const EXPLORER: &str = "explorer";
const HOUSEKEEPING: &str = "housekeeping";

/// A client's built-in tools, as rules. Its profile says which tool is of which sort.
#[derive(Default)]
pub struct ClientRules {
    server: &'static str,
    profile: &'static str,
    explorers: &'static [&'static str],
    read: Vec<String>,
    write: Vec<String>,
    shell: Vec<String>,
    fetch: Vec<String>,
    harmless: Vec<String>,
    asked: Vec<String>,
}

impl ClientRules {
    /// `server` is the policy's name for the client.
    pub fn new(client: &dyn Installer, server: &'static str, draft: &Draft) -> Result<Self, Error> {
        let (profile, explorers) = (client.name(), client.explorers());
        let text = format!("version = 1\nservers.it.profile = \"{profile}\"");
        let policy = load_as("the draft", "/leastwise.toml", &text)?;
        let mut all = Self { server, profile, explorers, ..Self::default() };
        let in_project = |group: &str| {
            let (under, except) = (project(draft), draft.except(None));
            let path = format!("{{ under = {under}, except = {except} }}");
            format!("{{ tool = \"{server}:{group}\", where.path = {path} }}")
        };
        for (name, tool) in policy.servers.get("it").into_iter().flat_map(|server| &server.tools) {
            let named = string(&format!("{server}.{name}"));
            let vouched = |source: &str| format!("{{ tool = {named}, vouch = \"{source}\" }}");
            let (list, rule) = match tool.effect {
                _ if is_housekeeping(tool) => {
                    (&mut all.harmless, string(&format!("{server}:{HOUSEKEEPING}")))
                }
                _ if client.also_allowed().contains(&name.as_str()) => (&mut all.harmless, named),
                Some(Effect::Read) if tool.has_kind("path") => (&mut all.read, in_project("read")),
                Some(Effect::Write) if tool.has_kind("path") => {
                    (&mut all.write, in_project("write"))
                }
                // A search of a whole folder: a yes would show its excepted files too.
                Some(Effect::Critical) if tool.recursive => continue,
                _ if tool.fetches => (&mut all.fetch, vouched("site")),
                Some(Effect::Write) if tool.outward == Some(false) => {
                    (&mut all.shell, vouched("inward"))
                }
                _ => (&mut all.asked, named),
            };
            if !list.contains(&rule) {
                list.push(rule);
            }
        }
        Ok(all)
    }

    fn for_explorer(&self) -> Vec<String> {
        [&self.read[..], &self.shell, &self.fetch, &self.harmless].concat()
    }
}

fn is_housekeeping(tool: &Tool) -> bool {
    tool.group.as_deref() == Some(HOUSEKEEPING)
}

fn project(draft: &Draft) -> String {
    string(&relative(&draft.project.to_string_lossy(), draft.base))
}

pub fn text(draft: &Draft, client: &ClientRules) -> String {
    let fetch = || vec![r#"{ tool = "sandbox:fetch", vouch = "site" }"#.to_owned()];
    let allow = [
        (
            "Editing a file that can run code asks: git hooks, CI settings, most hidden files.",
            [&client.read[..], &client.write].concat(),
        ),
        ("Commands run in the sandbox below.", client.shell.clone()),
        (
            "`site`: the agent may follow links within a site that you named. Other URLs ask.",
            [client.fetch.clone(), fetch()].concat(),
        ),
        (
            "A command's connection to a host that `egress` doesn't list asks.",
            vec![string("sandbox:connect")],
        ),
        ("Plans, to-do lists, subagents and the like.", client.harmless.clone()),
    ];
    let ask = [
        ("`other` is any tool that the built-in profile doesn't describe.", client.asked.clone()),
        (
            "A command that needs more than the sandbox allows, such as a push, or runs outside \
             it.",
            vec![string("sandbox:widen"), string("sandbox:unconfined")],
        ),
    ];
    let assistant = preset::coding_rules(draft, allow.into(), ask.into());
    let explorer = [client.for_explorer(), fetch(), preset::coding_reads(draft)].concat();
    let explorer = rules("allow", [("", explorer)]) + &preset::limits_on_reads(draft);
    let mount = format!("[{{ path = {}, except = {} }}]", project(draft), draft.except(None));
    let types = client.explorers.iter().map(|kind| key(kind));
    let types = String::from_iter(types.map(|kind| format!("{kind} = \"{EXPLORER}\", ")));
    let host = format!("[servers.{}]\nprofile = \"{}\"\n", client.server, client.profile);
    let prompt = "approvals.prompt = true # ask in the client's own dialog, where it has one\n";
    let roles = format!(
        r#"# Each conversation acts as this role.
[roles.{ASSISTANT}]
# "trusted": a URL, an address or an absolute path that you type counts as your own choice, so a
# call that the rules below allow needn't ask about it. A relative path doesn't count.
entry = "trusted"
ttl = "90d" # after this, a conversation can't be resumed
spawns = ["{ASSISTANT}", "{EXPLORER}"]
subagents = {{ {types}"*" = "{ASSISTANT}" }} # each subagent type's role
max_children = 1000
{assistant}sandbox.write = {mount}
sandbox.egress = [] # hosts that commands may reach without asking, such as your package registry

# A subagent that can change nothing.
[roles.{EXPLORER}]
ttl = "90d"
{explorer}sandbox.read = {mount}
# Without this, the assistant would ask about its `egress` hosts after reading an explorer's answer.
delegates = ["sandbox:egress", "sandbox:connect"]
"#
    );
    draft.around(&format!("{prompt}\n{host}"), roles)
}

/// The policy with one more client, which gets the paths that the client `model` has there.
pub fn with_client(
    file: &Path,
    text: &str,
    new: &ClientRules,
    model: &str,
) -> Result<String, Error> {
    let unfit = || {
        Error::file(
            file,
            "can't add a client to this policy; add the client by hand, or replace the policy \
             with --force",
        )
    };
    let mut policy: DocumentMut = text.parse().map_err(|_| unfit())?;
    let servers = policy.get_mut("servers").and_then(Item::as_table_like_mut).ok_or_else(unfit)?;
    let table = toml_edit::Table::from_iter([("profile", new.profile)]);
    if servers.insert(new.server, Item::Table(table)).is_some() {
        return Err(unfit());
    }
    let roles = policy.get_mut("roles").ok_or_else(unfit)?;
    let has_explorer = roles.get(EXPLORER).is_some();
    let lists = [
        (ASSISTANT, "allow", [new.for_explorer(), new.write.clone()].concat()),
        (ASSISTANT, "ask", new.asked.clone()),
        (EXPLORER, "allow", new.for_explorer()),
    ];
    for (role, name, rules) in lists.iter().filter(|it| has_explorer || it.0 != EXPLORER) {
        let role = roles.get_mut(role).and_then(Item::as_table_like_mut).ok_or_else(unfit)?;
        let list = role.entry(name).or_insert(Array::new().into());
        let list = list.as_array_mut().ok_or_else(unfit)?;
        for rule in rules {
            let rule = rule.parse().map_err(|_| unfit())?;
            for rule in on_same_paths(rule, list, model) {
                list.push_formatted(rule.decorated("\n  ", ""));
            }
        }
    }
    let types = roles.get_mut(ASSISTANT).and_then(|role| role.as_table_like_mut());
    let types = types.and_then(|role| role.get_mut("subagents")?.as_table_like_mut());
    if let Some(types) = types.filter(|_| has_explorer) {
        for kind in new.explorers {
            types.entry(kind).or_insert(EXPLORER.into());
        }
        types.fmt();
    }
    Ok(policy.to_string())
}

/// A rule on paths as the user has it for another client, since they may have excepted more.
fn on_same_paths(rule: Value, list: &Array, model: &str) -> Vec<Value> {
    let tool = |rule: &Value| Some(rule.as_inline_table()?.get("tool")?.as_str()?.to_owned());
    let name = tool(&rule).unwrap_or_default();
    let Some((_, group)) = name.split_once(':') else { return vec![rule] };
    let theirs = list.iter().filter(|it| tool(it) == Some(format!("{model}:{group}")));
    let renamed = |theirs: &Value| {
        let mut copy = theirs.clone();
        *copy.as_inline_table_mut()?.get_mut("tool")? = name.as_str().into();
        Some(copy)
    };
    match Vec::from_iter(theirs.filter_map(renamed)) {
        copies if copies.is_empty() => vec![rule],
        copies => copies,
    }
}
