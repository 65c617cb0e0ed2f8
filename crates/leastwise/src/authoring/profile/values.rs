//! The variables that a server needs, and that `init` left in the client's file.

use std::collections::BTreeMap;
use std::path::Path;

use leastwise_core::policy::{Endpoint, Server, Setting};

use crate::authoring::init::client::{self, Config};
use crate::authoring::init::restrictions::Restrictions;
use crate::authoring::init::{server, variables};

/// Those that aren't set here, as a client would give them to this policy's gateway, and the list
/// that has them.
pub fn from_client(
    file: &str,
    name: &str,
    server: &Server,
) -> Option<(Config, Vec<(String, String)>)> {
    let secrets = server.settings().into_iter().filter_map(|setting| match setting {
        Setting::Env(name) | Setting::Passed(name) => Some(name),
        _ => None,
    });
    let passed = match &server.endpoint {
        Endpoint::Command { pass_env, .. } => pass_env.as_slice(),
        _ => &[],
    };
    let unset = Vec::from_iter(secrets.chain(passed).filter(|it| std::env::var_os(it).is_none()));
    unset.first()?;
    Config::usual(false).ok()?.into_iter().flatten().find_map(|config| {
        let given = given(&config, file, name)?;
        let value = |it: &&String| Some(((*it).clone(), variables::expand(given.get(*it)?).ok()?));
        let values = Vec::from_iter(unset.iter().filter_map(value));
        (!values.is_empty()).then_some((config, values))
    })
}

fn given(config: &Config, file: &str, name: &str) -> Option<BTreeMap<String, String>> {
    let mut gateways = config.servers.values().filter(|entry| client::is_gateway(entry));
    if let Some(ours) = gateways.find(|it| client::strings(it.get("args")).contains(&file.into())) {
        return serde_json::from_value(ours.get("env")?.clone()).ok();
    }
    // Another project's file must not choose where this policy's server sends its secrets.
    (Path::new(file).parent() == Some(config.project.as_path())).then_some(())?;
    let (servers, _) =
        server::translate(&config.servers, &config.project, &Restrictions::default());
    servers.into_iter().find(|server| server.name == name).map(|server| server.variables)
}
