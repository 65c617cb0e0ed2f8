//! What a server's command line tells: the variables that it needs, and the folders that it serves.

use std::path::{Path, PathBuf};

use leastwise_core::policy::SYSTEM;
use leastwise_engine::base::disk;

/// Where version managers and clouds' tools keep their things. None holds a secret.
#[rustfmt::skip]
const FOR_TOOLS: &[&str] = &[
    "ASDF_DATA_DIR", "ASDF_DIR", "AWS_CONFIG_FILE", "AWS_DEFAULT_REGION", "AWS_PROFILE",
    "AWS_REGION", "CLOUDSDK_CONFIG", "DOTNET_ROOT", "JAVA_HOME", "KUBECONFIG", "MISE_DATA_DIR",
    "NVM_DIR", "PLAYWRIGHT_BROWSERS_PATH", "PYENV_ROOT", "VOLTA_HOME",
];
const FOR_DOWNLOADS: [&str; 5] = [
    "NPM_CONFIG_REGISTRY",
    "npm_config_registry",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "PIP_INDEX_URL",
];
const FOR_CONTAINERS: [&str; 4] =
    ["DOCKER_HOST", "DOCKER_CONFIG", "DOCKER_CONTEXT", "CONTAINER_HOST"];

#[derive(Default)]
pub struct Launcher {
    pub in_container: bool,
    pub downloads: bool,
    /// The names that a container takes from its launcher's environment.
    pub forwarded: Vec<String>,
    /// As the server spells them.
    pub folders: Vec<String>,
}

impl Launcher {
    pub fn of(words: &[String], cwd: &Path) -> Self {
        let program = words.first().and_then(|word| word.rsplit('/').next()).unwrap_or_default();
        let in_container = ["docker", "podman"].contains(&program);
        let downloads = ["npx", "bunx", "pnpm", "uvx", "uv", "pipx"].contains(&program);
        if in_container {
            let volumes = option(words, &["-v", "--volume"]).filter_map(|v| v.split(':').nth(1));
            let fields = option(words, &["--mount"]).flat_map(|mount| mount.split(','));
            let targets = fields.filter_map(|field| {
                let (name, value) = field.split_once('=')?;
                ["dst", "destination", "target"].contains(&name).then_some(value)
            });
            let forwarded = option(words, &["-e", "--env"]).filter(|name| !name.contains('='));
            return Self {
                in_container,
                downloads,
                forwarded: forwarded.map(String::from).collect(),
                folders: volumes.chain(targets).map(String::from).collect(),
            };
        }
        let folder = |word: &str| disk::resolve(&existing(word, cwd).filter(|f| f.is_dir())?).ok();
        let mut folders: Vec<_> =
            option(words, &["-r", "--repository"]).filter_map(folder).collect();
        if folders.is_empty() {
            folders.extend(words.iter().skip(1).rev().map_while(|word| folder(word)));
            folders.reverse();
        }
        Self { in_container, downloads, forwarded: Vec::new(), folders }
    }

    /// Of the environment that a client gives a server, the part that is known to be no secret.
    pub fn inherited(&self) -> impl Iterator<Item = &'static str> {
        let downloads = FOR_DOWNLOADS.into_iter().filter(|_| self.downloads);
        let containers = FOR_CONTAINERS.into_iter().filter(|_| self.in_container);
        let all = downloads.chain(containers).chain(FOR_TOOLS.iter().copied());
        [SYSTEM].into_iter().chain(all.filter(|name| std::env::var_os(name).is_some()))
    }
}

/// The file or folder that a word names, if there is one.
pub fn existing(word: &str, cwd: &Path) -> Option<PathBuf> {
    let path = match Path::new(word).strip_prefix("~") {
        Ok(rest) => dirs::home_dir()?.join(rest),
        Err(_) => cwd.join(word),
    };
    (!word.is_empty() && path.exists()).then_some(path)
}

/// The values of an option, given as `--name value` or `--name=value`.
fn option<'a>(words: &'a [String], names: &'a [&str]) -> impl Iterator<Item = &'a str> {
    words.iter().enumerate().filter_map(|(index, word)| match word.split_once('=') {
        Some((name, value)) => names.contains(&name).then_some(value),
        None => words.get(index + 1).filter(|_| names.contains(&word.as_str())).map(String::as_str),
    })
}
