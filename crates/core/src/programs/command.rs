//! Reading a command for its program, its scripts, and what its launcher takes from the working
//! folder.

use std::collections::BTreeSet;
use std::path::Path;

use super::{JAVASCRIPT, Load, OTHER_CODE, PYTHON, has_extension, join, parent};
use crate::{Disk, FileKind, Variables};

/// How many commands deep one may start another.
const MAX_DEPTH: usize = 6;

/// Variables that list folders of libraries.
#[rustfmt::skip]
const LIBRARY_PATHS: &[&str] = &[
    "CLASSPATH", "LD_LIBRARY_PATH", "NODE_PATH", "PERL5LIB", "PYTHONHOME", "PYTHONPATH",
    "PYTHONUSERBASE", "RUBYLIB",
];
const SETTINGS: &[&str] = &["cfg", "conf", "env", "ini", "json", "jsonc", "toml", "yaml", "yml"];
const NODE_PROJECT: &[&str] = &["package.json", "bunfig.toml", "pnpm-workspace.yaml"];
#[rustfmt::skip]
const PYTHON_PROJECT: &[&str] = &[
    "Pipfile", "pixi.toml", "poetry.lock", "poetry.toml", "pyproject.toml", "setup.cfg", "setup.py",
    "uv.lock", "uv.toml",
];
#[rustfmt::skip]
const COMPOSE: &[&str] = &[
    "Dockerfile", "compose.override.yaml", "compose.override.yml", "compose.yaml", "compose.yml",
    "docker-compose.override.yaml", "docker-compose.override.yml", "docker-compose.yaml",
    "docker-compose.yml",
];

/// Programs that load more than their own file, by how they do it.
#[derive(Clone, Copy, PartialEq)]
enum Launcher {
    Python,
    Shell,
    /// Runs the script that its first operand names.
    Interpreter,
    /// Prefers a package of the project around the working folder to an installed one.
    NodePackage,
    /// Installs the project around the working folder, and runs a command in it.
    PythonProject,
    /// Builds and runs the sources in the working folder.
    Builder,
    Compose,
    /// Runs the command that follows its own options.
    Wrapper,
}

impl Launcher {
    fn of(program: &str, args: &[String]) -> Option<Self> {
        let has = |words: &[&str]| args.iter().any(|arg| words.contains(&arg.as_str()));
        let name = program.rsplit('/').next().unwrap_or_default();
        Some(match name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            "python" | "pypy" => Self::Python,
            "sh" | "bash" | "dash" | "zsh" | "source" => Self::Shell,
            "npx" | "pnpx" | "bunx" => Self::NodePackage,
            "npm" | "pnpm" | "yarn" | "bun" if has(&["exec", "dlx", "x"]) => Self::NodePackage,
            "node" | "nodejs" | "tsx" | "ts-node" | "bun" | "deno" | "ruby" | "perl" | "php" => {
                Self::Interpreter
            }
            "uv" if has(&["tool", "--no-project"]) => Self::Wrapper,
            "uv" | "poetry" | "pdm" | "pipenv" | "hatch" | "pixi" | "rye" => Self::PythonProject,
            "go" if args.iter().any(|arg| arg.contains('@')) => return None,
            "npm" | "pnpm" | "yarn" | "cargo" | "go" | "make" | "just" | "mvn" | "gradle"
            | "gradlew" | "bundle" | "mix" => Self::Builder,
            "dotnet" | "swift" if has(&["run"]) => Self::Builder,
            "docker" | "podman" if has(&["compose"]) => Self::Compose,
            "docker-compose" => Self::Compose,
            "env" | "exec" | "nice" | "nohup" | "timeout" | "stdbuf" | "sudo" | "uvx" | "pipx"
            | "conda" | "mamba" | "micromamba" | "mise" | "direnv" | "dotenv" | "op" => {
                Self::Wrapper
            }
            _ => return None,
        })
    }
}

/// Where a command runs.
#[derive(Clone)]
pub(super) struct Invocation {
    pub cwd: String,
    pub variables: Variables,
    pub depth: usize,
}

/// Collects what commands load.
pub(crate) struct Scan<'a> {
    pub(super) disk: &'a dyn Disk,
    pub(super) opened: BTreeSet<String>,
    found: BTreeSet<Load>,
}

impl<'a> Scan<'a> {
    pub fn new(disk: &'a dyn Disk) -> Self {
        Self { disk, opened: BTreeSet::new(), found: BTreeSet::new() }
    }

    /// What starting this command loads.
    pub fn start(
        words: &[String],
        cwd: &str,
        variables: Variables,
        disk: &'a dyn Disk,
    ) -> Vec<Load> {
        let mut scan = Self::new(disk);
        let invocation = Invocation { cwd: cwd.into(), variables, depth: 0 };
        invocation
            .variables
            .iter()
            .for_each(|(name, value)| scan.variable(name, value, &invocation));
        scan.command(words, &invocation);
        scan.finish()
    }

