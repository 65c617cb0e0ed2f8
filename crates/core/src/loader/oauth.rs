//! Reading how a person logs in to a server.

use url::Url;

use super::binder::Binder;
use super::node::Node;
use super::server::operators_secret;
use crate::constraint::address::is_loopback;
use crate::policy::{OAuth, Problem, Setting};

/// A login is the operator's, so it never stands in for the credential of a run's user.
pub(super) fn of_server(
    server: &Node,
    binder: Binder,
    headers: &[(String, Setting)],
) -> Result<Option<OAuth>, Problem> {
    let is_credential = |(name, setting): &(String, Setting)| {
        name.eq_ignore_ascii_case("authorization") || setting.of_run().is_some()
    };
    let has_credential = server.get("bearer").is_some() || headers.iter().any(is_credential);
    match server.get("oauth") {
        Some(node) if has_credential => Err(node.problem(
            "a server with a `bearer`, an `Authorization` header or a run's secret takes no login",
            "remove `oauth`, or the other credential",
        )),
        Some(node) => parse(&node, binder).map(Some),
        None => Ok((!has_credential).then(OAuth::default)),
    }
}

fn parse(node: &Node, binder: Binder) -> Result<OAuth, Problem> {
    node.table(&["client_id", "client_secret", "scopes", "redirect_uri"])?;
    if node.get("client_secret").is_some() {
        node.require("client_id", "\"my-client\"")?;
    }
    Ok(OAuth {
        client_id: node.read("client_id", Node::string)?,
        client_secret: node.read("client_secret", |item| operators_secret(item, binder))?,
        scopes: node.read("scopes", |list| list.one_or_more(scope))?,
        redirect_uri: node.read("redirect_uri", redirect_uri)?,
    })
}

fn scope(node: &Node) -> Result<String, Problem> {
    let is_one = |name: &String| !name.is_empty() && name.bytes().all(|it| it.is_ascii_graphic());
    Some(node.string()?).filter(is_one).ok_or_else(|| node.expected("one scope", "\"files:read\""))
}

fn redirect_uri(node: &Node) -> Result<Url, Problem> {
    let is_local = |url: &Url| url.scheme() == "http" && url.host_str().is_some_and(is_loopback);
    Url::parse(node.str()?).ok().filter(is_local).ok_or_else(|| {
        node.expected("an http URL on loopback", "\"http://localhost:8080/callback\"")
    })
}
