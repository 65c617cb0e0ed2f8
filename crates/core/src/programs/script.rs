//! Reading a script for what it imports or starts. A name that it computes can't be followed.

use std::collections::BTreeSet;
use std::path::Path;

use super::command::{Invocation, Scan};
use super::{JAVASCRIPT, Load, PYTHON, has_extension, join, parent};
use crate::{FileKind, Variables};

/// Past this many scripts, all sources beneath a script's folder count.
const MAX_SCRIPTS: usize = 256;
const MAX_SCRIPT_BYTES: usize = 1 << 20;

/// What Node adds to an imported name.
const NODE_ENDINGS: &[&str] =
    &["", ".js", ".json", ".ts", ".tsx", "/index.js", "/index.ts", "/package.json"];

impl Scan<'_> {
    /// What a shell loads for one line, such as a git setting.
    pub fn shell_line(&mut self, line: &str, cwd: &str, home: Option<&String>) {
        let variables = Variables::from_iter(home.map(|home| ("HOME".into(), home.clone())));
        self.shell(line, cwd, &Invocation { cwd: cwd.into(), variables, depth: 1 });
    }

    /// A program or a script, in the language that its name or its first line gives.
    pub(super) fn script(&mut self, written: &str, invocation: &Invocation) {
        self.add(Load::File, written);
        let Ok(file) = self.disk.resolve(written) else { return };
        if self.disk.kind(&file) == Some(FileKind::Folder) {
            return self.add(Load::Sources, &file);
        }
        let head = self.disk.head(&file, 256).unwrap_or_default();
        let line = head.strip_prefix("#!").and_then(|it| it.lines().next()).unwrap_or_default();
        if let Some(interpreter) = line.split_whitespace().next() {
            self.add(Load::File, interpreter);
            self.virtual_environment(interpreter);
        }
        if has_extension(&file, PYTHON) || line.contains("python") {
            self.python_script(&file);
        } else if has_extension(&file, JAVASCRIPT) || line.contains("node") {
            self.node_script(&file);
        } else if has_extension(&file, &["sh", "bash"]) || line.contains("sh") {
            self.shell_script(&file, invocation);
        } else if has_extension(&file, &["rb", "pl", "php", "lua"]) {
            self.add(Load::Sources, parent(&file));
        }
    }

    /// A script's text, the first time that it is asked for.
    fn open(&mut self, file: &str) -> Option<String> {
        self.disk.kind(file).filter(|_| !self.opened.contains(file))?;
        if self.opened.len() >= MAX_SCRIPTS {
            self.add(Load::Sources, parent(file));
            return None;
        }
        self.opened.insert(file.into());
        self.disk.head(file, MAX_SCRIPT_BYTES)
    }

    pub(super) fn python_script(&mut self, written: &str) {
        self.add(Load::File, written);
        let Ok(file) = self.disk.resolve(written) else { return };
        match self.disk.kind(&file) {
            Some(FileKind::Folder) => self.python_modules(&file, "import __main__".into()),
            _ => {
                let text = self.open(&file).unwrap_or_default();
                self.python_modules(parent(&file), text);
            }
        }
    }

    /// A folder that Python searches for what this source imports, and for what that imports.
    pub(super) fn python_modules(&mut self, folder: &str, source: String) {
        let (mut imported, mut sources) = (BTreeSet::new(), vec![source]);
        while let Some(source) = sources.pop() {
            for line in source.lines() {
                let mut words = line.split([' ', '\t', ',', '(', ')']).filter(|it| !it.is_empty());
                let Some(keyword @ ("import" | "from")) = words.next() else { continue };
                let mut modules: Vec<_> = words.map(|word| word.replace('.', "/")).collect();
                if let ("from", Some((package, names))) = (keyword, modules.split_first_mut()) {
                    names.iter_mut().for_each(|name| *name = format!("{package}/{name}"));
                }
                for module in modules.iter().filter(|module| !module.starts_with('/')) {
                    imported.extend(module.split('/').next().map(String::from));
                    for ending in [".py", "/__init__.py", "/__main__.py"] {
                        sources.extend(self.open(&format!("{folder}/{module}{ending}")));
                    }
                }
            }
        }
        self.add(|folder| Load::Modules(folder, imported.clone()), folder);
    }

    /// The libraries of a program's virtual environment, and projects installed there as editable.
    pub(super) fn virtual_environment(&mut self, program: &str) {
        let home = parent(parent(program));
        if self.disk.kind(&join(home, "pyvenv.cfg")).is_none() {
            return;
        }
        let (disk, libraries) = (self.disk, join(home, "lib"));
        self.add(Load::Tree, &libraries);
        for version in disk.entries(&libraries) {
            let site = format!("{libraries}/{}/site-packages", version.name);
            for entry in disk.entries(&site).iter().filter(|it| has_extension(&it.name, &["pth"])) {
                let text = self.open(&join(&site, &entry.name)).unwrap_or_default();
                for folder in text.lines().filter(|line| line.starts_with('/')) {
                    self.python_modules(folder, String::new());
                }
            }
        }
    }

    fn node_script(&mut self, file: &str) {
        self.here_and_above(parent(file), &["node_modules"], Load::Tree);
        if Path::new(file).iter().any(|part| part == "node_modules") {
            return;
        }
        self.add(Load::Beside, parent(file));
        for folder in Path::new(file).ancestors().skip(1).filter_map(Path::to_str) {
            self.add(Load::File, &join(folder, "package.json"));
            if self.disk.kind(&join(folder, "package.json")).is_some() {
                break;
            }
        }
        let mut waiting = vec![file.to_owned()];
        while let Some(file) = waiting.pop() {
            for name in relative_imports(&self.open(&file).unwrap_or_default()) {
                // TypeScript imports `a.ts` as `a.js`.
                let stem = join(parent(&file), name.strip_suffix(".js").unwrap_or(name));
                for ending in NODE_ENDINGS {
                    let Ok(path) = self.disk.resolve(&format!("{stem}{ending}")) else { continue };
                    if self.disk.kind(&path) != Some(FileKind::Folder) {
                        self.add(Load::File, &path);
                        waiting.push(path);
                    }
                }
            }
        }
    }

    pub(super) fn shell_script(&mut self, file: &str, invocation: &Invocation) {
        self.add(Load::File, file);
        if let Some(text) = self.open(file) {
            self.shell(&text, parent(file), invocation);
        }
    }

    /// An unknown variable at the start of a path is taken for `folder`, the script's own.
    pub(super) fn shell(&mut self, text: &str, folder: &str, invocation: &Invocation) {
        let mut invocation = invocation.clone();
        let home = invocation.variables.get("HOME").cloned().or_else(|| self.disk.home());
        let expand = |word: String| {
            let at_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|it| word.strip_prefix(it));
            match (at_home.zip(home.as_ref()), word.strip_prefix('$').and(word.rsplit('$').next()))
            {
                (Some((rest, home)), _) => join(home, rest),
                (_, Some(rest)) => match rest.split_once('/') {
                    Some((_, rest)) => join(folder, rest),
                    None => word,
                },
                _ => word,
            }
        };
        for words in commands(text) {
            let is_keyword = |word: &String| {
                ["if", "then", "else", "do", "export", "{"].contains(&word.as_str())
            };
            let words: Vec<_> = words.into_iter().skip_while(is_keyword).map(expand).collect();
            match words.as_slice() {
                [cd, to] if cd == "cd" && to.starts_with('$') => invocation.cwd = folder.into(),
                [cd, to] if cd == "cd" => invocation.cwd = join(&invocation.cwd, to),
                [dot, file, ..] if dot == "." => {
                    self.shell_script(&join(&invocation.cwd, file), &invocation)
                }
                [exec, rest @ ..] if exec == "exec" => self.command(rest, &invocation),
                _ => self.command(&words, &invocation),
            }
        }
    }
}

