//! What a shell sees of the user's home folder: toolchains and caches, copy-on-write, and copies
//! of settings without their secrets. All else in it is out of sight.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use leastwise_sandbox::{Access, Mount, ShellLayout};

use super::environment::{holds_secret, is_secret_name};
use crate::sandboxes::{links, plain_file};

#[rustfmt::skip]
const TOOLCHAINS: &[&str] = &[
    ".asdf", ".bun/bin", ".bun/install", ".cargo/bin", ".cargo/git", ".cargo/registry", ".deno/bin",
    ".fnm", ".gradle/caches", ".gradle/wrapper", ".m2/repository", ".m2/wrapper", ".npm/_cacache",
    ".nvm", ".pyenv", ".rbenv", ".rustup", ".sdkman/candidates", ".virtualenvs", ".volta", "go/bin",
    "go/pkg",

    ".local/bin", ".local/lib", ".local/pipx", ".local/share/fnm", ".local/share/mise",
    ".local/share/pipx", ".local/share/pnpm", ".local/share/uv/python", ".local/share/uv/tools",
    ".local/share/virtualenvs",

    ".cache/go-build", ".cache/ms-playwright", ".cache/node", ".cache/pip", ".cache/pre-commit",
    ".cache/pypoetry", ".cache/uv", ".cache/yarn",
];

/// Variables that move a toolchain, with the parts of it that are shown.
#[rustfmt::skip]
const MOVED: &[(&str, &[&str])] = &[
    ("CARGO_HOME", &["bin", "git", "registry"]), ("GOROOT", &[""]), ("JAVA_HOME", &[""]),
    ("NVM_DIR", &[""]), ("PYENV_ROOT", &[""]), ("RUSTUP_HOME", &[""]),
];

const CERTIFICATES: [&str; 5] = [
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

/// Package mirrors' settings, each with the system's file that stands in for it.
#[rustfmt::skip]
const SETTINGS: &[(&str, &str)] = &[
    (".cargo/config.toml", ""), (".config/go/env", ""), (".config/pip/pip.conf", ""),
    (".config/uv/uv.toml", "/etc/uv/uv.toml"), (".npmrc", "/etc/npmrc"),
    (".pip/pip.conf", "/etc/pip.conf"), (".yarnrc", ""),
];

/// Every sandbox has these already, or its own in their place.
const SYSTEM: [&str; 11] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/opt",
    "/nix/store",
    "/proc",
    "/dev",
    "/sys",
    "/run",
    "/etc/ssl",
];

/// Where the files that we generate go, in the home folder.
pub const OWN: &str = ".config/leastwise-shell";

pub struct Home {
    pub layout: ShellLayout,
    pub mounts: Vec<Mount>,
    pub links: Vec<(PathBuf, PathBuf)>,
    pub files: Vec<(PathBuf, String)>,
}

impl Home {
    /// `taken` are the sandbox's other mounts, and what it may not see.
    pub fn survey(env: &[(String, String)], cwd: &Path, taken: &[PathBuf]) -> Self {
        let get = |name: &str| env.iter().find(|(it, _)| it == name).map(|(_, it)| it.as_str());
        let path_of = |name: &str| get(name).map(PathBuf::from).filter(|it| it.is_absolute());
        let spelled = path_of("HOME").or_else(dirs::home_dir).unwrap_or_default();
        let is_usable = |home: &PathBuf| home.parent().is_some() && home != Path::new("/tmp");
        let home = spelled.canonicalize().ok().filter(is_usable).unwrap_or("/home/user".into());

        let mut wanted = Vec::from_iter(TOOLCHAINS.iter().map(|name| home.join(name)));
        for (name, parts) in MOVED {
            wanted.extend(path_of(name).iter().flat_map(|top| parts.iter().map(|it| top.join(it))));
        }
        let path = std::env::split_paths(get("PATH").unwrap_or_default());
        wanted.extend(path.filter(|it| it.is_absolute()).map(|it| installation(it, &home)));
        wanted.extend(CERTIFICATES.iter().filter_map(|name| path_of(name)));

        // A link in a mount could be an agent's, and lead anywhere.
        let is_taken = |path: &Path| taken.iter().any(|top| path.starts_with(top));
        let is_users = |path: &PathBuf| {
            path.ancestors().filter_map(|it| it.canonicalize().ok()).all(|it| !is_taken(&it))
        };
        wanted.retain(|path| path.exists() && is_users(path));
        let is_shown = |path: &PathBuf| {
            !home.starts_with(path)
                && path != Path::new("/tmp")
                && path.components().count() > 2
                && !SYSTEM.iter().any(|top| path.starts_with(top))
        };
        let real = wanted.iter().filter_map(|path| path.canonicalize().ok());
        let real = BTreeSet::from_iter(real.filter(is_shown));
        let is_outermost = |path: &&PathBuf| !path.ancestors().skip(1).any(|it| real.contains(it));
        let mounts = real.iter().filter(is_outermost).map(|path| Mount {
            path: path.clone(),
            access: if path.is_dir() { Access::Overlay } else { Access::Read },
        });

        let project = ["PWD", "CLAUDE_PROJECT_DIR"].into_iter().filter_map(path_of);
        let named = wanted.iter().cloned().chain(project).chain([spelled, cwd.into()]);
        let user = get("USER").or(get("LOGNAME")).or(home.file_name().and_then(|it| it.to_str()));
        let layout = ShellLayout {
            user: user.unwrap_or("user").replace([':', '\n'], ""),
            limits_files: false,
            home: home.clone(),
        };
        Self {
            layout,
            mounts: mounts.collect(),
            links: links::on_the_way(named),
            files: settings(&home),
        }
    }
}

/// A folder of programs, or all of the environment that it belongs to.
fn installation(folder: PathBuf, home: &Path) -> PathBuf {
    let marks = ["pyvenv.cfg", "conda-meta", "lib/node_modules"];
    let is_one =
        |top: &&Path| *top != home.join(".local") && marks.iter().any(|it| top.join(it).exists());
    folder.parent().filter(is_one).map(Path::to_owned).unwrap_or(folder)
}

fn settings(home: &Path) -> Vec<(PathBuf, String)> {
    let copy = |(name, system): &(&str, &str)| {
        let read = |path: &Path| plain_file::text(&path.canonicalize().ok()?);
        let text = read(&home.join(name)).or_else(|| read(Path::new(system)))?;
        let is_kept = |line: &&str| {
            let (key, value) = line.split_once(['=', ' ']).unwrap_or((line, ""));
            let is_comment = line.trim_start().starts_with(['#', ';']);
            !(is_comment
                || is_secret_name(key)
                || holds_secret(value.trim_start_matches('='))
                || holds_secret(&line.replace(' ', "")))
        };
        let lines = text.lines().map(str::trim_end).filter(|line| is_kept(&line.trim_start()));
        Some((home.join(name), lines.map(|line| format!("{line}\n")).collect()))
    };
    SETTINGS.iter().filter_map(copy).collect()
}
