//! Where a server starts. `python -m`, `npx` and their like load code from their working folder,
//! and some from the folders above it, so a server starts at the root unless it needs the client's
//! folder.

use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use leastwise_core::policy::{Endpoint, Policy};
use leastwise_core::text::fixed_regex;
use regex::Regex;

/// It is on every machine, and has no folder above it.
pub const ROOT: &str = "/";

/// The options by which a launcher is told where a program's code is.
const SOURCES: [&str; 7] =
    ["--from", "--directory", "--project", "--with-editable", "--package", "--prefix", "--spec"];
const SEARCH_PATHS: [&str; 3] = ["PYTHONPATH", "NODE_PATH", "PATH"];

/// Whether a policy starts this server at the root.
pub fn is_at_root(policy: &Policy, server: &str) -> bool {
    let endpoint = policy.servers.get(server).map(|server| &server.endpoint);
    matches!(endpoint, Some(Endpoint::Command { cwd, .. }) if cwd == ROOT)
}

/// Whether a command is known to find its code without looking at its working folder.
pub fn ignores_folder(words: &[String]) -> bool {
    static INTERPRETER: LazyLock<Regex> = LazyLock::new(|| fixed_regex(r"^(python[\d.]*|node)$"));
    static SWITCH: LazyLock<Regex> = LazyLock::new(|| fixed_regex("^-[BEIOPSsu]+$"));
    let program = words.first().and_then(|word| word.rsplit('/').next()).unwrap_or_default();
    let script = words.iter().skip(1).find(|word| !SWITCH.is_match(word));
    ["docker", "podman", "github-mcp-server"].contains(&program)
        || program.starts_with("mcp-server-")
        || INTERPRETER.is_match(program) && script.is_some_and(|word| word.starts_with('/'))
}

/// The files and folders from which a command takes its code, as far as it names them.
pub fn code(words: &[String], env: &[(String, String)], cwd: &Path) -> Vec<PathBuf> {
    static SCRIPT: LazyLock<Regex> =
        LazyLock::new(|| fixed_regex(r"\.(py|[cm]?[jt]s|sh|rb|php|go|jar|dll)$"));
    let named = arguments(words).filter_map(|(option, _, value)| {
        let path = cwd.join(value);
        (SOURCES.contains(&option) && path.is_dir() || SCRIPT.is_match(value) && path.is_file())
            .then_some(path)
    });
    // An installed program keeps to itself, wherever its environment lies.
    let program = words.first().map(PathBuf::from).filter(|program| {
        program.is_absolute() && !program.with_file_name("../pyvenv.cfg").exists()
    });
    let searched = env.iter().filter(|(name, _)| SEARCH_PATHS.contains(&name.as_str()));
    let searched = searched.flat_map(|(_, list)| list.split(':')).filter(|f| !f.contains("${"));
    let all = program.into_iter().chain(named).chain(searched.map(|folder| cwd.join(folder)));
    all.map(|path| tidy(&path)).collect()
}

/// The package that `npx` finds from this folder. From another, it would download whichever has
/// that name, which is the same only for the reference servers.
pub fn installed_package(words: &[String], cwd: &Path) -> Option<PathBuf> {
    let is_launcher = |word: &String| {
        ["npx", "npm", "pnpm", "pnpx", "yarn", "bunx"].iter().any(|n| Path::new(word).ends_with(n))
    };
    let after = words.iter().skip_while(|word| !is_launcher(word)).skip(1);
    let mut names = after.filter(|word| !word.starts_with('-') && *word != "exec" && *word != "x");
    let name = names.next().filter(|name| !name.starts_with("@modelcontextprotocol/"))?;
    let unversioned = name.rsplit_once('@').map(|(name, _)| name).filter(|name| !name.is_empty());
    let name = unversioned.unwrap_or(name);
    let folders =
        cwd.ancestors().flat_map(|f| ["node_modules", "node_modules/.bin"].map(|n| f.join(n)));
    let is_own = |manifest: &PathBuf| {
        let text = std::fs::read(manifest).unwrap_or_default();
        let package: serde_json::Value = serde_json::from_slice(&text).unwrap_or_default();
        package.get("name").is_some_and(|own| own == name)
            || package.get("bin").is_some_and(|programs| programs.get(name).is_some())
    };
    let installed = folders.map(|folder| folder.join(name)).find(|path| path.exists());
    installed
        .filter(|_| !name.starts_with(['/', '.']))
        .or(Some(cwd.join("package.json")).filter(is_own))
}

