//! The cookies of one connection, by which a load balancer keeps a session at one node. A
//! connection never leaves its origin, so each goes back with every request.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use reqwest::header::{COOKIE, HeaderMap, HeaderValue, SET_COOKIE};

const MAX_COOKIES: usize = 32;
const MAX_COOKIE_BYTES: usize = 4096;

#[derive(Default)]
pub struct Cookies(Mutex<BTreeMap<String, String>>);

impl Cookies {
    pub fn take_from(&self, response: &HeaderMap) {
        for line in response.get_all(SET_COOKIE).iter().filter_map(|line| line.to_str().ok()) {
            let Some((name, value)) = line.split(';').next().and_then(pair) else { continue };
            let is_withdrawn = line.split(';').skip(1).filter_map(pair).any(|(key, age)| {
                key.eq_ignore_ascii_case("max-age") && age.parse().is_ok_and(|age: i64| age <= 0)
            });
            let mut kept = self.0.lock();
            kept.remove(name);
            let fits = kept.len() < MAX_COOKIES && name.len() + value.len() <= MAX_COOKIE_BYTES;
            if fits && !is_withdrawn && !value.is_empty() {
                kept.insert(name.into(), value.into());
            }
        }
    }

    /// A cookie that the policy gives stays as it is.
    pub fn added_to(&self, mut request: HeaderMap) -> HeaderMap {
        let given = request.get(COOKIE).map(HeaderValue::as_bytes);
        let given = given.map(|it| String::from_utf8_lossy(it).into_owned());
        let is_given = |name: &str| {
            given.iter().flat_map(|it| it.split(';')).filter_map(pair).any(|it| it.0 == name)
        };
        let kept = self.0.lock();
        let others = kept.iter().filter(|(name, _)| !is_given(name));
        let others = others.map(|(name, value)| format!("{name}={value}"));
        let all = Vec::from_iter(given.clone().into_iter().chain(others)).join("; ");
        if let Some(mut all) = HeaderValue::try_from(all).ok().filter(|_| !kept.is_empty()) {
            all.set_sensitive(true);
            request.insert(COOKIE, all);
        }
        request
    }
}

fn pair(text: &str) -> Option<(&str, &str)> {
    text.split_once('=').map(|(name, value)| (name.trim(), value.trim()))
}
