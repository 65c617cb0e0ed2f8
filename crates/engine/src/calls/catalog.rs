//! What one agent may see of the upstreams, and which of them a name or URI belongs to.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use leastwise_core::calls::Call;
use leastwise_core::policy::rule::server_of;
use leastwise_core::policy::{FEATURES, Server};
use leastwise_core::raw::Raw;
use leastwise_core::record::List;
use leastwise_core::refusal::Refusal;
use leastwise_core::trust::{Marks, label};
use serde_json::{Value, json};

use super::origins;
use crate::agents::Agents;
use crate::agents::Principal;
use crate::base::policies::Policies;
use crate::content::Content;
pub use crate::upstream::Listing;
use crate::upstream::{LIST_WAIT, Upstreams};

/// While no server is ready, a longer wait delays no other's tools.
const LONE_WAIT: Duration = Duration::from_secs(20);

impl Listing {
    fn feature(self) -> &'static str {
        if self == Self::Prompts { "prompts" } else { "resources" }
    }

    fn call(self, server: &str, item: &str) -> Call {
        let args =
            if self == Self::Prompts { json!({ "name": item }) } else { json!({ "uri": item }) };
        Call { tool: format!("{server}:{}", self.feature()), args }
    }
}

pub struct Catalog {
    policies: Policies,
    agents: Arc<Agents>,
    content: Arc<Content>,
    upstreams: Arc<Upstreams>,
}

impl Catalog {
    pub(crate) fn new(
        policies: &Policies,
        agents: &Arc<Agents>,
        content: &Arc<Content>,
        upstreams: &Arc<Upstreams>,
    ) -> Arc<Self> {
        Arc::new(Self {
            policies: policies.clone(),
            agents: agents.clone(),
            content: content.clone(),
            upstreams: upstreams.clone(),
        })
    }

    /// The upstreams that an agent's own rules name, or for an observed one all.
    pub fn servers_of(&self, principal: &Principal) -> Vec<(&String, &Server)> {
        let agent = principal.agent();
        let named: BTreeSet<&str> = agent
            .grant()
            .layers()
            .first()
            .into_iter()
            .flat_map(|own| own.layer.tools())
            .map(server_of)
            .collect();
        self.policies
            .current()
            .servers
            .iter()
            .filter(|(_, server)| !server.is_host())
            .filter(|(name, _)| agent.is_observed() || named.contains(name.as_str()))
            .collect()
    }

    /// The tools that an agent could call, as `server.tool`, going by what is known without asking.
    pub fn tool_names(&self, principal: &Principal) -> Vec<String> {
        let agent = principal.agent();
        let named = agent.grant().layers().first().into_iter().flat_map(|own| own.layer.tools());
        let mut names: BTreeSet<String> = named
            .filter(|tool| tool.contains('.') && !tool.ends_with(".*"))
            .map(String::from)
            .collect();
        names.extend(self.upstreams.known_tools());
        for (name, server) in &self.policies.current().servers {
            let described = server.tools.keys().filter(|_| server.is_host() && agent.is_observed());
            names
                .extend(described.map(|it| format!("{name}.{it}")).filter(|it| agent.observes(it)));
        }
        names.into_iter().filter(|tool| agent.may_try(tool)).collect()
    }

    /// The instructions of each server of which an agent could use something, with its name.
    pub async fn instructions(
        &self,
        principal: &Arc<Principal>,
    ) -> Vec<(&String, &Server, String)> {
        if self.agents.check_alive(principal).await.is_err() {
            return Vec::new();
        }
        let each = self.servers_of(principal).into_iter().map(async |(name, server)| {
            Some((name, server, self.upstreams.instructions(name, principal).await?))
        });
        let given = join_all(each).await.into_iter().flatten().filter(|it| !it.2.is_empty());
        let (agent, tools) = (principal.agent(), self.tool_names(principal));
        let is_usable = |name: &str| {
            tools.iter().any(|tool| server_of(tool) == name)
                || agent.may_try(&format!("{name}.*"))
                || FEATURES.iter().any(|feature| agent.may_try(&format!("{name}:{feature}")))
        };
        given.filter(|(name, ..)| is_usable(name)).collect()
    }

    /// The definitions of the tools that an agent could call, under the names that it sees. A
    /// server that is down or slow costs only its own tools, until it is ready.
    pub async fn tools(&self, principal: &Arc<Principal>) -> Vec<Value> {
        match self.tools_within(principal, LIST_WAIT).await {
            Some(tools) => tools,
            None => self.tools_within(principal, LONE_WAIT).await.unwrap_or_default(),
        }
    }

