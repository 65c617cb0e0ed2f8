//! A server on stdio: keeping the secrets in its environment and its arguments out of the policy.

use std::path::Path;
use std::sync::LazyLock;

use leastwise_core::text::fixed_regex;
use leastwise_engine::base::{disk, words::is_setting as names_setting};
use regex::Regex;
use serde_json::Value;

use super::{Endpoint, Reader, Setting, Start};
use crate::authoring::init::launcher::{Launcher, existing};
use crate::authoring::init::secrecy::{holds_secret, is_secret_name, is_setting};
use crate::authoring::init::shell_word;
use crate::authoring::init::variables::{self, Reference};
use crate::authoring::init::workdir;

type Env = Vec<(String, Setting)>;

impl Reader<'_> {
    pub(super) fn command(
        &mut self,
        program: &str,
        entry: &Value,
    ) -> Result<(Endpoint, Launcher, Start), String> {
        let cwd = entry.get("cwd").filter(|cwd| cwd.is_string()).map(|cwd| self.text(cwd));
        let is_chosen = cwd.is_some();
        let cwd = variables::expand(cwd.as_deref().unwrap_or("."))?;
        let cwd = existing(&cwd, self.project).ok_or("the folder that it runs in is missing")?;
        let words = self.words(program, entry, &cwd)?;
        let launcher = Launcher::of(&words, &cwd);

        let given = self.pairs(entry, "env")?;
        let mut env: Env = given
            .iter()
            .map(|(name, value)| (name.clone(), self.setting(name, value, &cwd)))
            .collect();
        let mut inherited: Vec<String> = launcher.inherited().map(String::from).collect();
        inherited.extend(launcher.forwarded.iter().cloned());
        inherited.retain(|name| given.iter().all(|(given, _)| given != name));
        let is_secret = |name: &mut String| {
            is_secret_name(name) && std::env::var(name).is_ok_and(|value| !value.is_empty())
        };
        for name in inherited.extract_if(.., is_secret) {
            env.push((name.clone(), Setting::Secret(name)));
        }

        let hidden = self.hide_arguments(&words, &given, &launcher, &cwd, &mut env);
        let cwd = disk::resolve(&cwd).map_err(|error| error.to_string())?;
        let folder = Path::new(&cwd);
        let (code, searches) =
            (workdir::code(&words, &given, folder), !workdir::ignores_folder(&words));
        let lives_here = code.iter().any(|path| path.starts_with(folder))
            || workdir::installed_package(&words, folder).is_some();
        let at_root = searches.then(|| Endpoint::Command {
            words: command_line(workdir::anchored(&words, folder), &hidden),
            env: anchored(&env, &given, folder),
            inherited: inherited.clone(),
            cwd: workdir::ROOT.into(),
        });
        let endpoint =
            Endpoint::Command { words: command_line(words, &hidden), env, inherited, cwd };
        let start = Start { at_root, is_chosen, lives_here, searches, code, ..Start::default() };
        Ok((endpoint, launcher, start))
    }

    /// The program and its arguments. A reference to a path is filled in, since rules name it too.
    fn words(&self, program: &str, entry: &Value, cwd: &Path) -> Result<Vec<String>, String> {
        let program = self.text(&program.into());
        // Cursor takes a whole command line here.
        let mut words = match existing(&program, cwd).is_some() || program.contains(['"', '\'']) {
            true => vec![program],
            false => program.split_whitespace().map(String::from).collect(),
        };
        let first = words.first_mut().ok_or("its `command` is empty")?;
        *first = variables::expand(first)?;
        if first.contains('/') {
            let path = existing(first, cwd).unwrap_or_else(|| cwd.join(&*first));
            *first = std::path::PathBuf::from_iter(path.components()).to_string_lossy().into();
        }
        let arguments = match entry.get("args") {
            None | Some(Value::Null) => &Vec::new(),
            Some(value) => value.as_array().ok_or("its `args` is not a list")?,
        };
        words.extend(arguments.iter().map(|argument| {
            let word = self.text(argument);
            variables::expand(&word)
                .ok()
                .filter(|path| existing(path, cwd).is_some())
                .unwrap_or(word)
        }));
        Ok(words)
    }

    fn setting(&mut self, name: &str, value: &str, cwd: &Path) -> Setting {
        let is_path = value.contains('/') && existing(value, cwd).is_some()
            || value.split(':').all(|part| part.starts_with('/'))
                && value.split(':').any(|part| Path::new(part).exists());
        let is_literal = !value.contains("${");
        let is_switch = ["", "true", "false"].contains(&value.trim());
        if is_literal && (is_path || is_switch || is_plain(name, value)) {
            return Setting::Plain(value.into());
        }
        let is_secret = is_secret_name(name) || is_secret_text(value);
        if is_literal && !is_secret && is_setting(value) {
            return Setting::Plain(value.into());
        }
        // An empty secret would stop the gateway, and this one is optional.
        let may_be_empty = value.ends_with(":-}");
        if is_secret && !may_be_empty {
            return Setting::Secret(self.variable(name, value));
        }
        if self.shared.claim(name, value) {
            self.own.insert(name.into(), value.into());
            return Setting::Passed;
        }
        Setting::Renamed(self.variable(name, value))
    }

    /// A policy's `command` takes no variables, so where it needs one, a shell fills it in. Returns
    /// the shell's text for each word that does.
    fn hide_arguments(
        &mut self,
        words: &[String],
        given: &[(String, String)],
        launcher: &Launcher,
        cwd: &Path,
        env: &mut Env,
    ) -> Vec<Option<String>> {
        static LABELLED: LazyLock<Regex> =
            LazyLock::new(|| fixed_regex(r"(?s)^((?:--env=)?([\w.-]+)(?:=|: *))([^/].*|/[^/].*)$"));
        let known: Vec<String> = self.own.values().filter(|v| v.len() >= 8).cloned().collect();
        let mut hidden = Vec::new();
        for (before, word) in [""].into_iter().chain(words.iter().map(String::as_str)).zip(words) {
            let (head, label, value) = match LABELLED.captures(word).map(|found| found.extract()) {
                Some((_, [head, label, value])) if !is_secret_option(before) => {
                    (head, label, value)
                }
                _ if before.starts_with('-') && !before.contains('=') && !word.starts_with('-') => {
                    ("", before, word.as_str())
                }
                _ => ("", "arg", word.as_str()),
            };
            // The server expands a reference to its own `env` itself, as `mcp-remote` does.
            let is_own = |reference: Reference| {
                given.iter().any(|(name, text)| name == reference.name() && !text.contains("${"))
            };
            let is_literal = Reference::all(value).all(is_own);
            let is_secret = match is_literal && value.contains("${") {
                true => holds_secret(&variables::without_references(value)),
                false => {
                    is_secret_name(label) && !["true", "false"].contains(&value)
                        || is_secret_text(value)
                        || holds_secret(word) && !is_secret_name(label)
                }
            };
            let is_doubtful = known.iter().any(|other| word.contains(other))
                || launcher.in_container && ["-e", "--env"].contains(&before) && !head.is_empty()
                || ["-p", "-k", "-t"].contains(&label)
                    && !launcher.in_container
                    && !launcher.downloads;
            let is_path = existing(value, cwd).is_some()
                || launcher.folders.iter().any(|folder| word.contains(folder))
                    && launcher.in_container
                    && !is_secret_name(label);
            if is_path
                || is_plain(label, value)
                || is_literal && !is_secret && (!is_doubtful || is_setting(value))
            {
                hidden.push(None);
                continue;
            }
            // Base64 ends in `=`, so what looked like a label can be the secret itself.
            let (head, label, value) = match holds_secret(label) {
                true => ("", "arg", word.as_str()),
                false => (head, label, value),
            };
            let name = self.variable(&self.named(label), value);
            let head = if head.is_empty() { String::new() } else { shell_word(head) };
            hidden.push(Some(format!("{head}\"${name}\"")));
            let is_secret = is_secret && !value.ends_with(":-}");
            let setting = if is_secret { Setting::Secret(name.clone()) } else { Setting::Passed };
            if env.iter().all(|(other, _)| *other != name) {
                env.push((name, setting));
            }
        }
        hidden
    }
}

