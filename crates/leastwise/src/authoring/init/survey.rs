//! Asking a server for its tools, and knowing it by them.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use leastwise_core::policy::Tool;
use leastwise_engine::Engine;
use leastwise_engine::base::disk::private;
use leastwise_engine::team::Custody;
use serde_json::Value;

use super::server::{Endpoint, Server, UnguardedServer};
use super::{services, string, variables};
use crate::authoring::analysis::load_as;
use crate::{Error, NewRun};

#[derive(Clone, Copy, PartialEq)]
pub enum Profile {
    Filesystem,
    Git,
    Fetch,
    Github,
    Context7,
    Memory,
    Notion,
    Playwright,
    Postgres,
    SequentialThinking,
    Slack,
    Time,
}

/// A server with what is known of its tools.
pub struct Surveyed {
    pub server: Server,
    pub profile: Option<Profile>,
    /// `None` if it couldn't be asked.
    pub offered: Option<Vec<String>>,
    /// The tools of its profile, whether it offers them or not.
    pub described: ToolsByName,
    /// The tools that its profile lacks, or describes with other arguments.
    pub strange: Vec<String>,
    /// It lists no tools until a person logs in.
    pub needs_login: bool,
}

type ToolsByName = BTreeMap<String, Arc<Tool>>;
type Tools = Vec<(String, Arc<Value>)>;

impl Profile {
    const FOR_PROJECTS: [Self; 4] = [Self::Filesystem, Self::Git, Self::Fetch, Self::Github];

    pub fn name(self) -> &'static str {
        match self {
            Self::Filesystem => "filesystem",
            Self::Git => "git",
            Self::Fetch => "fetch",
            Self::Github => "github",
            Self::Context7 => "context7",
            Self::Memory => "memory",
            Self::Notion => "notion",
            Self::Playwright => "playwright",
            Self::Postgres => "postgres",
            Self::SequentialThinking => "sequential-thinking",
            Self::Slack => "slack",
            Self::Time => "time",
        }
    }

    fn tools(self) -> Result<ToolsByName, Error> {
        let text = format!("version = 1\nservers.it.profile = \"{}\"", self.name());
        let policy = load_as("the draft", "/leastwise.toml", &text)?;
        let tools = policy.servers.get("it").into_iter().flat_map(|server| &server.tools);
        Ok(tools.map(|(name, tool)| (name.clone(), tool.clone())).collect())
    }
}

impl Surveyed {
    /// A server that is taken on trust to be what its address or its package says.
    pub fn unasked(server: Server, profile: Option<Profile>) -> Result<Self, Error> {
        let profile = profile.or_else(|| services::at_address(&server));
        let described = profile.map(Profile::tools).transpose()?.unwrap_or_default();
        Ok(Self {
            server,
            profile,
            offered: None,
            described,
            strange: Vec::new(),
            needs_login: false,
        })
    }

    fn by_address(server: Server) -> Result<Self, Error> {
        let is_github = matches!(&server.endpoint, Endpoint::Url { url, .. }
            if url.starts_with("https://api.githubcopilot.com/"));
        Self::unasked(server, is_github.then_some(Profile::Github))
    }

    /// A profile fits if it describes most of the tools, arguments and all, and more than a couple
    /// that any server might have. One tool will do if the command or URL names the server.
    fn recognise(server: Server, tools: &Tools) -> Result<Self, Error> {
        let offered = Some(tools.iter().map(|(name, _)| name.clone()).collect());
        for profile in Profile::FOR_PROJECTS.into_iter().chain(services::NAMES.map(|it| it.0)) {
            let known = profile.tools()?;
            let fits = |(name, definition): &&(String, Arc<Value>)| {
                let taken =
                    definition.pointer("/inputSchema/properties").and_then(Value::as_object);
                let mut taken = taken.into_iter().flat_map(|arguments| arguments.keys());
                known
                    .get(name)
                    .is_some_and(|tool| taken.all(|each| tool.arguments().contains(each.as_str())))
            };
            let (fitting, strange): (Vec<_>, Vec<_>) = tools.iter().partition(fits);
            // Many servers have a `query`, each for a dialect of its own.
            let enough = if services::has(profile) { 3 } else { known.len().min(3) };
            let is_named = !fitting.is_empty() && services::is_named(profile, &server);
            if is_named || fitting.len() > strange.len() && fitting.len() >= enough {
                let strange = strange.into_iter().map(|(name, _)| name.clone()).collect();
                return Ok(Self { offered, strange, ..Self::unasked(server, Some(profile))? });
            }
        }
        Ok(Self { offered, ..Self::unasked(server, None)? })
    }
}

