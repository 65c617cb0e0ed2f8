//! `login` and `logout`.

mod browser;

use std::time::Duration;

use clap::Args;
use leastwise_core::policy::Policy;
use leastwise_core::text::{is_name, quote, suggest};
use leastwise_engine::base::policies;
use leastwise_engine::oauth::{self, Attempt, Logins, Summary, Target};

use super::{Locations, Outcome, say};
use crate::Error;
use browser::Callback;

const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Args)]
pub struct Login {
    /// The policy's name for an MCP server that has a `url` [default: list the logins]
    server: Option<String>,
    /// Print the login URL, and don't open a browser
    #[arg(long, requires = "server")]
    no_browser: bool,
}

#[derive(Args)]
pub struct Logout {
    /// The policy's name for the MCP server
    server: String,
}

impl Login {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let folder = locations.folder()?;
        let (policy, logins) =
            (policies::load(&locations.policy, &folder)?, Logins::alone(&folder));
        let Some(name) = &self.server else { return list(&policy, &logins) };
        let target = target(&policy, name)?;
        let failed = |cause: String| Error::setup(format!("can't log in to {name}: {cause}"));
        let mut callback = Callback::listen(target.redirect_uri()).await.map_err(failed)?;
        let attempt = Attempt::begin(logins.of(name), target, callback.uri.clone()).await;
        let attempt = attempt.map_err(failed)?;

        let (issuer, scopes) = (attempt.issuer(), scopes(attempt.scopes()));
        say(format!("To log in to {name} at {issuer}, with {scopes}, open:"))?;
        ["", attempt.address.as_str(), ""].into_iter().try_for_each(say)?;
        say("If your browser is on another machine, the login ends on a page that doesn't load.")?;
        say("In that case, paste that page's address here.")?;
        if !self.no_browser {
            browser::open(&attempt.address);
        }
        let response = callback.response(|query| attempt.is_answered_by(query));
        let response = tokio::time::timeout(PATIENCE, response).await.ok().flatten();
        let response =
            response.ok_or_else(|| failed("the login wasn't finished within 10 minutes".into()))?;
        let outcome = attempt.finish(&response.query).await;
        callback.close(response, outcome.is_ok()).await;
        say(format!("{name}: {}", describe(&outcome.map_err(failed)?)))?;
        Ok(Outcome::Fine)
    }
}

impl Logout {
    /// It works also for a server that has left the policy, or a policy that no longer loads.
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let (name, folder) = (&self.server, locations.folder()?);
        if !is_name(name) {
            return Err(Error::setup(format!("{} is not a server's name", quote(name))));
        }
        let target = policies::load(&locations.policy, &folder).and_then(|it| target(&it, name));
        let login = Logins::alone(&folder).of(name);
        match login.log_out(target.as_ref().ok()).await.map_err(Error::setup)? {
            oauth::Logout::WasNotLoggedIn => target.and(say(format!("{name}: not logged in")))?,
            oauth::Logout::Revoked => say(format!("{name}: logged out, and the login is revoked"))?,
            oauth::Logout::Forgotten(why) => {
                say(format!("{name}: logged out, but its tokens were not revoked: {why}"))?;
                say("The tokens are deleted from this machine. Revoke them in your account at \
                    that service.")?;
                return Ok(Outcome::Findings);
            }
        }
        Ok(Outcome::Fine)
    }
}

/// It prints only why it failed.
pub(super) async fn refresh() -> Result<Outcome, Error> {
    match oauth::refresh::serve().await {
        Ok(()) => Ok(Outcome::Fine),
        Err(cause) => say(cause).map(|()| Outcome::Findings),
    }
}

fn target(policy: &Policy, name: &str) -> Result<Target, Error> {
    let Some(server) = policy.servers.get(name) else {
        let help = suggest(name, policy.servers.keys());
        return Err(Error::setup(format!("there is no server {}; {help}", quote(name))));
    };
    Target::of(server, &policy.base).ok_or_else(|| {
        Error::setup(format!(
            "{}: `{name}` takes no login; `login` is for a server that has a `url`, and no \
             `bearer`, `Authorization` header or per-run secret",
            server.location
        ))
    })
}

fn list(policy: &Policy, logins: &Logins) -> Result<Outcome, Error> {
    let line = |(name, server): (&String, _)| {
        let summary = logins.of(name).summary(&Target::of(server, &policy.base)?);
        Some(format!("{name}: {}", summary.as_ref().map_or("not logged in".into(), describe)))
    };
    let lines = Vec::from_iter(policy.servers.iter().filter_map(line));
    if lines.is_empty() {
        say("No server of this policy takes a login.")?;
    }
    lines.iter().try_for_each(say).map(|()| Outcome::Fine)
}

fn describe(login: &Summary) -> String {
    let until =
        if login.can_refresh { "" } else { ", until its token expires (it can't be refreshed)" };
    format!("logged in at {}, with {}{until}", login.issuer, scopes(&login.scopes))
}

fn scopes(scopes: &[String]) -> String {
    match scopes {
        [] => "its default scopes".into(),
        [one] => format!("the scope {one}"),
        many => format!("the scopes {}", many.join(" ")),
    }
}
