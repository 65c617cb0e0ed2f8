//! The host's symbolic links that a sandbox needs, so that a path can be spelled as it is outside.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use leastwise_core::policy::sandbox::Mount;

/// Those that lead from the names of these mounts to them. A link shows nothing by itself.
pub fn to_mounts(mounts: &[Mount]) -> Vec<(PathBuf, PathBuf)> {
    let alias = |mount: &Mount| {
        let alias = PathBuf::from(mount.alias.as_ref()?);
        (alias.canonicalize().ok()? == Path::new(&mount.path)).then_some(alias)
    };
    on_the_way(mounts.iter().filter_map(alias))
}

/// Each link that is followed on the way to one of these paths, with where it leads in the end.
pub fn on_the_way(paths: impl Iterator<Item = PathBuf>) -> Vec<(PathBuf, PathBuf)> {
    let (mut paths, mut found) = (Vec::from_iter(paths), BTreeMap::new());
    let follow = |link: &Path| {
        let (name, folder) = (link.file_name()?, link.parent()?);
        let next = folder.join(name).read_link().ok()?;
        let folder = folder.canonicalize().ok()?;
        Some((folder.join(name), link.canonicalize().ok()?, folder.join(next)))
    };
    while let Some(path) = paths.pop() {
        for (at, end, next) in path.ancestors().filter_map(follow) {
            if found.insert(at, end).is_none() {
                paths.push(next);
            }
        }
    }
    found.into_iter().collect()
}