    pub fn finish(self) -> Vec<Load> {
        self.found.into_iter().collect()
    }

    /// Notes a place as the disk spells it, and as written: a link on the way could be moved.
    pub fn add(&mut self, load: impl Fn(String) -> Load, path: &str) {
        self.found.extend(self.disk.resolve(path).ok().map(&load));
        if path.starts_with('/') && !path.contains("/..") {
            self.found.insert(load(path.into()));
        }
    }

    pub(super) fn variable(&mut self, name: &str, value: &str, invocation: &Invocation) {
        let paths =
            value.split(':').filter(|it| !it.contains('$')).map(|it| join(&invocation.cwd, it));
        match name {
            "PATH" => paths.for_each(|folder| self.add(Load::Programs, &folder)),
            "BASH_ENV" | "LD_PRELOAD" => paths.for_each(|file| self.add(Load::File, &file)),
            "NODE_OPTIONS" => value.split(' ').for_each(|word| self.argument(word, invocation)),
            _ if LIBRARY_PATHS.contains(&name) => paths.for_each(|path| {
                self.add(Load::File, &path);
                self.add(Load::Sources, &path);
            }),
            _ => {}
        }
    }

    pub(super) fn command(&mut self, words: &[String], outer: &Invocation) {
        let Some((program, args)) = words.split_first().filter(|_| outer.depth < MAX_DEPTH) else {
            return;
        };
        let mut invocation = Invocation { depth: outer.depth + 1, ..outer.clone() };
        if let Some((name, value)) = program.split_once('=').filter(|(it, _)| !it.contains('/')) {
            self.variable(name, value, outer);
            return self.command(args, outer);
        }
        let launcher = Launcher::of(program, args);
        if let Some(file) = self.locate(program, outer) {
            self.add(Load::File, &file);
            self.virtual_environment(&file);
            if launcher.is_none() {
                self.script(&file, &invocation);
            }
        }
        if launcher.is_some_and(|it| !matches!(it, Launcher::Python | Launcher::Shell)) {
            let moved = option(args, &["--directory", "--prefix", "--cwd", "--chdir", "-C"]);
            invocation.cwd = join(&invocation.cwd, moved.unwrap_or_default());
        }
        args.iter().for_each(|word| self.argument(word, &invocation));
        if let Some(launcher) = launcher {
            self.launch(launcher, args, &invocation);
        }
    }

    /// A program's file. Only a policy's own command is looked for on `PATH`, whose folders count
    /// in any case.
    fn locate(&self, program: &str, invocation: &Invocation) -> Option<String> {
        if program.contains('/') {
            return Some(join(&invocation.cwd, program));
        }
        let folders =
            invocation.variables.get("PATH").filter(|_| invocation.depth == 0)?.split(':');
        let mut files = folders.map(|folder| join(&join(&invocation.cwd, folder), program));
        files.find(|file| self.disk.kind(file) == Some(FileKind::Executable))
    }

    /// An argument counts if it is a file of code or of settings. A folder is only worked on.
    fn argument(&mut self, word: &str, invocation: &Invocation) {
        let value = word.rsplit('=').next().unwrap_or(word);
        // As in `server.py:app`.
        let file = join(&invocation.cwd, value.split(':').next().unwrap_or(value));
        let is_code = [PYTHON, JAVASCRIPT, OTHER_CODE].iter().any(|it| has_extension(&file, it));
        match self.disk.kind(&file) {
            None | Some(FileKind::Folder) => {}
            Some(kind) if is_code || kind == FileKind::Executable => self.script(&file, invocation),
            Some(_) if has_extension(&file, SETTINGS) => self.add(Load::File, &file),
            Some(_) => {}
        }
    }

