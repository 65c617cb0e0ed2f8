//! `serve`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use leastwise_engine::Engine;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::net::{TcpListener, lookup_host};

use super::signals::{listen, stop_signal};
use super::{Locations, Outcome, say};
use crate::doors::http;
use crate::doors::http::{Exposure, tls};
use crate::{Error, Runtime};

#[derive(Args)]
pub struct Serve {
    /// The address to listen on. Port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7340")]
    listen: String,
    /// Stop when standard input closes, such as when the parent process exits
    #[arg(long)]
    until_stdin_closes: bool,
    /// Serve HTTPS, with this chain of PEM certificates
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Allow plain HTTP on an address other than loopback, because a proxy in front handles TLS
    #[arg(long)]
    behind_proxy: bool,
    /// How long calls under way get to finish after SIGTERM
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = super::duration)]
    drain: Duration,
    /// How long a connection may wait for its next request
    #[arg(long, value_name = "DURATION", default_value = "75s", value_parser = idle)]
    idle: Duration,
    /// Don't enforce the policy on your app's tools or MCP servers: let their calls through, and
    /// record what it would have decided
    #[arg(long)]
    observe: bool,
}

impl Serve {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let (signalled, watching) = (stop_signal()?, self.until_stdin_closes);
        let stop = async move {
            let (mut input, mut nowhere) = (tokio::io::stdin(), tokio::io::sink());
            tokio::select! {
                () = signalled => {}
                _ = tokio::io::copy(&mut input, &mut nowhere), if watching => {}
            }
        };
        let mut hangup = listen(Signal::HUP)?;
        let engine = locations.engine_as(self.observe).await?;
        engine.state.keys.guard(self.tls_key.as_deref())?;
        let runtime = Runtime::of(engine.clone()).await?;
        let reloads = async {
            while hangup.recv().await.is_some() {
                match runtime.reload().await {
                    Ok(()) => tracing::info!("reloaded {}", locations.policy.display()),
                    Err(error) => tracing::error!("the old policy stays in force: {error}"),
                }
            }
            std::future::pending().await
        };
        let served = tokio::select! {
            served = self.serve(locations, &engine, stop) => served,
            never = reloads => never,
        };
        runtime.stop().await;
        served.map(|()| Outcome::Fine)
    }

    async fn serve(
        &self,
        locations: &Locations,
        engine: &Arc<Engine>,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let unusable = |error| {
            Error::setup(format!(
                "can't listen on {}: {error}; choose another with --listen",
                self.listen
            ))
        };
        let files = self.tls_cert.as_deref().zip(self.tls_key.as_deref());
        let tls =
            files.map(|(chain, key)| tls::server(chain, key)).transpose().map_err(Error::setup)?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let exposure =
            Exposure { tls, behind_proxy: self.behind_proxy, drain: self.drain, idle: self.idle };
        let wanted = Vec::from_iter(lookup_host(&self.listen).await.map_err(unusable)?);
        // Before the bind, so that a refused address is never open, even for a moment.
        wanted.iter().try_for_each(|address| exposure.check(*address))?;
        let listener = TcpListener::bind(wanted.as_slice()).await.map_err(unusable)?;
        let address = listener.local_addr().map_err(unusable)?;
        let serving = http::serve(engine, listener, exposure, stop)?;
        super::console::note_address(&locations.folder()?, scheme, address);
        // A parent needs the folder, to read the credentials there.
        let state = self.until_stdin_closes.then(|| locations.folder()).transpose()?;
        let url = format!("{scheme}://{address}");
        let line = [
            ("url", Some(json!(url))),
            ("state", state.map(|it| json!(it))),
            ("observing", self.observe.then_some(json!(true))),
        ];
        say(Value::from_iter(line.into_iter().filter_map(|(key, it)| Some((key, it?)))))?;
        serving.await;
        Ok(())
    }
}

fn idle(text: &str) -> Result<Duration, &'static str> {
    let given = super::duration(text).ok().filter(|idle| !idle.is_zero());
    given.ok_or("give a duration such as 75s")
}