    /// `None` if no server has answered.
    async fn tools_within(&self, principal: &Arc<Principal>, wait: Duration) -> Option<Vec<Value>> {
        let agent = &principal.agent();
        let lists = self.servers_of(principal).into_iter().map(async |(name, server)| {
            let tools = self.upstreams.list(name, principal, Listing::Tools, wait).await?;
            let visible =
                tools.into_iter().filter(|(tool, _)| agent.may_try(&format!("{name}.{tool}")));
            let shown = |(tool, definition): (String, Arc<Value>)| {
                let mut definition = renamed(Value::clone(&definition), server, &tool);
                // A client would reject a handle in place of the structured result that it was
                // promised.
                let tool = format!("{name}.{tool}");
                if self.may_answer_with_handle(principal, &tool) {
                    definition.as_object_mut().map(|fields| fields.shift_remove("outputSchema"));
                } else if self.may_label(principal, &tool) {
                    label::permit_tags(&mut definition);
                }
                definition
            };
            Some(visible.map(shown).collect::<Vec<_>>())
        });
        let lists = Vec::from_iter(join_all(lists).await.into_iter().flatten());
        (!lists.is_empty()).then(|| lists.concat())
    }

    /// Whether an agent could come to hold a handle.
    pub fn meets_handles(&self, principal: &Principal) -> bool {
        let agent = principal.agent();
        let mut named = agent.grant().layers().iter().flat_map(|carried| carried.layer.tools());
        let by_rule = named.any(|tool| agent.grant().gives_handle(tool));
        by_rule || self.policies.current().receives_messages(&agent.role)
    }

    /// Even a trusted tool's result is labelled if it reads what another agent wrote.
    pub fn may_label(&self, principal: &Principal, name: &str) -> bool {
        let (agent, Ok((_, tool))) = (principal.agent(), self.policies.current().tool(name)) else {
            return false;
        };
        let own = agent.grant().layers().first().into_iter();
        let mut constraints = own.flat_map(|own| own.layer.rules_for(name)).flat_map(|it| &it.args);
        !(tool.trusted && tool.targets.is_empty() && tool.kinds.is_empty())
            || constraints.any(|(_, constraint)| constraint.under.is_some())
    }

    fn may_answer_with_handle(&self, principal: &Principal, tool: &str) -> bool {
        let takes_content =
            self.policies.current().tool(tool).is_ok_and(|(_, tool)| !tool.content.is_empty());
        principal.agent().grant().gives_handle(tool)
            || takes_content && self.meets_handles(principal)
    }

    /// `server.tool` for the name that an agent sees. An unknown name stays as it is, and is
    /// denied.
    pub async fn tool_named(&self, principal: &Arc<Principal>, shown: &str) -> String {
        if let Some((tool, _)) = self.upstreams.owner(shown) {
            return tool;
        }
        if self.agents.check_alive(principal).await.is_ok() {
            self.tools(principal).await;
        }
        // A server that is down has listed nothing, but a rule may still say that the tool is its.
        let granted = self.servers_of(principal).into_iter().filter_map(|(name, server)| {
            Some(format!("{name}.{}", shown.strip_prefix(&server.prefix)?))
        });
        let by_rule = || granted.into_iter().find(|tool| principal.agent().grant().names(tool));
        // The mark keeps `server.tool` from being a second name for a tool.
        self.upstreams
            .owner(shown)
            .map(|(tool, _)| tool)
            .or_else(by_rule)
            .unwrap_or_else(|| format!("?{shown}"))
    }

    /// The resources, templates or prompts that an agent could use.
    /// These lists are not pinned, and hold names that anyone may have chosen, so they taint.
    pub async fn list(
        &self,
        principal: &Arc<Principal>,
        listing: Listing,
    ) -> Result<Vec<Value>, Refusal> {
        let mut items = Vec::new();
        for (name, server, offered) in self.offered(principal, listing).await {
            let visible = offered
                .into_iter()
                .filter(|(key, _)| self.matches(principal, listing.call(name, key)));
            let mut shown: Vec<Value> =
                visible
                    .map(|(key, item)| {
                        if listing == Listing::Prompts { renamed(item, server, &key) } else { item }
                    })
                    .collect();
            for prompt in shown.iter().filter(|_| listing == Listing::Prompts) {
                let arguments = prompt.get("arguments").and_then(Value::as_array);
                let named = arguments.into_iter().flatten().chain([prompt]);
                let names = named.filter_map(|it| it.get("name")?.as_str());
                names.for_each(|name| principal.redactor().note_name(name));
            }
            shown.iter_mut().for_each(|item| principal.redactor().value(item));
            if !server.feature.trusted && !shown.is_empty() {
                let source = listing.call(name, "").tool;
                if principal.agent().grant().gives_handle(&source) {
                    continue;
                }
                shown.iter_mut().for_each(|item| self.content.labeller(&source).screen(item));
                self.content
                    .expose(principal, List { source, result_marks: Marks::TAINTED }.into())
                    .await?;
            }
            items.extend(shown);
        }
        Ok(items)
    }

