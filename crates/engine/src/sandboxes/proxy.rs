//! What makes the programs in a sandbox use its proxy.

use std::path::{Path, PathBuf};

use leastwise_sandbox::OWN_FILES;

use crate::egress::inside::PROXY;

/// Each holds a list of options, so a later value adds to an earlier one.
const OPTIONS: [&str; 2] = ["NODE_OPTIONS", "JAVA_TOOL_OPTIONS"];

pub fn node_preload() -> (PathBuf, String) {
    (Path::new(OWN_FILES).join("proxy.cjs"), include_str!("proxy.cjs").into())
}

/// Without `own_loopback`, clients take every loopback address to the proxy. Java prints its
/// options at each start, so it gets them only if the table `lists_hosts`.
pub fn variables(own_loopback: bool, lists_hosts: bool) -> Vec<(String, String)> {
    let (host, port) = (PROXY.ip(), PROXY.port());
    let own = if own_loopback { ",localhost,127.0.0.1" } else { "" };
    let (proxy, direct) = (format!("http://{PROXY}"), format!("{host}{own}"));
    let mut all = Vec::new();
    for (name, value) in [("http_proxy", &proxy), ("https_proxy", &proxy), ("no_proxy", &direct)] {
        all.extend([name.to_owned(), name.to_uppercase()].map(|name| (name, value.clone())));
    }
    all.push(("NODE_USE_ENV_PROXY".into(), "1".into()));
    all.push(("NODE_OPTIONS".into(), format!("--require {}", node_preload().0.display())));
    if lists_hosts {
        let route = |scheme| format!("-D{scheme}.proxyHost={host} -D{scheme}.proxyPort={port} ");
        // Java spares all of the loopback, unless its list is empty.
        let spared = if own_loopback { "" } else { "-Dhttp.nonProxyHosts= " };
        let maven = "-Daether.connector.http.useSystemProperties=true";
        all.push(("JAVA_TOOL_OPTIONS".into(), route("http") + &route("https") + spared + maven));
    }
    all
}

/// Of two variables with one name, the later counts.
pub fn add(env: &mut Vec<(String, String)>, more: impl IntoIterator<Item = (String, String)>) {
    for (name, value) in more {
        match env.iter_mut().rfind(|(known, _)| *known == name && OPTIONS.contains(&&*name)) {
            Some((_, known)) => *known = format!("{known} {value}"),
            None => env.push((name, value)),
        }
    }
}
