//! Speaking MCP to one server, in its era and by its transport.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use leastwise_core::raw::{Json, Members, Raw};
use leastwise_core::refusal::Refusal;
use serde_json::{Map, Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Failure;
use super::flight::{Flight, Purpose};
use super::relay::Relay;
use super::remote::Remote;
use crate::base::{bulk, lines, mcp, mcp_headers};

/// An older server may never answer a method that it doesn't know.
const PROBE_WAIT: Duration = Duration::from_secs(3);
/// Stands in for no timeout.
pub const FOREVER: Duration = Duration::from_secs(3650 * 86_400);

/// The way to a server. What comes back goes to its [`Relay`].
#[derive(Clone)]
pub enum Link {
    Pipe(lines::Writer),
    Http(Arc<Remote>),
}

/// Dropping it ends the link.
pub struct Peer {
    link: Link,
    pub relay: Arc<Relay>,
    pub closing: CancellationToken,
    pub is_modern: bool,
    /// The server's answer to the greeting.
    pub introduction: Value,
    _close_on_drop: DropGuard,
}

pub struct Request<'a> {
    pub method: &'static str,
    /// All but the arguments of a tool, and `_meta`.
    pub params: Map<String, Value>,
    pub arguments: Option<Arguments<'a>>,
    pub meta: Map<String, Value>,
    pub purpose: Purpose,
}

pub struct Arguments<'a> {
    pub checked: &'a Value,
    /// As the client wrote them.
    pub spelling: Option<Raw<'a>>,
    /// The tool's `inputSchema`.
    pub schema: Option<&'a Value>,
}

/// A request as it is sent. Only HTTP has use for more than the text.
pub struct Outgoing {
    pub text: String,
    pub headers: Vec<(String, String)>,
    pub opens_session: bool,
}

impl<'a> Request<'a> {
    pub fn new(method: &'static str, params: Value, purpose: Purpose) -> Self {
        let params = leastwise_core::json::without_nulls(params);
        Self { method, params, arguments: None, meta: Map::new(), purpose }
    }

    /// A server of the newer era is told each time who asks, and what it may ask for in turn.
    fn text(&self, id: u64, offered: Option<&Value>) -> String {
        static IDENTITY: LazyLock<Json> = LazyLock::new(|| mcp::identity().into());
        // Progress shows that a long call is alive, so it is asked for even if no client wants it.
        let wants_progress = matches!(self.purpose, Purpose::Plain | Purpose::Hidden);
        let spelling = self.arguments.as_ref().and_then(|arguments| arguments.spelling);
        mcp::message(spelling.map_or(0, |it| it.as_str().len()), |out| {
            out.add("id", id);
            out.add_text("method", self.method);
            Members::write(out.named("params"), |params| {
                self.params.iter().for_each(|(key, value)| params.insert(key, value));
                if let Some(arguments) = &self.arguments {
                    Members::write(params.named("arguments"), |out| arguments.write(out));
                }
                if wants_progress || offered.is_some() || !self.meta.is_empty() {
                    Members::write(params.named("_meta"), |meta| {
                        self.meta.iter().for_each(|(key, value)| meta.insert(key, value));
                        if wants_progress {
                            meta.add("progressToken", id);
                        }
                        let Some(offered) = offered else { return };
                        meta.add_text(mcp::VERSION_KEY, mcp::MODERN_VERSION);
                        meta.add(mcp::CLIENT_KEY, IDENTITY.raw());
                        if !self.meta.contains_key(mcp::CAPABILITIES_KEY) {
                            meta.add(mcp::CAPABILITIES_KEY, offered);
                        }
                    });
                }
            });
        })
    }

    fn headers(&self) -> Vec<(String, String)> {
        let name = mcp_headers::name(self.method, &self.params).map(Value::from);
        let (version, method) = (mcp::MODERN_VERSION.into(), self.method.into());
        let mut given = vec![
            (mcp_headers::VERSION.into(), Some(&version)),
            (mcp_headers::METHOD.into(), Some(&method)),
            (mcp_headers::NAME.into(), name.as_ref()),
        ];
        if let Some(Arguments { checked, schema: Some(schema), .. }) = self.arguments {
            given.extend(mcp_headers::mirrored(schema, Some(checked)));
        }
        given.into_iter().filter_map(|(name, it)| Some((name, mcp_headers::encode(it?)))).collect()
    }
}

