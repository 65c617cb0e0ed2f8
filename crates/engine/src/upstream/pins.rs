//! Tool definitions: listing them, and withholding any that differs from its pin.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::{printable, quote};
use leastwise_store::{Mode, Pin, Scope};
use serde_json::Value;

use super::lists::Items;
use super::sameness::{self, is_same};
use super::{Connection, Failure, Upstreams};

/// A server may change a tool without saying so. A call finds out after at most this long.
const MAX_AGE: Duration = Duration::from_secs(60);
/// A call to a missing or withheld tool lists again, but no more often than this.
const MIN_AGE: Duration = Duration::from_millis(100);

pub struct Catalog {
    listed: Instant,
    /// In the server's order.
    names: Vec<String>,
    /// `None` for a tool that is withheld.
    definitions: HashMap<String, Option<Arc<Value>>>,
}

impl Upstreams {
    /// The pinned definition of a tool that can be called now.
    pub async fn definition(
        &self,
        connection: &Connection,
        tool: &str,
    ) -> Result<Arc<Value>, Refusal> {
        let known = connection.catalog.lock().clone().filter(|_| !connection.tools_changed());
        let current = known.filter(|catalog| catalog.listed.elapsed() < MAX_AGE);
        if let Some(definition) = current.and_then(|catalog| catalog.definition(tool)) {
            return Ok(definition);
        }
        let name = quote(&format!("{}.{tool}", connection.server));
        match self.refresh(connection, MIN_AGE).await?.definitions.get(tool) {
            Some(Some(definition)) => Ok(definition.clone()),
            Some(None) => Err(Refusal::new(
                Code::ToolChanged,
                format!(
                    "the definition of {name} has changed since it was pinned (saved when \
                     Leastwise first saw it, or last accepted)"
                ),
            )
            .with_fix("review it with `leastwise tools`, then run `leastwise tools accept`")),
            None => Err(Refusal::new(Code::UnknownTool, format!("there is no tool {name}"))),
        }
    }

    /// Lists the tools, unless a listing began at most `max_age` before this was called.
    pub(super) async fn refresh(
        &self,
        connection: &Connection,
        max_age: Duration,
    ) -> Result<Arc<Catalog>, Refusal> {
        let asked = Instant::now();
        let _turn = connection.listing.lock().await;
        let known = connection.catalog.lock().clone();
        let withholds = |catalog: &Catalog| catalog.definitions.values().any(Option::is_none);
        let recent = |catalog: &Arc<Catalog>| {
            catalog.listed + if withholds(catalog) { Duration::ZERO } else { max_age } >= asked
        };
        if let Some(catalog) =
            known.filter(|catalog| recent(catalog) && !connection.tools_changed())
        {
            return Ok(catalog);
        }
        if connection.tools_changed() {
            *connection.catalog.lock() = None;
            connection.set_tools_changed(false);
        }
        let catalog = Arc::new(
            self.pin(&connection.server, Instant::now(), self.fetch(connection).await?).await?,
        );
        if connection.catalog.lock().replace(catalog.clone()).is_none() {
            self.pin_instructions(connection).await?;
        }
        for name in &catalog.names {
            self.claim(&connection.server, name, catalog.definitions.get(name).cloned().flatten());
        }
        Ok(catalog)
    }

    async fn fetch(&self, connection: &Connection) -> Result<Vec<(String, Value)>, Refusal> {
        let listed = match connection.list("tools/list", "tools").await {
            Err(Failure::Answered(_)) if !connection.offers_tools() => Vec::new(),
            Err(failure) => {
                let cause = format!("can't list its tools: {failure}");
                let cause = connection.peer.relay.redactor.text(&cause);
                return Err(self.unavailable(&connection.server, &cause));
            }
            Ok(listed) => listed,
        };
        self.redactor.note_name(&connection.server);
        for definition in &listed {
            sameness::each_name(definition, &mut |name| self.redactor.note_name(name));
        }
        let named = listed.into_iter().filter_map(|mut definition| {
            sameness::each_prose(&mut definition, &mut |it| _ = self.redactor.definition(it));
            // A name that was rewritten would be another tool's, or nobody's. And all runs share
            // the pins, so one run's secret must neither be in one nor alter one.
            let redactor = &connection.peer.relay.redactor;
            if redactor.definition(&mut definition) {
                let name = definition.get("name").and_then(Value::as_str).unwrap_or_default();
                tracing::warn!(
                    "the tool {} of the server {} is left out, since its definition holds a \
                     secret; if that is only a setting, give it as a string or with `pass`",
                    quote(name),
                    connection.server
                );
                return None;
            }
            let has_schema = definition.get("inputSchema").is_some_and(Value::is_object);
            let name = definition.get("name").and_then(Value::as_str);
            let name = name.filter(|name| has_schema && is_tool_name(name)).map(String::from);
            if name.is_none() {
                tracing::warn!("the server {} lists a tool that is not valid", connection.server);
            }
            Some((name?, definition))
        });
        Ok(named.collect())
    }

    async fn pin(
        &self,
        server: &str,
        listed: Instant,
        tools: Vec<(String, Value)>,
    ) -> Result<Catalog, Refusal> {
        let (server, redactor) = (server.to_owned(), self.redactor.clone());
        let work = move |tx: &mut leastwise_store::Tx| {
            let mut catalog = Catalog { listed, names: Vec::new(), definitions: HashMap::new() };
            for (name, definition) in tools {
                if catalog.definitions.contains_key(&name) {
                    continue;
                }
                let (tool, standard) =
                    (format!("{server}.{name}"), sameness::standard_part(&definition));
                let is_pinned = |pin: Pin| is_same(&pin.pinned, &standard, &redactor);
                let has_more = standard != definition && tx.pin(&tool)?.is_some_and(is_pinned);
                let definition = if has_more { standard } else { definition };
                let mut canonical = definition.clone();
                canonical.sort_all_objects();
                let text = canonical.to_string();
                let unchanged =
                    tx.check_pin(&tool, &text, |stored| is_same(stored, &definition, &redactor))?;
                catalog.definitions.insert(name.clone(), unchanged.then(|| Arc::new(definition)));
                catalog.names.push(name);
            }
            Ok(catalog)
        };
        self.store.write(Scope::common(), Mode::Write, work).await
    }
}

impl Catalog {
    pub(super) fn items(&self) -> Items {
        Arc::new(self.names.iter().map(|name| (name.clone(), self.definition(name))).collect())
    }

    pub fn definition(&self, tool: &str) -> Option<Arc<Value>> {
        self.definitions.get(tool)?.clone()
    }
}

/// `leastwise_` is kept for the gateway's own tools.
fn is_tool_name(name: &str) -> bool {
    (1..=128).contains(&name.len())
        && printable(name) == name
        && name != "*"
        && !name.starts_with("leastwise_")
}
