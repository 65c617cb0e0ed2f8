//! Making a relative path absolute, as its server would. The absolute path is what is checked and
//! forwarded, so a wrong guess here can name the wrong file, but never one that wasn't checked.

use std::convert::Infallible;
use std::path::Path;

use serde_json::Value;

use super::Call;
use super::arguments::MAX_PATHS;
use crate::constraint::selector::{Found, Selector};
use crate::policy::{Endpoint, PathBase, Server, Setting, Tool};
use crate::{Disk, FileKind};

impl Call {
    pub(super) fn join_relative_paths(&mut self, server: &Server, tool: &Tool, disk: &dyn Disk) {
        let has_base = |path: &&Selector| tool.relative_to.iter().any(|(it, _)| it == *path);
        let (mut folders, mut count) = (None, 0);
        for selector in tool.of_kind("path").filter(|path| !has_base(path)) {
            self.respell(selector, |path| {
                count += 1;
                if Path::new(path).is_absolute() || has_drive(path) || count > MAX_PATHS {
                    return None;
                }
                let base = server.relative_paths?;
                at_home(path, server, disk).or_else(|| {
                    within(folders.get_or_insert_with(|| bases(base, server, disk)), path, disk)
                })
            });
        }
        for (selector, base) in &tool.relative_to {
            let [Found::Value(Value::String(base))] = base.select(&self.args)[..] else { continue };
            let base = base.clone();
            self.respell(selector, |path| Some(join(&base, path)));
        }
    }

    fn respell(&mut self, selector: &Selector, mut spell: impl FnMut(&str) -> Option<String>) {
        let Ok(()) = selector.edit(&mut self.args, &mut |value| {
            if let Some(path) = value.as_str().and_then(&mut spell) {
                *value = path.into();
            }
            Ok::<_, Infallible>(())
        });
    }
}

/// The folders that a relative path may start from, in the order in which they are tried.
fn bases(base: PathBase, server: &Server, disk: &dyn Disk) -> Vec<String> {
    let roots = server.roots.clone().filter(|it| base == PathBase::Folders && !it.is_empty());
    let Endpoint::Command { command, cwd, .. } = &server.endpoint else {
        return roots.unwrap_or_default();
    };
    let named = || {
        let is_option = |word: &str| word.starts_with('-') && word != "--";
        let pairs = command.iter().zip(command.iter().skip(1));
        let words = pairs.filter(|(before, _)| base == PathBase::Folders && !is_option(before));
        words
            .map(|(_, word)| at_home(word, server, disk).unwrap_or_else(|| join(cwd, word)))
            .filter(|path| disk.kind(path) == Some(FileKind::Folder))
            .filter_map(|path| disk.resolve(&path).ok())
            .collect()
    };
    let folders: Vec<String> = roots.unwrap_or_else(named);
    if folders.is_empty() { vec![cwd.clone()] } else { folders }
}

/// From the first folder that leaves it inside any of them, or else from the first of all.
fn within(folders: &[String], path: &str, disk: &dyn Disk) -> Option<String> {
    let is_inside = |joined: &String| {
        !path.contains("..")
            || disk
                .resolve(joined)
                .is_ok_and(|it| folders.iter().any(|folder| Path::new(&it).starts_with(folder)))
    };
    let joined = folders.iter().map(|folder| join(folder, path));
    joined.clone().find(is_inside).or_else(|| joined.clone().next())
}

fn at_home(path: &str, server: &Server, disk: &dyn Disk) -> Option<String> {
    let rest = path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
    let Endpoint::Command { env, .. } = &server.endpoint else { return Some(path.into()) };
    let home = match env.iter().find(|(name, _)| name == "HOME") {
        None => disk.environment().remove("HOME").or_else(|| disk.home()),
        Some((_, Setting::Literal(home))) => Some(home.clone()),
        Some((_, Setting::Env(name))) => disk.environment().remove(name),
        Some(_) => None,
    };
    // Without a known home it stays relative, and is refused.
    Some(home.map_or_else(|| path.into(), |home| home + rest))
}

/// Joined to a folder, `C:\notes` would make a file of that name where nobody looks for it.
fn has_drive(path: &str) -> bool {
    let rest = path.strip_prefix(|c: char| c.is_ascii_alphabetic());
    rest.is_some_and(|rest| rest == ":" || rest.starts_with(":/") || rest.starts_with(":\\"))
}

fn join(folder: &str, path: &str) -> String {
    Path::new(folder).join(path).to_string_lossy().into_owned()
}
