//! Reading the settings for the whole policy.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::binder::Binder;
use super::node::Node;
use super::server::{http_url, operators_secret};
use crate::policy::{Alerts, Approvals, Problem, Revoke, ScreenMode, Webhook};

impl Approvals {
    pub(super) fn parse(root: &Node) -> Result<Self, Problem> {
        let mut approvals = Self {
            ttl: None,
            max_pending: 20,
            wait: None,
            prompt: false,
            remember_for: Duration::from_secs(30 * 86_400),
        };
        if let Some(node) = root.get("approvals") {
            node.table(&["ttl", "max_pending", "wait", "prompt", "remember_for"])?;
            approvals.remember_for =
                node.read("remember_for", Node::duration)?.unwrap_or(approvals.remember_for);
            approvals.ttl = node.read("ttl", Node::duration)?;
            approvals.max_pending =
                node.read("max_pending", Node::count)?.unwrap_or(approvals.max_pending);
            approvals.wait = node.read("wait", Node::duration)?;
            approvals.prompt = node.read("prompt", Node::flag)?.unwrap_or(false);
        }
        Ok(approvals)
    }
}

impl Alerts {
    pub(super) fn parse(root: &Node, binder: Binder) -> Result<Self, Problem> {
        let mut alerts = Self { revoke: BTreeMap::new(), learn: 20, webhook: None };
        let Some(node) = root.get("alerts") else { return Ok(alerts) };
        node.table(&["revoke", "learn", "webhook"])?;
        // Not `tool_changed`, which no agent is behind.
        node.read("revoke", |table| {
            table.table(&["escalation", "spoofing", "laundering", "novelty", "inconsistent"])
        })?;
        for (kind, item) in node.entries_at("revoke")? {
            alerts.revoke.insert(
                kind.into(),
                item.choice(&[("agent", Revoke::Agent), ("run", Revoke::Run)])?,
            );
        }
        alerts.learn = node.read("learn", Node::count)?.unwrap_or(alerts.learn);
        alerts.webhook = node.read("webhook", |table| {
            table.table(&["url", "secret"])?;
            Ok(Webhook {
                url: http_url(&table.require("url", "\"https://example.com/hook\"")?)?,
                secret: operators_secret(
                    &table.require("secret", "{ env = \"WEBHOOK_SECRET\" }")?,
                    binder,
                )?,
            })
        })?;
        Ok(alerts)
    }
}

pub(super) fn screen(root: &Node) -> Result<ScreenMode, Problem> {
    Ok(root
        .read("screen", |node| {
            node.choice(&[("flag", ScreenMode::Flag), ("defuse", ScreenMode::Defuse)])
        })?
        .unwrap_or_default())
}

pub(super) fn message_ttl(root: &Node) -> Result<Duration, Problem> {
    let ttl = root.read("messages", |node| {
        node.table(&["ttl"]).and_then(|()| node.read("ttl", Node::duration))
    })?;
    Ok(ttl.flatten().unwrap_or(Duration::from_secs(900)))
}

pub(super) fn accepted(root: &Node) -> Result<BTreeSet<String>, Problem> {
    let ids = root.read("check", |node| {
        node.table(&["accept"]).and_then(|()| node.each("accept", Node::string))
    })?;
    Ok(ids.into_iter().flatten().collect())
}
