//! A server that is reached over Streamable HTTP, and what each of its statuses means for a request.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use leastwise_core::raw::Json;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::{printable, shorten};
use parking_lot::Mutex;
use reqwest::header::{
    ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, LOCATION, RETRY_AFTER,
    WWW_AUTHENTICATE,
};
use reqwest::{Client, Method, Response, StatusCode};
use serde_json::Value;
use tokio::sync::{Notify, Semaphore};
use tokio::task::AbortHandle;
use tokio_util::bytes::Bytes;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use url::Url;

use super::access::Access;
use super::cookies::Cookies;
use super::events::{self, Events};
use super::peer::{self, Link, Outgoing};
use super::relay::{self, Changed, Relay};
use super::{Failure, MAX_MESSAGE_BYTES};
use crate::base::lines::Line;
use crate::base::{mcp, mcp_headers};

const MAX_OPEN: usize = 1024;
/// Bounds the notifications and responses that a server has yet to take. Each also costs a task.
const MAX_UNTOLD_BYTES: usize = 64 << 20;
const TASK_BYTES: usize = 8 << 10;
const MAX_REDIRECTS: usize = 5;
const MAX_ERROR_BYTES: usize = 64 << 10;
/// For what no caller waits for, and for the rest of a body whose message has come.
const SHORT_WAIT: Duration = Duration::from_secs(2);
/// The least, the usual and the most between the end of a stream and asking for it again.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_secs(1), Duration::from_secs(60)];

pub struct Remote {
    client: Client,
    pub(super) url: Mutex<Url>,
    access: Access,
    cookies: Cookies,
    relay: Arc<Relay>,
    closing: CancellationToken,
    open: Semaphore,
    untold: Arc<Semaphore>,
    /// These are set only for a server of the older era. `greeting` opens a session.
    version: OnceLock<HeaderValue>,
    greeting: OnceLock<Bytes>,
    session: Mutex<Option<HeaderValue>>,
    renewing: tokio::sync::Mutex<()>,
    renewed: Notify,
}

impl Remote {
    pub fn open(
        client: Client,
        (url, access): (Url, Access),
        relay: &Arc<Relay>,
        closing: &CancellationToken,
        tasks: &TaskTracker,
    ) -> Link {
        let remote = Arc::new(Self {
            client,
            url: url.into(),
            access,
            cookies: Cookies::default(),
            relay: relay.clone(),
            closing: closing.clone(),
            open: Semaphore::new(MAX_OPEN),
            untold: Semaphore::new(MAX_UNTOLD_BYTES).into(),
            version: OnceLock::new(),
            greeting: OnceLock::new(),
            session: Mutex::default(),
            renewing: Default::default(),
            renewed: Notify::new(),
        });
        tasks.spawn(remote.clone().close_when_done());
        Link::Http(remote)
    }

    pub fn is_older(&self) -> bool {
        self.version.get().is_some()
    }

    /// Ends an older server's handshake, and starts to listen for what it says unasked.
    pub async fn begin(self: &Arc<Self>, version: &str) -> Result<(), Refusal> {
        let usual = || HeaderValue::from_static(mcp::LAST_OLDER_VERSION);
        self.version.get_or_init(|| HeaderValue::from_str(version).unwrap_or_else(|_| usual()));
        self.post(self.session_headers(), peer::initialized().into()).await?;
        self.spawn(self.clone().listen());
        Ok(())
    }

    pub fn tell_soon(self: &Arc<Self>, message: String) {
        let (remote, size) = (self.clone(), message.len() + TASK_BYTES);
        if tokio::runtime::Handle::try_current().is_ok()
            && let Ok(size) = u32::try_from(size)
            && let Ok(queued) = self.untold.clone().try_acquire_many_owned(size)
        {
            self.spawn(async move {
                let _room = (queued, remote.open.acquire().await);
                let [.., longest] = PAUSES;
                let told = remote.post(remote.session_headers(), message.into());
                drop(tokio::time::timeout(longest, told).await);
            });
        }
    }

