//! `under` and `except`, on paths that are already resolved.

use std::path::{Component, Path};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::{Failure, require};

pub(super) fn check(path: &str, roots: &[String], except: Option<&Except>) -> Result<(), Failure> {
    let path = Path::new(path);
    require(path.is_absolute(), "is a relative path, and must be absolute")?;
    require(!path.components().any(|part| part == Component::ParentDir), "holds `..`")?;
    let inside: Vec<&Path> = roots.iter().filter_map(|root| path.strip_prefix(root).ok()).collect();
    require(!inside.is_empty(), "is outside the permitted folders")?;
    let excepted = |except: &Except| inside.iter().any(|relative| except.covers(path, relative));
    require(!except.is_some_and(excepted), "is excepted from the permitted folders")
}

/// Whether `path` is `folder` or lies in it. Letter case is ignored, as some disks ignore it, so
/// this is for refusing only.
pub fn may_be_within(path: &str, folder: &str) -> bool {
    Path::new(&path.to_lowercase()).starts_with(folder.to_lowercase())
}

/// Globs that read as in `.gitignore`: one without a slash matches at any depth, and one that
/// matches a folder covers its contents.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Vec<Entry>", into = "Vec<Entry>")]
pub struct Except {
    pub(super) sources: Vec<Entry>,
    globs: GlobSet,
    /// The folders on the way to what `globs` match.
    above: GlobSet,
}

impl Except {
    /// Whether moving this folder, or moving one to here, would carry files across the boundary.
    pub(crate) fn lies_beneath(&self, path: &str, roots: &[String]) -> bool {
        let mut inside = roots.iter().filter_map(|root| Path::new(path).strip_prefix(root).ok());
        self.above.is_match(path)
            || inside.any(|relative| self.above.is_match(Path::new("@").join(relative)))
    }

    pub(crate) fn covers_under(&self, path: &Path, roots: &[String]) -> bool {
        let mut inside = roots.iter().filter_map(|root| path.strip_prefix(root).ok());
        inside.any(|relative| self.covers(path, relative))
    }

    /// Whether a glob matches this very path, whatever the folders above it.
    pub(crate) fn names(&self, path: &Path, roots: &[String]) -> bool {
        let mut inside = roots.iter().filter_map(|root| path.strip_prefix(root).ok());
        self.sources.iter().any(|it| it.glob().starts_with('/')) && self.globs.is_match(path)
            || inside.any(|relative| self.matches(&Path::new("@").join(relative)))
    }

    /// Whether it has each glob that `other` has, and spares no more.
    pub fn includes(&self, other: &Self) -> bool {
        other.sources.iter().all(|entry| self.sources.iter().any(|own| own.includes(entry)))
    }

    fn covers(&self, absolute: &Path, relative: &Path) -> bool {
        let absolutes = absolute.ancestors().take(relative.components().count());
        let relatives = relative.ancestors().filter(|path| !path.as_os_str().is_empty());
        // The relative spelling gets a marker in place of the root, so that a glob for any depth
        // never matches a folder above the root.
        absolutes
            .map(Path::to_path_buf)
            .chain(relatives.map(|path| Path::new("@").join(path)))
            .any(|path| self.matches(&path))
    }

    fn matches(&self, path: &Path) -> bool {
        let sparing = |entry: &Entry| matches!(entry, Entry::Sparing(it) if it.matches(path));
        self.globs.is_match(path) || self.sources.iter().any(sparing)
    }
}

impl PartialEq for Except {
    fn eq(&self, other: &Self) -> bool {
        self.sources == other.sources
    }
}

impl std::fmt::Debug for Except {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.sources.fmt(formatter)
    }
}

impl TryFrom<Vec<Entry>> for Except {
    type Error = globset::Error;

    fn try_from(sources: Vec<Entry>) -> Result<Self, Self::Error> {
        let (mut globs, mut above) = (GlobSetBuilder::new(), GlobSetBuilder::new());
        let compile = |glob: &str| {
            GlobBuilder::new(glob).literal_separator(true).case_insensitive(true).build()
        };
        for source in &sources {
            let Entry::Glob(source) = source else { continue };
            let glob = source.trim_end_matches('/');
            let glob = match glob.strip_prefix("./") {
                Some(rest) => format!("@/{rest}"),
                None if glob.starts_with('/') => glob.into(),
                None if glob.contains('/') => format!("@/{glob}"),
                None => format!("@/**/{glob}"),
            };
            // `secrets/**` covers `secrets` too, or the folder could be moved out from under it.
            for glob in [glob.as_str(), glob.trim_end_matches("/**").trim_end_matches("/*")] {
                globs.add(compile(glob)?);
            }
            let folders = Path::new(&glob).ancestors().skip(1).filter_map(Path::to_str);
            for folder in folders.filter(|folder| !["", "@", "@/**"].contains(folder)) {
                above.add(compile(folder)?);
            }
        }
        Ok(Self { sources, globs: globs.build()?, above: above.build()? })
    }
}

impl From<Except> for Vec<Entry> {
    fn from(except: Except) -> Self {
        except.sources
    }
}
