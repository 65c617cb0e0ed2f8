//! `token inspect` and `token verify`. Neither needs a runtime or the store.

use std::io::Read;
use std::path::{Path, PathBuf};

use clap::Subcommand;
use leastwise_core::authority::token::{self, Root};
use leastwise_core::json::as_text;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::signing::jws::Unverified;
use leastwise_engine::base::keys::Keys;
use leastwise_engine::ids;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Locations, Outcome, say};
use crate::Error;

const MAX_BYTES: u64 = 64 << 20;

#[derive(Subcommand)]
pub enum Token {
    /// Show what a token claims, without checking it
    Inspect {
        /// A file with the token as a JSON list, or one link a line [default: standard input]
        file: Option<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Check every signature in a token, up to a root key. This can't tell if the agent was revoked
    Verify {
        /// A file with the token as a JSON list, or one link a line [default: standard input]
        file: Option<PathBuf>,
        /// The root keys, as a JWKS [default: those of the state folder]
        #[arg(long, value_name = "FILE")]
        keys: Option<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl Token {
    pub(super) fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        match self {
            Self::Inspect { file, json } => {
                inspect(&read_chain(file.as_deref())?, json).map(|()| Outcome::Fine)
            }
            Self::Verify { file, keys, json } => {
                let roots = keys
                    .map_or_else(|| Keys::roots(&locations.folder()?), |file| read_roots(&file))?;
                verify(read_chain(file.as_deref())?, &roots, json)
            }
        }
    }
}

fn inspect(chain: &[String], json: bool) -> Result<(), Error> {
    let claims = |(index, jws): (usize, &String)| {
        let payload = Unverified::parse(jws, token::TYPE).and_then(|link| link.peek());
        let claims = payload.and_then(|payload| {
            serde_json::from_slice::<Value>(&payload).map_err(|_| "holds no JSON")
        });
        claims.map_err(|failure| Refusal::new(Code::BadToken, format!("link {index} {failure}")))
    };
    let links = chain.iter().enumerate().map(claims).collect::<Result<Vec<_>, _>>()?;
    if json {
        return say(json!({ "verified": false, "links": links }));
    }
    for (index, link) in links.iter().enumerate() {
        let at = |pointer: &str| as_text(link.pointer(pointer).unwrap_or(&Value::Null));
        let expires = ids::timestamp(
            link.get("exp").and_then(Value::as_i64).unwrap_or(0).saturating_mul(1000),
        );
        say(format!(
            "link {index}: {} ({}), {}, issued by {}, run {}, expires {expires}",
            at("/role"),
            at("/sub"),
            at("/level"),
            at("/iss"),
            at("/run")
        ))?;
        say(format!("  may use:   {}", tools(link.pointer("/layers/own"))))?;
        say(format!("  may cause: {}", tools(link.pointer("/layers/reach"))))?;
        for added in link.pointer("/layers/added").and_then(Value::as_array).into_iter().flatten() {
            say(format!("  within:    {}", tools(added.get("layer"))))?;
        }
    }
    say("not verified; for that, run `leastwise token verify`")
}

fn tools(layer: Option<&Value>) -> String {
    if let Some(Value::String(digest)) = layer {
        return format!("what the layer at /v1/layers/{digest} allows");
    }
    let rules = layer.and_then(|layer| layer.get("rules")?.as_array()).into_iter().flatten();
    let names = rules
        .filter_map(|rule| rule.pointer("/tools/names")?.as_array())
        .flatten()
        .filter_map(Value::as_str);
    let names = Vec::from_iter(names.collect::<std::collections::BTreeSet<_>>());
    if names.is_empty() { "nothing".into() } else { names.join(", ") }
}

fn verify(chain: Vec<String>, roots: &[Root], json: bool) -> Result<Outcome, Error> {
    let verified = token::verify(chain, roots)
        .and_then(|token| token.check_current(roots, ids::now()).map(|()| token));
    match verified.as_ref().map(token::Verified::holder) {
        Ok(holder) if json => say(json!({
            "valid": true,
            "agent": holder.sub,
            "role": holder.role,
            "run": holder.run,
            "exp": holder.exp,
        })),
        Ok(holder) => say(format!(
            "valid: {} ({}) in {}, until {}",
            holder.role,
            holder.sub,
            holder.run,
            ids::timestamp(holder.exp.saturating_mul(1000))
        )),
        Err(refusal) if json => {
            say(json!({ "valid": false, "code": refusal.code, "reason": refusal.reason }))
        }
        Err(refusal) => say(format!("not valid: {}", refusal.reason)),
    }?;
    Ok(if verified.is_ok() { Outcome::Fine } else { Outcome::Findings })
}

fn read_text(file: Option<&Path>) -> Result<String, Error> {
    let (file, mut text) = (file.filter(|file| *file != Path::new("-")), String::new());
    let read = match file {
        Some(file) => std::fs::File::open(file)
            .and_then(|file| file.take(MAX_BYTES).read_to_string(&mut text)),
        None => std::io::stdin().take(MAX_BYTES).read_to_string(&mut text),
    };
    read.map_err(|error| Error::file(file.unwrap_or(Path::new("standard input")), error))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// The whole answer of a spawn does as well as its `token`.
fn read_chain(file: Option<&Path>) -> Result<Vec<String>, Error> {
    let text = read_text(file)?;
    let chain: Option<Vec<String>> = match serde_json::from_str::<Value>(&text) {
        Ok(value) => Vec::deserialize(value.get("token").unwrap_or(&value)).ok(),
        Err(_) => Some(text.split_whitespace().map(String::from).collect()),
    };
    chain.filter(|chain| !chain.is_empty()).ok_or_else(|| {
        Error::setup(
            "the input is not a token; a token is a JSON list of links (signed strings), or one \
             link a line",
        )
    })
}

fn read_roots(file: &Path) -> Result<Vec<Root>, Error> {
    #[derive(Deserialize)]
    struct Jwks {
        keys: Vec<Value>,
    }
    let signs = |key: &&Value| {
        key.get("crv").is_some_and(|curve| curve == "Ed25519")
            && key.get("use").is_none_or(|purpose| purpose == "sig")
    };
    let jwks = serde_json::from_str::<Jwks>(&read_text(Some(file))?);
    jwks.and_then(|jwks| jwks.keys.iter().filter(signs).map(Root::deserialize).collect())
        .map_err(|error| Error::file(file, format!("this is not a JWKS of Ed25519 keys: {error}")))
}
