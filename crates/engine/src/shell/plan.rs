//! Choosing how a command would run, and so which rights it needs.

use std::net::TcpListener;
use std::path::Path;

use leastwise_core::calls::Call;
use leastwise_core::constraint::{address, host, web};
use leastwise_core::policy::sandbox::{FETCH, MOUNT, UNCONFINED, WIDEN};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_review::command::{self, Fetch};
use serde_json::json;

use super::CommandRequest;
use super::read_only::PlainRead;
use super::widening::Needs;
use crate::agents::Principal;
use crate::{Engine, egress};

pub(super) enum Plan {
    /// In the role's sandbox. `may_need_login` if its git reads from a remote that may want one.
    Ordinary {
        may_need_login: bool,
    },
    /// In that sandbox, with these things more.
    Widened(Needs),
    /// In a sandbox that holds nothing, and reaches the URL's `host:port`.
    Fetch {
        fetch: Fetch,
        url: String,
        address: String,
    },
    /// With no sandbox to be had, it only reads.
    ReadOnly(PlainRead),
    Unconfined,
}

impl Plan {
    pub fn calls(&self, request: &CommandRequest) -> Vec<Call> {
        let command = || json!({ "command": request.command, "folder": request.cwd.to_str() });
        let (tool, args) = match self {
            Self::Ordinary { .. } => return Vec::new(),
            Self::ReadOnly(read) => return read.paths.iter().map(|it| mount(it, "read")).collect(),
            Self::Widened(needs) => (WIDEN, needs.added_to(command())),
            Self::Fetch { url, .. } => (FETCH, json!({ "url": url })),
            Self::Unconfined => (UNCONFINED, command()),
        };
        vec![Call { tool: tool.into(), args }]
    }
}

pub(super) fn mount(path: &str, access: &str) -> Call {
    Call { tool: MOUNT.into(), args: json!({ "path": path, "access": access }) }
}

/// For a first line that asks for more, and can't be read.
pub(super) fn bad_asking() -> Refusal {
    Refusal::new(Code::Malformed, "the command's `# leastwise:` line can't be read").with_hint(
        "after `# leastwise:` write up to 16 of host=NAME:PORT, read=PATH, write=PATH, \
         credentials and unconfined, and put the command on the next line",
    )
}

impl Engine {
    pub(super) async fn plan(
        &self,
        principal: &Principal,
        request: &CommandRequest,
    ) -> Result<Plan, Refusal> {
        let CommandRequest { command, cwd, .. } = request;
        let asked = command::asked(command).ok_or_else(bad_asking)?;
        if request.unconfined || asked.unconfined {
            return Ok(Plan::Unconfined);
        }
        if !self.execution.has_sandbox().await {
            let read = self.plain_read(principal, command, cwd).await;
            return Ok(read.map_or(Plan::Unconfined, Plan::ReadOnly));
        }
        if let Some(fetch) = self.plain_fetch(principal, command).await {
            return Ok(fetch);
        }
        let needs = self.needs(principal, asked, command::remotes(command), cwd).await?;
        Ok(match needs.is_empty() {
            true => Plan::Ordinary { may_need_login: needs.may_need_login },
            false => Plan::Widened(needs),
        })
    }

    /// Whether every layer has a rule for this use of a sandbox's right.
    pub(super) fn has_right(&self, principal: &Principal, call: Call) -> bool {
        self.agents.examine(&principal.agent(), call).refusal().is_none()
    }

    pub(super) fn is_mounted(&self, principal: &Principal, path: &Path, access: &str) -> bool {
        path.to_str().is_some_and(|path| self.has_right(principal, mount(path, access)))
    }

    async fn plain_fetch(&self, principal: &Principal, command: &str) -> Option<Plan> {
        let fetch = command::fetch(command)?;
        let url = web::parse_url(&fetch.url).ok();
        let url = url.filter(|url| ["http", "https"].contains(&url.scheme()))?;
        let (name, port) = (host::canonical(url.host_str()?)?, url.port_or_known_default()?);
        let address = format!("{name}:{port}");
        let is_fetch = principal.agent().grant().names(FETCH)
            && !self.has_right(principal, egress::connection(&name, port))
            && (!address::is_loopback(&name) || self.is_users_server(principal, &name, port).await);
        is_fetch.then(|| Plan::Fetch { fetch, url: url.into(), address })
    }

    /// A loopback address means the sandbox's own, unless the user named it and the host serves it.
    async fn is_users_server(&self, principal: &Principal, name: &str, port: u16) -> bool {
        let (run, site) = (principal.run.clone(), format!("//{name}:{port}"));
        let turns = self.state.store.read(move |tx| tx.trusted_turns(&run)).await;
        let is_taken = |host: &str| {
            TcpListener::bind((host, port))
                .is_err_and(|it| it.kind() == std::io::ErrorKind::AddrInUse)
        };
        turns.is_ok_and(|turns| turns.iter().any(|turn| turn.contains(&site)))
            && ["127.0.0.1", "::1"].into_iter().any(is_taken)
    }
}