/// The command with each relative path spelt out, so that it means the same from anywhere.
pub fn anchored(words: &[String], cwd: &Path) -> Vec<String> {
    let is_option_or_path = |word: &&String| word.starts_with(['-', '.', '/']);
    // What a launcher is told to run is a name, even if a folder here has it too.
    let name = words.iter().skip(1).position(|word| !is_option_or_path(&word));
    let name = name.filter(|_| words.first().is_some_and(|program| is_launcher(program)));
    let rest = arguments(words).enumerate().map(|(index, (option, head, value))| {
        let is_name = Some(index) == name || option == "-m";
        match absolute(option, value, cwd).filter(|_| !is_name || is_path_label(option)) {
            Some(path) => format!("{head}{path}"),
            None => format!("{head}{value}"),
        }
    });
    words.first().cloned().into_iter().chain(rest).collect()
}

/// The value of a variable spelt out, if it is a relative path.
pub fn anchored_variable(name: &str, value: &str, cwd: &Path) -> Option<String> {
    absolute(name, value, cwd).filter(|_| is_path_label(name) || value.contains(['/', '.']))
}

fn absolute(label: &str, value: &str, cwd: &Path) -> Option<String> {
    static FILE: LazyLock<Regex> =
        LazyLock::new(|| fixed_regex(r"^[\w./-]+\.(db|sqlite3?|duckdb|jsonl?|log|toml|ya?ml)$"));
    let is_other = value.is_empty() || value.starts_with(['/', '~', '-']) || value.contains("${");
    let is_path = value.starts_with("./")
        || value.starts_with("../")
        || cwd.join(value).exists()
        || FILE.is_match(value)
        || is_path_label(label) && !value.contains(':') && !super::secrecy::is_setting(value);
    (is_path && !is_other).then(|| tidy(&cwd.join(value)).to_string_lossy().into_owned())
}

fn is_launcher(program: &str) -> bool {
    static LAUNCHER: LazyLock<Regex> = LazyLock::new(|| {
        fixed_regex(r"(^|/)(p?np[mx]|yarn|bunx?|deno|uvx?|pipx|poetry|pdm|go|cargo|env)$")
    });
    LAUNCHER.is_match(program)
}

fn is_path_label(label: &str) -> bool {
    static LABEL: LazyLock<Regex> =
        LazyLock::new(|| fixed_regex(r"(?i)[-_](path|file|dir|directory|folder)$"));
    LABEL.is_match(label)
}

/// Each word after the program, as the option that it belongs to, its `--option=`, and its value.
fn arguments(words: &[String]) -> impl Iterator<Item = (&str, &str, &str)> {
    words.iter().zip(words.iter().skip(1)).map(|(before, word)| {
        match word.split_once('=').filter(|_| word.starts_with('-')) {
            Some((option, value)) => (option, word.strip_suffix(value).unwrap_or_default(), value),
            None if before.starts_with('-') && !before.contains('=') => (&**before, "", &**word),
            None => ("", "", &**word),
        }
    })
}

/// Without `.`, and resolved if it climbs.
fn tidy(path: &Path) -> PathBuf {
    let climbs = path.components().any(|part| part == Component::ParentDir);
    let resolved = climbs.then(|| leastwise_engine::base::disk::resolve(path).ok()).flatten();
    resolved.map_or_else(|| path.components().collect(), PathBuf::from)
}
