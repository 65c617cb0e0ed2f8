//! Reading a `sandbox` table, and the rules that it stands for.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use super::binder::Binder;
use super::node::Node;
use super::params::{Syntax, substitute};
use crate::constraint::host;
use crate::json::as_text;
use crate::policy::sandbox::{Access, CONCERNS, EGRESS, Egress, MOUNT, Mount, Review, Sandbox};
use crate::policy::{Credential, Location, Problem};
use crate::text::{quote, suggest};

const SERVER_KEYS: &[&str] =
    &["read", "write", "overlay", "egress", "memory", "disk", "processes", "subprocesses", "cpu"];
const ROLE_KEYS: &[&str] = &["credentials", "timeout", "output", "env", "cwd", "python", "review"];

/// The rules that a table stands for, as they would be written, each with its location.
pub(super) type Rights = Vec<(Location, Value)>;

impl Sandbox {
    pub(super) fn of_server(node: &Node, binder: Binder) -> Result<Self, Problem> {
        node.table(SERVER_KEYS)?;
        Ok(Self::of_role(node, binder, &BTreeMap::new())?.0)
    }

    pub(super) fn of_role(
        node: &Node,
        binder: Binder,
        credentials: &BTreeMap<String, Credential>,
    ) -> Result<(Self, Rights), Problem> {
        node.table(&[SERVER_KEYS, ROLE_KEYS].concat())?;
        let usual = Self::default();
        let mut sandbox = Self {
            env: node
                .entries_at("env")?
                .iter()
                .map(|(name, item)| Ok((variable(item, name)?, word(item, binder)?)))
                .collect::<Result<_, _>>()?,
            cwd: node.read("cwd", |item| binder.folder(item))?,
            python: node
                .read("python", |item| program(item, binder))?
                .unwrap_or(usual.python.clone()),
            memory: node
                .read("memory", |item| size(item, 16 << 20, 1 << 50))?
                .unwrap_or(usual.memory),
            disk: node.read("disk", |item| size(item, 1 << 20, 1 << 50))?.unwrap_or(usual.disk),
            output: node.read("output", |item| size(item, 1, 16 << 20))?.unwrap_or(usual.output),
            processes: node.read("processes", processes)?.unwrap_or(usual.processes),
            subprocesses: node.read("subprocesses", Node::flag)?.unwrap_or(true),
            timeout: node.read("timeout", Node::duration)?,
            cpu: node.read("cpu", Node::duration)?,
            review: node.read("review", review)?.unwrap_or_default(),
            stated: ["memory", "disk", "processes"]
                .into_iter()
                .filter(|key| matches!(node.read(key, |_| Ok(())), Ok(Some(()))))
                .collect(),
            ..usual
        };
        let mut rights = Rights::new();
        for (key, access) in
            [("read", Access::Read), ("overlay", Access::Overlay), ("write", Access::Write)]
        {
            rights.extend(node.each(key, |item| sandbox.add_mount(item, access, binder))?);
        }
        rights.extend(node.each("egress", |item| sandbox.add_egress(item))?);
        for item in node.read("credentials", Node::list)?.unwrap_or_default() {
            let name = item.str()?;
            let unknown = || {
                item.problem(
                    format!("there is no credential {}", quote(name)),
                    suggest(name, credentials.keys()),
                )
            };
            let rules = credentials.get(name).ok_or_else(unknown)?.rules(name);
            rights.extend(rules.map(|rule| (item.location(), rule)));
            sandbox.credentials.insert(name.into());
        }
        Ok((sandbox, rights))
    }

    fn add_mount(
        &mut self,
        item: &Node,
        access: Access,
        binder: Binder,
    ) -> Result<(Location, Value), Problem> {
        let (path, trusted) = entry(item, "path", &["except"])?;
        let except = item.read("except", |list| binder.except(list))?;
        let real = binder.folder(&path)?;
        let alias = Some(binder.spelled(&path)?).filter(|it| Path::new(it) != Path::new(&real));
        self.mounts.push(Mount { path: real, alias, access, except, trusted });
        let within = match item.get("except") {
            Some(except) => json!({ "under": path.value, "except": except.value }),
            None => json!({ "under": path.value }),
        };
        let ways: &[&str] = if access == Access::Write { &["read", "write"] } else { &["read"] };
        let args = json!({ "path": within, "access": { "one_of": ways } });
        Ok((item.location(), json!({ "tool": MOUNT, "args": args })))
    }

