//! The secrets that the policy names: fetching them, sending them, and giving them back.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use leastwise_core::policy::Setting;

use super::redact::Redactor;
use super::words;

const COMMAND_WAIT: Duration = Duration::from_secs(30);

/// Where a secret's command runs, and what it is told of who the secret is for.
#[derive(Clone)]
pub struct Occasion {
    pub folder: String,
    pub env: Vec<(&'static str, String)>,
}

impl Occasion {
    pub fn at(folder: &str) -> Self {
        Self { folder: folder.into(), env: Vec::new() }
    }

    /// The text of a setting. A secret is taught to the redactor before anything can use it.
    pub async fn resolve(&self, setting: &Setting, redactor: &Redactor) -> Result<String, String> {
        let text = match setting {
            Setting::Literal(text) => return Ok(text.clone()),
            Setting::Passed(name) => return Ok(std::env::var(name).unwrap_or_default()),
            Setting::Env(name) => std::env::var(name)
                .map_err(|_| format!("the environment variable {name} is not set"))?,
            Setting::File(path) => std::fs::read_to_string(path)
                .map_err(|error| format!("can't read {path}: {error}"))?,
            Setting::Command(words) => self.run(words, Stdio::null()).await?,
            Setting::Run(name) => {
                return Err(format!(
                    "the secret {name} is passed with each run, and there is no run here"
                ));
            }
        };
        let secret = text.trim_start_matches('\u{feff}').trim();
        if secret.is_empty() {
            let source = match setting {
                Setting::Env(name) => format!("the environment variable {name}"),
                Setting::File(path) => format!("the file {path}"),
                _ => "the output of its command".into(),
            };
            return Err(format!("one of its secrets is empty: {source}"));
        }
        match setting {
            Setting::Env(name) if words::is_setting(name, secret) => redactor.note_setting(secret),
            _ => redactor.learn(secret).map_err(|error| error.to_string())?,
        }
        Ok(secret.into())
    }

    /// The secret goes on the command's input, since anyone can see its arguments.
    pub async fn revoke(&self, words: &[String], secret: &str) -> Result<(), String> {
        let piped = std::io::pipe().and_then(|(input, mut feed)| {
            let line = format!("{secret}\n");
            std::thread::Builder::new()
                .spawn(move || feed.write_all(line.as_bytes()))
                .map(|_| input)
        });
        let input = piped.map_err(cant_run)?;
        self.run(words, input.into()).await.map(drop)
    }

    /// What a command prints, for a caller that can't await. It may be on a runtime's own thread.
    pub fn run_blocking(&self, words: &[String]) -> Result<String, String> {
        let work = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map_err(cant_run)?.block_on(self.run(words, Stdio::null()))
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, work);
            thread.map_err(cant_run)?.join().map_err(|_| cant_run("its thread crashed"))?
        })
    }

    async fn run(&self, words: &[String], input: Stdio) -> Result<String, String> {
        let (program, arguments) = words.split_first().ok_or("a secret's command is empty")?;
        let mut command = super::open_files::command(program);
        command.args(arguments).current_dir(&self.folder).envs(self.env.iter().cloned());
        let output = command.stdin(input).kill_on_drop(true).output();
        let failed = |cause: String| format!("the secret's command {program} {cause}");
        let output = tokio::time::timeout(COMMAND_WAIT, output)
            .await
            .map_err(|_| failed(format!("timed out after {} s", COMMAND_WAIT.as_secs())))?;
        let output = output.map_err(|error| failed(format!("did not start: {error}")))?;
        if !output.status.success() {
            return Err(failed(format!("failed with {}", output.status)));
        }
        String::from_utf8(output.stdout).map_err(|_| failed("did not print UTF-8".into()))
    }
}

fn cant_run(cause: impl std::fmt::Display) -> String {
    format!("can't run the secret's command: {cause}")
}

/// A redirect would carry the secret headers, and the call, to a place that the policy never named.
pub fn http_client() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .no_gzip()
}

/// Firewalls turn away a request that has no `User-Agent`. Compression would hold a stream's events
/// back, so none is asked for, but some hosts compress all the same.
fn hosted_client() -> reqwest::ClientBuilder {
    let plain = reqwest::header::HeaderValue::from_static("identity");
    http_client()
        .user_agent(concat!("leastwise/", env!("CARGO_PKG_VERSION")))
        .default_headers([(reqwest::header::ACCEPT_ENCODING, plain)].into_iter().collect())
        .gzip(true)
}

/// For a remote MCP server. Most clients run on Node, and so also trust the certificates that this
/// variable names.
pub fn server_client() -> reqwest::ClientBuilder {
    let Some(file) = std::env::var_os("NODE_EXTRA_CA_CERTS").filter(|file| !file.is_empty()) else {
        return hosted_client();
    };
    let pem = std::fs::read(file).ok();
    match pem.and_then(|pem| reqwest::Certificate::from_pem_bundle(&pem).ok()) {
        Some(certificates) => hosted_client().tls_certs_merge(certificates),
        None => {
            tracing::warn!("NODE_EXTRA_CA_CERTS is ignored, since its file can't be read");
            hosted_client()
        }
    }
}
