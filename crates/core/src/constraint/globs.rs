//! An `except`, restated from another folder than the one that it was written for.

use std::collections::BTreeSet;
use std::path::Path;

use globset::GlobBuilder;

use super::entry::Entry;
use super::{Constraint, path};

/// How many globs the braces of one glob may stand for.
const MAX_ALTERNATIVES: usize = 256;

impl Constraint {
    /// Whether a path lies in its folders, and is excepted from them.
    pub fn excepts(&self, file: &str) -> bool {
        let roots = self.under.as_deref().unwrap_or_default();
        path::check(file, roots, None).is_ok()
            && path::check(file, roots, self.except.as_ref()).is_err()
    }

    /// What it excepts beneath a folder, as globs without braces that start from that folder. Each
    /// covers the contents of what it matches. Braces with too many choices except everything, and
    /// the names that a `but` spares are covered too.
    pub fn excepted_beneath(&self, folder: &str) -> BTreeSet<String> {
        self.restated(folder, self.entries().map(|entry| entry.glob().into()).collect())
    }

    /// The same with those names left alone, which takes many more globs.
    pub fn excepted_exactly_beneath(&self, folder: &str) -> BTreeSet<String> {
        self.restated(folder, self.entries().flat_map(Entry::spelt_out).collect())
    }

    /// The names that a `but` spares from one of its globs.
    pub fn spared(&self) -> impl Iterator<Item = &String> {
        self.entries().flat_map(Entry::spared)
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.except.iter().flat_map(|except| &except.sources)
    }

    fn restated(&self, folder: &str, sources: Vec<String>) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        for root in self.under.iter().flatten() {
            for source in &sources {
                let source = source.trim_end_matches('/');
                let start = if source.contains('/') { "" } else { "**/" };
                let glob = format!("{start}{}", source.strip_prefix("./").unwrap_or(source));
                for glob in alternatives(glob).unwrap_or_else(|| vec!["**".into()]) {
                    // `secrets/**` covers `secrets` too, unless that is the root.
                    let bare = glob.trim_end_matches("/**").trim_end_matches("/*");
                    for glob in [bare].into_iter().chain(glob.starts_with('/').then_some(&*glob)) {
                        found.extend(restate(glob, Path::new(root), Path::new(folder)));
                    }
                }
            }
        }
        found
    }
}

/// A glob that matches this text alone.
pub fn literal(text: &str) -> String {
    let escape = |c| "*?[]{}\\".contains(c).then_some('\\').into_iter().chain([c]);
    text.chars().flat_map(escape).collect()
}

fn restate(glob: &str, root: &Path, folder: &Path) -> Vec<String> {
    let parts: Vec<&str> = glob.split('/').filter(|part| !part.is_empty()).collect();
    match (folder.strip_prefix(root), root.strip_prefix(folder)) {
        (Err(_), Err(_)) => Vec::new(),
        _ if glob.starts_with('/') => {
            follow(&parts, folder.iter().skip(1), root.iter().skip(1).count())
        }
        (Ok(way), _) => follow(&parts, way.iter(), 0),
        (_, Ok(way)) => vec![format!("{}/{}", literal(&way.to_string_lossy()), parts.join("/"))],
    }
}

/// What is left of a glob after these folders. A match of the first `above` of them doesn't count,
/// since nothing at or above a root is excepted.
fn follow<'a>(
    parts: &[&str],
    folders: impl Iterator<Item = &'a std::ffi::OsStr>,
    above: usize,
) -> Vec<String> {
    let mut places = BTreeSet::from([0]);
    for (depth, folder) in folders.enumerate() {
        let mut next = BTreeSet::new();
        while let Some(place) = places.pop_first() {
            match parts.get(place) {
                Some(&"**") => drop((next.insert(place), places.insert(place + 1))),
                Some(part) if matches(part, folder) => drop(next.insert(place + 1)),
                _ => {}
            }
        }
        if next.remove(&parts.len()) && depth >= above {
            return vec!["**".into()];
        }
        places = next;
    }
    let rests = places.into_iter().filter_map(|place| parts.get(place..));
    rests.filter(|rest| !rest.is_empty()).map(|rest| rest.join("/")).collect()
}

fn matches(part: &str, name: &std::ffi::OsStr) -> bool {
    if !part.contains(['*', '?', '[', '\\']) {
        return name.eq_ignore_ascii_case(part);
    }
    let glob = GlobBuilder::new(part).case_insensitive(true).build();
    glob.map_or(true, |glob| glob.compile_matcher().is_match(name))
}

/// The globs that `a.{pem,key}` stands for, unless there are too many.
fn alternatives(glob: String) -> Option<Vec<String>> {
    let (mut waiting, mut done) = (vec![glob], Vec::new());
    while let Some(glob) = waiting.pop() {
        let cuts = innermost_braces(&glob);
        let (Some(open), Some(close)) = (cuts.first(), cuts.last()) else {
            done.push(glob);
            continue;
        };
        let (before, after) = (glob.get(..*open)?, glob.get(close + 1..)?);
        for (start, end) in cuts.iter().zip(cuts.iter().skip(1)) {
            waiting.push(format!("{before}{}{after}", glob.get(start + 1..*end)?));
        }
        if waiting.len() + done.len() > MAX_ALTERNATIVES {
            return None;
        }
    }
    Some(done)
}

/// The positions of the first `}`, of its `{`, and of the commas between them.
fn innermost_braces(glob: &str) -> Vec<usize> {
    let (mut cuts, mut chars) = (Vec::new(), glob.char_indices().peekable());
    while let Some((at, c)) = chars.next() {
        match c {
            '\\' => drop(chars.next()),
            '[' => {
                // The first member of a class may be `]`.
                chars.next_if(|(_, c)| matches!(c, '!' | '^'));
                chars.next();
                chars.find(|(_, c)| *c == ']');
            }
            '{' => cuts = vec![at],
            ',' if !cuts.is_empty() => cuts.push(at),
            '}' if !cuts.is_empty() => return [cuts, vec![at]].concat(),
            _ => {}
        }
    }
    Vec::new()
}
