//! Sending a person's browser to log in, and hearing back from it.

use std::net::{IpAddr, Ipv4Addr};
use std::process::{Command, Stdio};
use std::time::Duration;

use axum::Router;
use axum::extract::RawQuery;
use axum::http::{StatusCode, header};
use axum::routing::get;
use leastwise_core::constraint::address::address;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::doors::cli::say;

const OPENER: &str = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
/// For the browser to be sent its last page.
const LAST_WAIT: Duration = Duration::from_secs(1);

/// Where the response comes: a port on loopback, or standard input.
pub struct Callback {
    pub uri: Url,
    responses: mpsc::Receiver<Response>,
    closing: CancellationToken,
    server: JoinHandle<()>,
}

pub struct Response {
    pub query: String,
    /// Tells a browser whether the login worked. None if the address was pasted.
    browser: Option<oneshot::Sender<bool>>,
}

impl Callback {
    /// On any free port, unless the policy fixes the address.
    pub async fn listen(fixed: Option<&Url>) -> Result<Self, String> {
        let host = fixed.and_then(Url::host_str).and_then(address);
        let port = fixed.and_then(Url::port_or_known_default).unwrap_or(0);
        let failed = |error| format!("can't listen on port {port} for the browser: {error}");
        let listener = TcpListener::bind((host.unwrap_or(IpAddr::from(Ipv4Addr::LOCALHOST)), port));
        let listener = listener.await.map_err(failed)?;
        let own = format!("http://{}/callback", listener.local_addr().map_err(failed)?);
        let uri =
            fixed.cloned().map_or_else(|| Url::parse(&own), Ok).map_err(|it| it.to_string())?;

        let (sender, responses) = mpsc::channel(16);
        read_pasted(sender.clone());
        let page = move |RawQuery(query): RawQuery| page(sender.clone(), query);
        let closing = CancellationToken::new();
        let server = axum::serve(listener, Router::new().fallback(get(page)))
            .with_graceful_shutdown(closing.clone().cancelled_owned());
        let server = tokio::spawn(async move { drop(server.await) });
        Ok(Self { uri, responses, closing, server })
    }

    /// Any other is turned away, so that no page or program can end the login.
    pub async fn response(&mut self, is_ours: impl Fn(&str) -> bool) -> Option<Response> {
        loop {
            match self.responses.recv().await? {
                response if is_ours(&response.query) => return Some(response),
                Response { browser: None, .. } => {
                    say("That is not where this login ended. Paste the whole address.").ok()?;
                }
                Response { .. } => {}
            }
        }
    }

    pub async fn close(self, response: Response, worked: bool) {
        response.browser.map(|browser| browser.send(worked));
        drop(self.responses);
        self.closing.cancel();
        drop(tokio::time::timeout(LAST_WAIT, self.server).await);
    }
}

async fn page(
    responses: mpsc::Sender<Response>,
    query: Option<String>,
) -> (StatusCode, [(header::HeaderName, &'static str); 1], &'static str) {
    let (browser, outcome) = oneshot::channel();
    let response = Response { query: query.unwrap_or_default(), browser: Some(browser) };
    drop(responses.send(response).await);
    let (status, text) = match outcome.await {
        Ok(true) => (StatusCode::OK, "Leastwise is logged in. You can close this page."),
        Ok(false) => (StatusCode::BAD_REQUEST, "The login failed. Your terminal says why."),
        Err(_) => (StatusCode::BAD_REQUEST, "This is not the login that Leastwise waits for."),
    };
    (status, [(header::CACHE_CONTROL, "no-store")], text)
}

fn read_pasted(responses: mpsc::Sender<Response>) {
    drop(std::thread::Builder::new().spawn(move || {
        let lines = std::io::stdin().lines().map_while(Result::ok);
        lines.filter(|line| !line.trim().is_empty()).try_for_each(|line| {
            let query = line.trim().split(['?', '#']).nth(1).unwrap_or_default().into();
            responses.blocking_send(Response { query, browser: None }).ok()
        })
    }));
}

/// Tries each command in `$BROWSER`, or else the system's opener. The address is one argument, and
/// no shell reads it.
pub fn open(address: &Url) {
    let chosen = std::env::var("BROWSER").ok().filter(|it| !it.is_empty());
    let start = |command: &str| {
        let mut words = shlex::split(command)?;
        if !words.iter().any(|word| word == "%s") {
            words.push("%s".into());
        }
        let (program, arguments) = words.split_first()?;
        let arguments = arguments.iter().map(|it| if it == "%s" { address.as_str() } else { it });
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().ok()
    };
    chosen.as_deref().unwrap_or(OPENER).split(':').find_map(start);
}