    fn add_egress(&mut self, item: &Node) -> Result<(Location, Value), Problem> {
        let (written, trusted) = entry(item, "host", &[])?;
        let text = written.str()?;
        let (name, ports) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((name, port)) => {
                (name, port.parse().ok().filter(|port| *port > 0).map(|port| vec![port]))
            }
            None => (text, Some(vec![80, 443])),
        };
        let (host, ports) = host::pattern(name).zip(ports).ok_or_else(|| {
            written.expected(
                "a host, with or without a port",
                "\"example.org\" or \"*.example.com:8443\"",
            )
        })?;
        let args = json!({ "host": { "host": host }, "port": { "one_of": ports } });
        self.egress.push(Egress { host, ports, trusted });
        Ok((item.location(), outward_rule(EGRESS, args, trusted)))
    }
}

/// What goes to a trusted place needs no approval, whatever its sender has read.
pub(super) fn outward_rule(right: &str, args: Value, trusted: bool) -> Value {
    match trusted {
        true => json!({ "tool": right, "args": args, "tainted": "allow" }),
        false => json!({ "tool": right, "args": args }),
    }
}

/// The program and arguments of an isolated agent.
pub(super) fn command(node: &Node, binder: Binder) -> Result<Vec<String>, Problem> {
    let expected =
        || node.expected("a list of a program and its arguments", "[\"python3\", \"agent.py\"]");
    let words = node.list().map_err(|_| expected())?;
    let (first, rest) = words.split_first().ok_or_else(expected)?;
    [program(first, binder)].into_iter().chain(rest.iter().map(|item| word(item, binder))).collect()
}

/// Links stay as they are, since a virtual environment's Python finds itself by its own path.
fn program(node: &Node, binder: Binder) -> Result<String, Problem> {
    let name = word(node, binder)?;
    let in_folder = || Path::new(binder.base).join(&name).to_string_lossy().into_owned();
    Ok(if name.contains('/') { in_folder() } else { name })
}

fn word(node: &Node, binder: Binder) -> Result<String, Problem> {
    node.str()?;
    Ok(as_text(&substitute(node, binder.params, Syntax::Plain)?).into_owned())
}

/// Reads `name`, which is this node's key or value, as that of an environment variable.
pub(super) fn variable(node: &Node, name: &str) -> Result<String, Problem> {
    let valid =
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let invalid = || {
        node.problem(
            format!("{} can't name a variable", quote(name)),
            "use letters, digits and `_`",
        )
    };
    valid.then(|| name.into()).ok_or_else(invalid)
}

/// A string, or a table that has it under `key` and says whether it is trusted.
fn entry<'a>(item: &Node<'a>, key: &str, others: &[&str]) -> Result<(Node<'a>, bool), Problem> {
    if !item.value.is_object() {
        return Ok((item.clone(), false));
    }
    item.table(&[&[key, "trusted"], others].concat())?;
    Ok((item.require(key, "\"...\"")?, item.read("trusted", Node::flag)?.unwrap_or(false)))
}

fn size(node: &Node, least: u64, most: u64) -> Result<u64, Problem> {
    let bytes = as_text(node.value).trim().parse::<bytesize::ByteSize>().ok().map(|size| size.0);
    bytes.filter(|bytes| (least..=most).contains(bytes)).ok_or_else(|| {
        let (least, most) = (bytesize::ByteSize(least), bytesize::ByteSize(most));
        node.expected(&format!("a size from {least} to {most}"), "\"16MiB\"")
    })
}

fn processes(node: &Node) -> Result<u64, Problem> {
    let count = Some(node.count()?).filter(|count| (1..=1_000_000).contains(count));
    count.ok_or_else(|| node.expected("from 1 to a million", "64"))
}

fn review(node: &Node) -> Result<BTreeMap<&'static str, Review>, Problem> {
    let read = |item: &Node| {
        item.choice(&[("off", Review::Off), ("report", Review::Report), ("refuse", Review::Refuse)])
    };
    if !node.value.is_object() {
        return read(node).map(|all| CONCERNS.map(|concern| (concern, all)).into());
    }
    node.table(&CONCERNS)?;
    let given = CONCERNS.into_iter().filter_map(|concern| Some((concern, node.get(concern)?)));
    given.map(|(concern, item)| Ok((concern, read(&item)?))).collect()
}