    fn launch(&mut self, launcher: Launcher, args: &[String], invocation: &Invocation) {
        let is_operand = |arg: &&String| !arg.starts_with('-') && *arg != "run";
        let operand = args.iter().find(is_operand);
        let is_inline =
            |arg: &String| arg.starts_with('-') && !arg.starts_with("--") && arg.ends_with('c');
        match (launcher, operand) {
            (Launcher::Python, _) => self.python(args, invocation),
            (Launcher::Shell, Some(line))
                if args.iter().take_while(|it| *it != line).any(is_inline) =>
            {
                self.shell(line, &invocation.cwd, invocation);
            }
            (Launcher::Shell, Some(file)) => {
                self.shell_script(&join(&invocation.cwd, file), invocation)
            }
            (Launcher::Interpreter, Some(file)) => {
                self.script(&join(&invocation.cwd, file), invocation)
            }
            (Launcher::Shell | Launcher::Interpreter, None) => {}
            (Launcher::Builder, _) => {
                let manifest = option(args, &["--manifest-path"]).map(parent);
                let project = manifest.or(option(args, &["--project"])).unwrap_or_default();
                self.add(Load::Sources, &join(&invocation.cwd, project));
            }
            (Launcher::Compose, _) => self.here_and_above(&invocation.cwd, COMPOSE, Load::File),
            (Launcher::NodePackage, _) => {
                self.here_and_above(&invocation.cwd, NODE_PROJECT, Load::File);
                self.here_and_above(&invocation.cwd, &["node_modules", ".npmrc"], Load::Tree);
                self.wrapped(args, invocation);
            }
            (Launcher::PythonProject, _) => {
                self.python_project(&join(
                    &invocation.cwd,
                    option(args, &["--project"]).unwrap_or_default(),
                ));
                self.wrapped(args, invocation);
            }
            (Launcher::Wrapper, _) => self.wrapped(args, invocation),
        }
    }

    /// What follows a wrapper: a package in a local folder, variables, and another launcher.
    fn wrapped(&mut self, args: &[String], invocation: &Invocation) {
        let first = args.iter().find(|arg| !["-y", "--yes"].contains(&arg.as_str()));
        let options = ["--from", "--with", "--with-editable", "--spec", "--package"];
        let packages = options.iter().filter_map(|name| option(args, &[name]));
        for package in packages.chain(first.map(String::as_str)) {
            if package.starts_with(['.', '/']) {
                self.add(Load::Sources, &join(&invocation.cwd, package));
            }
        }
        if let Some(file) = option(args, &["--with-requirements"]) {
            self.add(Load::File, &join(&invocation.cwd, file));
        }
        let mut rest = args;
        while let Some((word, after)) = rest.split_first() {
            if Launcher::of(word, after).is_some() {
                return self.command(rest, invocation);
            }
            // As in `uv run -m server`.
            if ["-m", "--module"].contains(&word.as_str()) {
                return self.python(&[&["-m".into()], after].concat(), invocation);
            }
            word.split_once('=')
                .into_iter()
                .for_each(|(name, it)| self.variable(name, it, invocation));
            rest = after;
        }
    }

    fn python(&mut self, args: &[String], invocation: &Invocation) {
        let mut is_safe =
            invocation.variables.get("PYTHONSAFEPATH").is_some_and(|it| !it.is_empty());
        let mut args = args.iter();
        while let Some(arg) = args.next() {
            let Some(flags) = arg.strip_prefix('-') else {
                return self.python_script(&join(&invocation.cwd, arg));
            };
            if flags.starts_with('-') {
                continue;
            }
            let at = flags.find(['m', 'c', 'W', 'X']).unwrap_or(flags.len());
            let (flags, rest) = flags.split_at_checked(at).unwrap_or_default();
            is_safe |= flags.contains(['I', 'P']);
            let Some((flag, joined)) = rest.split_at_checked(1) else { continue };
            let value = if joined.is_empty() { args.next().map_or("", |it| it) } else { joined };
            match flag {
                "m" | "c" if is_safe => return,
                "m" => return self.python_modules(&invocation.cwd, format!("import {value}")),
                "c" => return self.python_modules(&invocation.cwd, value.replace(';', "\n")),
                _ => {}
            }
        }
    }

    fn python_project(&mut self, start: &str) {
        self.here_and_above(start, PYTHON_PROJECT, Load::File);
        self.here_and_above(start, &[".venv"], Load::Tree);
        let mut folders = Path::new(start).ancestors().filter_map(Path::to_str);
        if let Some(project) =
            folders.find(|it| self.disk.kind(&join(it, "pyproject.toml")).is_some())
        {
            self.python_modules(project, String::new());
            self.python_modules(&join(project, "src"), String::new());
        }
    }

    pub(super) fn here_and_above(&mut self, start: &str, names: &[&str], load: fn(String) -> Load) {
        let start = self.disk.resolve(start).unwrap_or_else(|_| start.into());
        for folder in Path::new(&start).ancestors().filter_map(Path::to_str) {
            names.iter().for_each(|name| self.add(load, &join(folder, name)));
        }
    }
}

/// The value of an option, given as `--name value` or `--name=value`.
fn option<'a>(args: &'a [String], names: &[&str]) -> Option<&'a str> {
    args.iter().enumerate().find_map(|(at, arg)| match arg.split_once('=') {
        Some((name, value)) => names.contains(&name).then_some(value),
        None => args.get(at + 1).filter(|_| names.contains(&arg.as_str())).map(String::as_str),
    })
}