    /// The call that reads this resource or gets this prompt, at the server that has it.
    pub async fn route(&self, principal: &Arc<Principal>, listing: Listing, shown: &str) -> Call {
        let call_at = |name: &str, server: &Server| match listing {
            Listing::Prompts => Some(listing.call(name, shown.strip_prefix(&server.prefix)?)),
            _ => Some(listing.call(name, shown)),
        };
        let granted = self
            .granting(principal, listing)
            .into_iter()
            .filter_map(|(name, server)| call_at(name, server));
        let mut calls: Vec<Call> = granted.collect();
        calls.sort_by_cached_key(|call| !self.matches(principal, call.clone()));
        let permitted = calls.iter().take_while(|call| self.matches(principal, Call::clone(call)));
        let servers = Vec::from_iter(permitted.map(|call| server_of(&call.tool)));
        let chosen = match servers.len() > 1 {
            true => self.choose(principal, listing, shown, &servers).await,
            false => None,
        };
        let call = calls.into_iter().nth(chosen.unwrap_or_default());
        call.unwrap_or_else(|| listing.call("?", shown))
    }

    /// The place among `servers` of the one that lists this, or else that gave a link to it, has a
    /// tool that names it, or has the template that is most like it.
    async fn choose(
        &self,
        principal: &Arc<Principal>,
        listing: Listing,
        shown: &str,
        servers: &[&str],
    ) -> Option<usize> {
        let place = |name: &str| servers.iter().position(|server| *server == name);
        let listed = self.offered(principal, listing).await.into_iter().find_map(|offer| {
            let (name, server, items) = offer;
            let prefix = if listing == Listing::Prompts { server.prefix.as_str() } else { "" };
            let has = items.iter().any(|(key, _)| shown.strip_prefix(prefix) == Some(key));
            place(name).filter(|_| has)
        });
        if listed.is_some() || listing == Listing::Prompts {
            return listed;
        }
        let viewed = || {
            let names_it = |meta: &Value| origins::mentions(meta, shown);
            servers.iter().position(|server| self.upstreams.has_tool_meta(server, names_it))
        };
        let named = principal.links.giver(shown).and_then(|name| place(&name)).or_else(viewed);
        if named.is_some() {
            return named;
        }
        let templates = self.offered(principal, Listing::Templates).await;
        let alike = templates.iter().filter_map(|(name, _, items)| {
            let best = items.iter().filter_map(|(key, _)| origins::likeness(key, shown)).max()?;
            Some((Reverse(best), place(name)?))
        });
        alike.min().map(|(_, place)| place)
    }

    /// Keeps the links in a tool's result, so that each is read at the server that gave it.
    pub fn note_links(&self, principal: &Principal, tool: &str, result: Raw) {
        principal.links.take_from(server_of(tool), result);
    }

    fn matches(&self, principal: &Principal, call: Call) -> bool {
        self.agents.examine(&principal.agent(), call).is_matched()
    }

    fn granting(&self, principal: &Principal, listing: Listing) -> Vec<(&String, &Server)> {
        let granted =
            |name: &str| principal.agent().may_try(&format!("{name}:{}", listing.feature()));
        self.servers_of(principal).into_iter().filter(|(name, _)| granted(name)).collect()
    }

    async fn offered(
        &self,
        principal: &Arc<Principal>,
        listing: Listing,
    ) -> Vec<(&String, &Server, Vec<(String, Value)>)> {
        let lists = self.granting(principal, listing).into_iter().map(async |(name, server)| {
            let items = self.upstreams.list(name, principal, listing, LIST_WAIT).await;
            let owned = items.into_iter().flatten().map(|(key, item)| (key, Value::clone(&item)));
            (name, server, owned.collect())
        });
        join_all(lists).await
    }
}

fn renamed(mut item: Value, server: &Server, name: &str) -> Value {
    if let Some(shown) = item.get_mut("name") {
        *shown = format!("{}{name}", server.prefix).into();
    }
    item
}
