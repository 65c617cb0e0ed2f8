//! Reading a credential.

use serde_json::{Value, json};
use url::Url;

use super::binder::Binder;
use super::node::Node;
use super::sandbox::{outward_rule, variable};
use super::server::{command, secret};
use super::tool::trust;
use crate::constraint::web;
use crate::policy::sandbox::CREDENTIAL;
use crate::policy::{Credential, Problem};

const KEYS: &[&str] =
    &["url", "secret", "revoke", "header", "allow", "ca", "returns", "url_env", "key_env"];
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

impl Credential {
    pub(super) fn parse(name: &str, node: &Node, binder: Binder) -> Result<Self, Problem> {
        node.table(KEYS)?;
        let written = node.require("url", "\"https://api.example.com/v1\"")?;
        let url = prefix(written.str()?).ok_or_else(|| {
            written.expected("an HTTP URL with no query", "\"https://api.example.com/v1\"")
        })?;
        let url = url.as_str().trim_end_matches('/').to_owned();
        let env = |key: &str, ending: &str| {
            let usual = || format!("{}_{ending}", name.to_ascii_uppercase().replace('-', "_"));
            Ok(node.read(key, |item| variable(item, item.str()?))?.unwrap_or_else(usual))
        };
        let allow = node.require("allow", "[\"POST /chat/completions\"]")?;
        let secret = secret(&node.require("secret", "{ env = \"API_KEY\" }")?, binder)?;
        if let Some(revoke) = node.get("revoke").filter(|_| secret.of_run().is_some()) {
            return Err(revoke.problem(
                "`revoke` can't be used with a `run` secret: the app that opens the run revokes it",
                "remove `revoke`",
            ));
        }
        Ok(Self {
            location: node.location(),
            secret,
            revoke: node.read("revoke", |item| command(item, binder))?,
            header: node.read("header", header)?,
            ca: node.read("ca", |item| binder.folder(item))?,
            trusted: node.read("returns", trust)?.unwrap_or(false),
            url_env: env("url_env", "BASE_URL")?,
            key_env: env("key_env", "API_KEY")?,
            allow: allow.list()?.iter().map(|item| route(item, &url)).collect::<Result<_, _>>()?,
            url,
        })
    }

    pub(super) fn rules(&self, name: &str) -> impl Iterator<Item = Value> {
        self.allow.iter().map(move |(method, url)| {
            let args = json!({ "name": name, "method": method, "url": { "url": url } });
            outward_rule(CREDENTIAL, args, self.trusted)
        })
    }
}

fn prefix(text: &str) -> Option<Url> {
    let plain = !text.contains(['?', '#', '*', '$']) && !web::has_dot_segment(text);
    web::parse_url(text).ok().filter(|url| plain && matches!(url.scheme(), "http" | "https"))
}

fn route(item: &Node, base: &str) -> Result<(&'static str, Url), Problem> {
    let route = match item.str()?.split_whitespace().collect::<Vec<_>>()[..] {
        [method, path] if path.starts_with('/') => {
            let method = METHODS.into_iter().find(|known| known.eq_ignore_ascii_case(method));
            method.zip(prefix(&format!("{base}{path}")))
        }
        _ => None,
    };
    route.ok_or_else(|| {
        item.expected("a method and a path prefix, with no `*`", "\"POST /chat/completions\"")
    })
}

fn header(node: &Node) -> Result<String, Problem> {
    let name = Some(node.string()?).filter(|name| crate::text::is_name(name));
    name.ok_or_else(|| node.expected("the name of a header", "\"x-api-key\""))
}