/// The quoted names after `import`, `from` and `require` that start with a dot.
fn relative_imports(text: &str) -> impl Iterator<Item = &str> {
    let pieces = || text.split(['"', '\'', '`']);
    pieces().zip(pieces().skip(1)).filter_map(|(before, name)| {
        let before = before.trim_end_matches(|c: char| c == '(' || c.is_whitespace());
        let imports = ["import", "from", "require"].iter().any(|word| before.ends_with(word));
        (imports && name.starts_with('.')).then_some(name)
    })
}

/// The words of each simple command in shell text, without their quotes.
fn commands(text: &str) -> Vec<Vec<String>> {
    let (mut commands, mut words, mut word) = (Vec::new(), Vec::new(), String::new());
    let text = text.replace("\\\n", " ") + "\n";
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            '"' | '\'' => word.extend(chars.by_ref().take_while(|other| *other != c)),
            '\\' => word.extend(chars.next()),
            '#' if word.is_empty() => {
                chars.find(|c| *c == '\n');
                commands.push(std::mem::take(&mut words));
            }
            ' ' | '\t' | '\n' | ';' | '&' | '|' => {
                words.extend((!word.is_empty()).then(|| std::mem::take(&mut word)));
                if !matches!(c, ' ' | '\t') {
                    commands.push(std::mem::take(&mut words));
                }
            }
            _ => word.push(c),
        }
    }
    commands
}
