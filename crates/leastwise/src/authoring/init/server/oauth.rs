//! What a client's entry says of the login to a server.

use leastwise_core::text::quote;
use serde_json::Value;

use super::super::client::strings;
use super::super::variables::Reference;
use super::super::{list, string, variables};
use super::Reader;

/// Cursor has the second.
pub const KEYS: [&str; 2] = ["oauth", "auth"];

#[derive(Default)]
pub struct OAuth {
    client_id: Option<String>,
    /// The gateway's variable that holds the client's secret.
    pub secret: Option<String>,
    scopes: Vec<String>,
    redirect_uri: Option<String>,
}

impl OAuth {
    pub fn lines(&self, secret: impl Fn(&str) -> String) -> impl Iterator<Item = String> {
        [
            ("client_id", self.client_id.as_deref().map(string)),
            ("client_secret", self.secret.as_deref().map(secret)),
            ("scopes", self.scopes.first().map(|_| list(&self.scopes))),
            ("redirect_uri", self.redirect_uri.as_deref().map(string)),
        ]
        .into_iter()
        .filter_map(|(key, value)| Some(format!("oauth.{key} = {}", value?)))
    }
}

impl Reader<'_> {
    pub(super) fn oauth(&mut self, entry: &Value) -> Result<OAuth, String> {
        let mut oauth = OAuth::default();
        for (table, given) in KEYS.into_iter().filter_map(|key| Some((key, entry.get(key)?))) {
            let members = match given {
                Value::Object(members) => members,
                // It only says whether the client may offer a login.
                Value::Null | Value::Bool(_) => continue,
                _ => return Err(format!("its `{table}` is not an object")),
            };
            for (key, value) in members.iter().filter(|(_, value)| !value.is_null()) {
                let (text, shown) = (self.text(value), quote(&format!("{table}.{key}")));
                if Reference::all(&text).any(|it| self.restrictions.withholds(it.name())) {
                    return Err(format!(
                        "{shown} uses a variable that the client may withhold from remote servers"
                    ));
                }
                let written_out = || match variables::needs_input(&text) {
                    true => Err(format!("the client asks for {shown}; add the server by hand")),
                    false => variables::expand(&text),
                };
                match key.to_ascii_lowercase().replace('_', "").as_str() {
                    "enabled" => {}
                    "clientid" => oauth.client_id = Some(written_out()?),
                    "clientsecret" => {
                        oauth.secret = Some(self.variable(&self.named("client_secret"), &text));
                    }
                    "scope" | "scopes" if value.is_array() => oauth.scopes = strings(Some(value)),
                    "scope" | "scopes" => {
                        oauth.scopes =
                            written_out()?.split_whitespace().map(String::from).collect();
                    }
                    "redirecturi" => oauth.redirect_uri = Some(written_out()?),
                    "callbackport" => {
                        oauth.redirect_uri = Some(format!("http://localhost:{text}/callback"));
                    }
                    _ => {
                        return Err(format!(
                            "{shown} has no counterpart in a policy; add the server by hand"
                        ));
                    }
                }
            }
        }
        Ok(oauth)
    }
}
