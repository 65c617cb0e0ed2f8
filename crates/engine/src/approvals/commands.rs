//! The first sentences of the questions that a coding client's shell command asks.

use leastwise_core::json::as_text;
use leastwise_core::policy::sandbox::{CONNECT, FETCH, UNCONFINED, WIDEN};
use serde_json::Value;

use super::wording::{clipped, list, quoted};

/// What the agent wants to do. What it would get stands before its own text, as a dialog may fold.
pub(super) fn act(tool: &str, args: &Value) -> Option<String> {
    let text = |name: &str| args.get(name).map(as_text).unwrap_or_default();
    let all = |name: &str| {
        let values = args.get(name).and_then(Value::as_array).into_iter().flatten();
        Vec::from_iter(values.map(|value| as_text(value).into_owned()))
    };
    let shown = |values: &[String]| list(values.iter().map(|value| quoted(value)));
    let command = || {
        let whole = text("command");
        let is_asking = whole.trim_start().starts_with("# leastwise:");
        let rest = whole.trim_start().split_once('\n').filter(|_| is_asking);
        quoted(&clipped(rest.map_or(&whole, |(_, rest)| rest)))
    };
    Some(match tool {
        CONNECT => format!(
            "let a shell command connect to {}. It can send there whatever it can read",
            quoted(&clipped(&text("address")))
        ),
        FETCH => format!(
            "fetch the URL {} from its shell. That site sees the request",
            quoted(&clipped(&text("url")))
        ),
        UNCONFINED => format!(
            "run a command outside any sandbox, with all your files and logins: {}. Code that the \
             agent wrote may run",
            command()
        ),
        WIDEN => {
            let (secrets, credentials) = (all("secrets"), all("credentials"));
            let mut gains = Vec::new();
            if !secrets.is_empty() {
                gains.push(format!("read YOUR SECRETS in {}", shown(&secrets)));
            }
            gains.extend(credentials.iter().map(|name| credential(name)));
            for (verb, name) in [("reach", "hosts"), ("change", "write"), ("read", "read")] {
                let values = Some(all(name)).filter(|values| !values.is_empty());
                gains.extend(values.map(|values| format!("{verb} {}", shown(&values))));
            }
            let warning = match (
                credentials.iter().all(|it| it.starts_with("ssh-")),
                args.get("runnable").is_some(),
            ) {
                (_, true) => ". Files there can make things run outside the sandbox",
                (false, _) => ". Any code that the command runs can use that login",
                _ => "",
            };
            format!("{} for one sandboxed command: {}{warning}", list(gains.into_iter()), command())
        }
        _ => return None,
    })
}

fn credential(name: &str) -> String {
    let (kind, place) = name.split_once(':').unwrap_or(("", name));
    match kind {
        "ssh-push" => format!("push to {} with your SSH login", quoted(place)),
        "ssh-fetch" => format!("fetch from {} with your SSH login", quoted(place)),
        "gh" => format!("use your gh token for {}", quoted(place)),
        _ => format!("use your git login for {}", quoted(place)),
    }
}