impl Arguments<'_> {
    /// Each goes as the client spelt it, if that says exactly the value that was checked.
    fn write(&self, out: &mut Members) {
        let mut spelt = self.spelling.into_iter().flat_map(Raw::members);
        for (name, value) in self.checked.as_object().into_iter().flatten() {
            let says = |raw: &Raw| match value {
                Value::String(text) => raw.is(text),
                _ => serde_json::from_str::<Value>(raw.as_str()).is_ok_and(|it| it == *value),
            };
            match spelt.next().map(|(_, raw)| raw).filter(says) {
                Some(raw) => out.insert(name, raw),
                None => out.insert(name, value),
            }
        }
    }
}

impl Link {
    /// Sends a notification or a response, and doesn't wait.
    pub fn tell(&self, message: String) {
        match self {
            Self::Pipe(pipe) => drop(pipe.write(message)),
            Self::Http(remote) => remote.tell_soon(message),
        }
    }

    pub fn cancel(&self, request: u64) {
        // Over HTTP, the newer era cancels by hanging up.
        if !matches!(self, Self::Http(remote) if !remote.is_older()) {
            self.tell(mcp::cancellation(request));
        }
    }
}

impl Peer {
    /// `closing` ends the link, and fires when the server has gone.
    pub fn new(link: Link, relay: &Arc<Relay>, closing: CancellationToken) -> Self {
        Self {
            link,
            relay: relay.clone(),
            _close_on_drop: closing.clone().drop_guard(),
            closing,
            is_modern: true,
            introduction: Value::Null,
        }
    }

    /// Finds out the server's era. Without `probes`, it must be the older.
    pub async fn greet(mut self, probes: bool) -> Result<Self, Failure> {
        let discover = Request::new("server/discover", Value::Null, Purpose::Greeting);
        let mut probe = probes.then(|| self.send(discover, FOREVER)).transpose()?;
        if let Some(flight) = &mut probe
            && let Ok(answer) = tokio::time::timeout(PROBE_WAIT, flight.answered()).await
        {
            match modern_introduction(answer) {
                Some(introduction) => return Ok(Self { introduction, ..self }),
                None => probe = None,
            }
        }
        self.is_modern = false;
        let failure = match self.initialize().await {
            Ok(introduction) => return Ok(Self { introduction, ..self }),
            Err(failure) => failure,
        };
        // A newer server that was slow to start has answered the probe by now.
        let Some(mut flight) = probe else { return Err(failure) };
        let late = tokio::time::timeout(PROBE_WAIT, flight.answered()).await;
        let introduction = late.ok().and_then(modern_introduction).ok_or(failure)?;
        Ok(Self { introduction, is_modern: true, ..self })
    }

    async fn initialize(&self) -> Result<Value, Failure> {
        let params = json!({
            "protocolVersion": mcp::LAST_OLDER_VERSION,
            "capabilities": self.relay.capabilities,
            "clientInfo": mcp::identity(),
        });
        let request = Request::new("initialize", params, Purpose::Greeting);
        let introduction = self.send(request, FOREVER)?.answered().await?.raw().value();
        let introduction = introduction.unwrap_or_default();
        let version = introduction.get("protocolVersion").and_then(Value::as_str);
        match &self.link {
            Link::Pipe(_) => self.link.tell(initialized()),
            Link::Http(remote) => remote.begin(version.unwrap_or(mcp::LAST_OLDER_VERSION)).await?,
        }
        Ok(introduction)
    }

    /// It is sent again only if the server has said that it didn't act on it.
    pub fn send(&self, request: Request, timeout: Duration) -> Result<Flight, Refusal> {
        let mut flight = Flight::new(&self.relay, &self.link, request.purpose, timeout);
        let offered = self.is_modern.then_some(&self.relay.capabilities);
        let size = request.arguments.as_ref().map_or(0, |it| bulk::size_of(it.checked));
        let text = bulk::on_bytes(size, || request.text(flight.id, offered));
        match &self.link {
            Link::Pipe(pipe) => pipe.write(text).map_err(|_| self.relay.gone())?,
            Link::Http(remote) => {
                let headers = if self.is_modern { request.headers() } else { Vec::new() };
                let outgoing =
                    Outgoing { text, headers, opens_session: request.method == "initialize" };
                flight.carrier = Some(remote.carry(flight.id, outgoing));
            }
        }
        Ok(flight)
    }
}

pub fn initialized() -> String {
    mcp::message(0, |out| out.add("method", Value::from("notifications/initialized")))
}

fn modern_introduction(answer: Result<Json, Failure>) -> Option<Value> {
    let introduction = answer.ok()?.raw().value()?;
    let versions = introduction.get("supportedVersions")?.as_array()?;
    versions.iter().any(|version| version == mcp::MODERN_VERSION).then_some(introduction)
}