    /// Sends a request, and gives the relay all that comes back on it.
    pub fn carry(self: &Arc<Self>, id: u64, outgoing: Outgoing) -> AbortHandle {
        let remote = self.clone();
        self.spawn(async move {
            let _room = remote.open.acquire().await;
            let flights = &remote.relay.flights;
            match remote.exchange(id, outgoing).await {
                Ok(()) => {}
                Err(Failure::Refused(refusal)) => flights.fail(id, refusal),
                Err(answered) => flights.answer(id, Err(answered)),
            }
        })
    }

    async fn exchange(self: &Arc<Self>, id: u64, outgoing: Outgoing) -> Result<(), Failure> {
        let Outgoing { text, headers, opens_session } = outgoing;
        let header = |(name, value): (String, String)| {
            HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok())
        };
        let (body, mut headers) =
            (Bytes::from(text), HeaderMap::from_iter(headers.into_iter().filter_map(header)));
        headers.extend(self.session_headers());
        let mut response = self.post(headers.clone(), body.clone()).await?;
        if opens_session {
            self.greeting.get_or_init(|| body);
            *self.session.lock() = response.headers().get(mcp_headers::SESSION).cloned();
        } else if let Some(lost) = self.lost_session(&headers, response.status()).await {
            self.renew_session(lost).await?;
            response = self.post(self.session_headers(), body).await?;
        }
        if !response.status().is_success() {
            return Err(self.rejection(response, id).await);
        }
        self.read_answer(response, id).await.map_err(Failure::from)
    }

    async fn read_answer(self: &Arc<Self>, response: Response, id: u64) -> Result<(), Refusal> {
        let link = Link::Http(self.clone());
        let cut = || self.relay.failed("closed the connection before it answered");
        // An older server may then answer on the stream that it keeps open.
        if response.status() == StatusCode::ACCEPTED && self.is_older() {
            return Ok(());
        }
        if !events::is_stream(&response) {
            let body = events::whole(response, MAX_MESSAGE_BYTES).await.map_err(|_| cut())?;
            self.relay.hear(&link, body, Some(id));
            return Err(self.relay.failed("answered with something that isn't MCP"));
        }
        let (mut events, mut last_id, mut retry) = (Events::new(response), None, None);
        loop {
            while let Some(message) = events.next().await {
                self.relay.hear(&link, message, Some(id));
                if !self.relay.flights.is_awaited(id) {
                    // A connection is used again only if its body was read to the end.
                    drop(tokio::time::timeout(SHORT_WAIT, events.next()).await);
                    return Ok(());
                }
            }
            (last_id, retry) = (events.last_id.or(last_id), events.retry.or(retry));
            last_id.as_ref().filter(|_| self.is_older()).ok_or_else(cut)?;
            tokio::time::sleep(pause(retry)).await;
            events = self.open_stream(last_id.clone()).await.map_err(|_| cut())?;
        }
    }

    /// An older server tells of changes on a stream of their own, if it offers one.
    async fn listen(self: Arc<Self>) {
        let (link, [_, usual, longest]) = (Link::Http(self.clone()), PAUSES);
        let (mut last_id, mut backoff) = (None, usual);
        loop {
            let hear = async {
                match self.open_stream(last_id.take()).await {
                    Ok(mut events) => {
                        while let Some(message) = events.next().await {
                            self.relay.hear(&link, message, None);
                        }
                        (last_id, backoff) = (events.last_id, pause(events.retry));
                    }
                    Err(Some(status)) if !is_passing(status) => std::future::pending().await,
                    Err(_) => backoff = longest.min(backoff * 2),
                }
                tokio::time::sleep(backoff).await;
            };
            tokio::select! {
                () = hear => {}
                () = self.renewed.notified() => last_id = None,
            }
        }
    }

    pub(super) async fn open_stream(
        &self,
        after: Option<HeaderValue>,
    ) -> Result<Events, Option<StatusCode>> {
        let mut headers = self.session_headers();
        headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        headers.extend(after.map(|id| (HeaderName::from_static(mcp_headers::LAST_EVENT), id)));
        let response = self.send(Method::GET, headers, None).await.map_err(|_| None)?;
        // On the old transport, only this request can show that a login is needed.
        if !self.is_older() {
            self.access.explain(response.status(), response.headers(), self.relay.gone());
        }
        match response.status().is_success() && events::is_stream(&response) {
            true => Ok(Events::new(response)),
            false => Err(Some(response.status())),
        }
    }

    /// The session that a request named, if the server no longer has it. It then ran nothing. The
    /// protocol says 404 and many servers say 400, but either may also be the request's own error,
    /// which only a second request can tell apart.
    async fn lost_session(&self, sent: &HeaderMap, status: StatusCode) -> Option<HeaderValue> {
        let is_unknown = |status| matches!(status, StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST);
        let session = sent.get(mcp_headers::SESSION).filter(|_| is_unknown(status))?;
        let ping = mcp::message(0, |out| {
            out.add("id", Value::from(leastwise_store::ids::fresh("ping")));
            out.add("method", Value::from("ping"));
        });
        self.post(sent.clone(), ping.into()).await.ok().filter(|it| is_unknown(it.status()))?;
        Some(session.clone())
    }

    async fn renew_session(&self, lost: HeaderValue) -> Result<(), Refusal> {
        let _turn = self.renewing.lock().await;
        if self.session.lock().as_ref() != Some(&lost) {
            return Ok(());
        }
        let greeting = self.greeting.get().cloned().unwrap_or_default();
        let response =
            self.post(HeaderMap::new(), greeting).await.map_err(|_| self.relay.gone())?;
        if !response.status().is_success() {
            // Another kind of server may be there now, so the next call starts afresh.
            self.relay.flights.retire();
            return Err(self.not_run("has ended its session, and refuses a new one"));
        }
        let mut headers = self.session_headers();
        headers.remove(mcp_headers::SESSION);
        let session = response.headers().get(mcp_headers::SESSION).cloned();
        headers
            .extend(session.clone().map(|it| (HeaderName::from_static(mcp_headers::SESSION), it)));
        if events::is_stream(&response) {
            Events::new(response).next().await;
        }
        self.post(headers, peer::initialized().into()).await.map_err(|_| self.relay.gone())?;
        *self.session.lock() = session;
        self.renewed.notify_one();
        self.relay.tools_changed.store(true, Ordering::SeqCst);
        self.relay.announce(Changed::Restarted);
        Ok(())
    }

    /// A status below 500 says that the request wasn't acted on.
    pub(super) async fn rejection(&self, response: Response, id: u64) -> Failure {
        let (status, headers) = (response.status(), response.headers().clone());
        let body = tokio::time::timeout(SHORT_WAIT, events::whole(response, MAX_ERROR_BYTES)).await;
        let body = match body {
            Ok(Ok(Line::Whole(bytes))) => Json::read(bytes).ok(),
            _ => None,
        };
        let member = |key| body.as_ref()?.raw().get(key);
        let error = member("error").map(relay::read_error);
        let is_ours = member("id").and_then(|it| mcp::own_id(it.as_str())) == Some(id);
        let hint = match status {
            StatusCode::UNAUTHORIZED => "it refused its credential".into(),
            StatusCode::TOO_MANY_REQUESTS => match seconds(&headers) {
                Some(seconds) => format!("it has a rate limit: try again in {seconds} s"),
                None => "it has a rate limit: try again later".into(),
            },
            _ => match error {
                Some(error) if is_ours && !headers.contains_key(WWW_AUTHENTICATE) => {
                    return Failure::Answered(error);
                }
                _ => format!("it answered HTTP {status}"),
            },
        };
        let said = error.map(|it| self.relay.redactor.text(&it.message).into_owned());
        let said = said.map(|text| format!(": {}", printable(&shorten(&text, 300))));
        let what = format!("answered HTTP {status}{}", said.unwrap_or_default());
        let refusal = match status.is_server_error() || status == StatusCode::SEE_OTHER {
            true => self.relay.failed(&what),
            false => self.not_run(&what),
        };
        let refusal = match headers.contains_key(LOCATION) && status.is_redirection() {
            true => refusal.with_fix("if you trust where it redirects to, make that its `url`"),
            false => refusal,
        };
        self.access.explain(status, &headers, refusal.with_hint(hint)).into()
    }

    pub(super) async fn post(
        &self,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response, Refusal> {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        let response = self.send(Method::POST, headers, Some(body)).await?;
        if response.status().is_success() {
            self.access.was_accepted();
        }
        Ok(response)
    }

    /// Sends it again only after a redirect on the same origin, or with a renewed credential.
    async fn send(
        &self,
        method: Method,
        headers: HeaderMap,
        body: Option<Bytes>,
    ) -> Result<Response, Refusal> {
        let (mut url, mut redirects, mut may_renew) = (self.url.lock().clone(), 0, true);
        loop {
            let access = self.access.headers().await;
            let mut request = self.client.request(method.clone(), url.clone());
            request =
                request.headers(self.cookies.added_to(access.clone())).headers(headers.clone());
            if let Some(body) = &body {
                request = request.body(body.clone());
            }
            let response = request.send().await.map_err(|error| self.unreachable(error))?;
            self.cookies.take_from(response.headers());
            if let Some(next) = redirect(&url, &response).filter(|_| redirects < MAX_REDIRECTS) {
                // Only a final slash is sure to mean the same for every later request.
                if next.as_str().trim_end_matches('/') == url.as_str().trim_end_matches('/') {
                    self.url.lock().clone_from(&next);
                }
                (url, redirects) = (next, redirects + 1);
            } else if response.status() != StatusCode::UNAUTHORIZED
                || !std::mem::take(&mut may_renew)
                || !self.access.renew(&access).await
            {
                return Ok(response);
            }
        }
    }

    fn session_headers(&self) -> HeaderMap {
        let known = [
            (mcp_headers::VERSION, self.version.get().cloned()),
            (mcp_headers::SESSION, self.session.lock().clone()),
        ];
        known
            .into_iter()
            .filter_map(|(name, it)| Some((HeaderName::from_static(name), it?)))
            .collect()
    }

    fn unreachable(&self, error: reqwest::Error) -> Refusal {
        let first: &dyn std::error::Error = &error;
        let cause = std::iter::successors(Some(first), |it| it.source()).skip(1).last();
        let cause = cause.map(ToString::to_string).unwrap_or_default();
        match error.is_connect() {
            true => self.not_run(&format!("can't be reached: {cause}")),
            false => self.relay.failed(&format!("gave no answer: {cause}")),
        }
    }

    fn not_run(&self, what: &str) -> Refusal {
        Refusal { code: Code::UpstreamUnavailable, ..self.relay.failed(what) }
    }

    pub(super) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        tokio::spawn(self.closing.clone().run_until_cancelled_owned(work)).abort_handle()
    }

    async fn close_when_done(self: Arc<Self>) {
        self.closing.cancelled().await;
        self.relay.flights.close();
        let headers = self.session_headers();
        if headers.contains_key(mcp_headers::SESSION) {
            drop(tokio::time::timeout(SHORT_WAIT, self.send(Method::DELETE, headers, None)).await);
        }
    }
}

/// Another origin would get the secret headers, and the call, though the policy never named it.
fn redirect(from: &Url, response: &Response) -> Option<Url> {
    let location = response.headers().get(LOCATION)?.to_str().ok()?;
    let to = from.join(location).ok().filter(|to| to.origin() == from.origin())?;
    let adds_slash = to.path() != from.path()
        && to.path().trim_end_matches('/') == from.path().trim_end_matches('/')
        && to.query().is_none_or(|query| Some(query) == from.query());
    // A 302 may also mean that the request was acted on, and that its outcome is elsewhere.
    match response.status().as_u16() {
        301 | 307 | 308 => Some(to),
        302 if adds_slash => Some(to),
        _ => None,
    }
}

fn is_passing(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status.as_u16(), 401 | 408 | 409 | 429)
}

fn seconds(headers: &HeaderMap) -> Option<u32> {
    headers.get(RETRY_AFTER)?.to_str().ok()?.trim().parse().ok()
}

fn pause(asked: Option<Duration>) -> Duration {
    let [least, usual, most] = PAUSES;
    asked.unwrap_or(usual).clamp(least, most)
}