fn command_line(words: Vec<String>, hidden: &[Option<String>]) -> Vec<String> {
    if hidden.iter().all(Option::is_none) {
        return words;
    }
    let script = words.iter().zip(hidden).map(|(word, hidden)| match hidden {
        Some(text) => format!(" {text}"),
        None => format!(" {}", shell_word(word)),
    });
    vec!["sh".into(), "-c".into(), format!("exec{}", String::from_iter(script))]
}

/// The variables, with each relative path spelt out. A secret stays out of the policy.
fn anchored(env: &Env, given: &[(String, String)], cwd: &Path) -> Env {
    let path = |name: &str, setting: &Setting| {
        let (_, value) = given.iter().find(|(other, _)| other == name)?;
        let path = workdir::anchored_variable(name, value, cwd)?;
        (!matches!(setting, Setting::Secret(_)) || Path::new(&path).exists()).then_some(path)
    };
    let each = env.iter().map(|(name, setting)| {
        (name.clone(), path(name, setting).map_or_else(|| setting.clone(), Setting::Plain))
    });
    each.collect()
}

/// Whether something with a secret's name is only a setting.
fn is_plain(name: &str, value: &str) -> bool {
    is_secret_name(name) && names_setting(name, value) && !holds_secret(value)
}

fn is_secret_option(word: &str) -> bool {
    word.starts_with('-')
        && !word.contains('=')
        && !word.starts_with("--no-")
        && is_secret_name(word)
}

/// By its own looks, or by the name or the present value of a variable in it.
fn is_secret_text(text: &str) -> bool {
    let expanded = variables::expand(text).unwrap_or_else(|_| variables::without_references(text));
    Reference::all(text).any(|reference| is_secret_name(reference.name()))
        || holds_secret(&expanded)
}