pub async fn survey(mut server: Server) -> Result<Surveyed, UnguardedServer> {
    let title = server.title.clone();
    let left = |why: String| UnguardedServer { title: title.clone(), why };
    let needs_input = server.variables.values().any(|value| variables::needs_input(value));
    let surveyed = match &server.endpoint {
        // A stand-in will do for a program that only lists its tools, but not for a login.
        Endpoint::Url { .. } if needs_input => Surveyed::by_address(server),
        _ => {
            let mut in_place = server.move_to_root();
            let mut tools = ask(&server).await;
            if let Some(endpoint) =
                in_place.take_if(|_| !tools.as_ref().is_ok_and(|t| t.iter().any(|t| !t.is_empty())))
            {
                server.move_back(endpoint);
                tools = ask(&server).await;
            }
            let tools = tools.map_err(|why| left(format!("it didn't start: {why}")))?;
            let Some(tools) = tools else {
                let unasked = Surveyed::by_address(server).map_err(|it| left(it.to_string()))?;
                return Ok(Surveyed { needs_login: true, ..unasked });
            };
            if !tools.iter().any(|(name, _)| server.limits.permits(name)) {
                return Err(left("it lists no tool that the client permits".into()));
            }
            Surveyed::recognise(server, &tools).map(|mut each| {
                // Only of a server with a profile is it known that its `cwd` makes no difference.
                let needs_folder = each.server.start.is_chosen && each.profile.is_none();
                if let Some(endpoint) = in_place.filter(|_| needs_folder) {
                    each.server.move_back(endpoint);
                }
                each
            })
        }
    };
    surveyed.map_err(|error| left(error.to_string()))
}

/// Starts the server as the gateway will, under a policy of its own that lasts as long as this.
/// None if it needs a login.
async fn ask(server: &Server) -> Result<Option<Tools>, String> {
    let mut private = tempfile::Builder::new();
    let folder = private.permissions(Permissions::from_mode(0o700)).tempdir();
    let folder = folder.map_err(|error| format!("can't make a temporary folder: {error}"))?;
    let mut values = BTreeMap::new();
    for (name, value) in &server.variables {
        values.insert(name.as_str(), variables::expand(value)?);
    }
    let file = folder.path().join("leastwise.toml");
    write_draft(server, &values, &file).map_err(|error| error.to_string())?;
    let engine = Engine::start(&file, Some(&folder.path().join("state")), None, None).await;
    let engine = engine.map_err(|error| error.to_string())?;
    let tools = async {
        let born =
            engine.spawner.begin_run(&NewRun::role("surveyor"), None, Custody::Caller).await?;
        engine.upstreams.connection(&server.name, &born.principal).await?;
        Ok::<_, leastwise_core::refusal::Refusal>(
            engine.upstreams.tools(&server.name, &born.principal).await,
        )
    };
    let tools = tools.await;
    engine.stop().await;
    if engine.upstreams.needs_login(&server.name) {
        return Ok(None);
    }
    let preamble = format!("the server {} is not available: ", server.name);
    tools.map(Some).map_err(|refusal| refusal.reason.trim_start_matches(&preamble).to_owned())
}

/// Secrets go in files beside the draft, so that they are redacted from what the server prints.
fn write_draft(server: &Server, values: &BTreeMap<&str, String>, file: &Path) -> Result<(), Error> {
    let secret_file = |name: &str| format!("secret-{name}");
    for name in server.secrets() {
        if let Some(value) = values.get(name.as_str()) {
            private::replace(&file.with_file_name(secret_file(name)), value.as_bytes())?;
        }
    }
    let secret = |name: &str| match values.contains_key(name) {
        true => format!("{{ file = {} }}", string(&secret_file(name))),
        false => format!("{{ env = {} }}", string(name)),
    };
    let table = server.table(file, secret, |name| values.get(name).cloned());
    let text = format!("version = 1\nroles.surveyor.entry = \"trusted\"\n{table}");
    private::replace(file, text.as_bytes())
}
