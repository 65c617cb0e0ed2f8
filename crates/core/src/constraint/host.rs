//! `host`: one spelling for each, and the patterns that cover it.

use url::Host;

use super::address::address;

/// The one spelling of a host: lower case, in ASCII, with no dot at the end, and an address in its
/// usual form. That of version 6 is in brackets.
pub fn canonical(text: &str) -> Option<String> {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    match Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()? {
        Host::Domain(name) => (name.len() <= 253 && name.split('.').all(is_label)).then_some(name),
        address => Some(address.to_string()),
    }
}

/// A host, or `*.` and a name, which stands for all names beneath that one.
pub fn pattern(text: &str) -> Option<String> {
    match text.strip_prefix("*.") {
        Some(name) => {
            canonical(name).filter(|name| address(name).is_none()).map(|name| format!("*.{name}"))
        }
        None => canonical(text),
    }
}

pub fn covers(pattern: &str, host: &str) -> bool {
    canonical(host).is_some_and(|spelling| spelling == host)
        && pattern.strip_prefix('*').map_or(pattern == host, |ending| host.ends_with(ending))
}
