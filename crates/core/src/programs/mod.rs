//! The files that git and other commands load code from. They are found by reading, never by
//! running anything.

mod command;
pub mod git;
pub mod git_config;
mod script;

use std::collections::BTreeSet;
use std::path::Path;

use crate::Disk;
use crate::constraint::path::may_be_within;
pub(crate) use command::Scan;

const PYTHON: &[&str] = &["py", "pyc", "pyd", "pyw", "pyz", "so"];
const JAVASCRIPT: &[&str] = &["cjs", "cts", "js", "jsx", "mjs", "mts", "node", "ts", "tsx", "wasm"];
#[rustfmt::skip]
const OTHER_CODE: &[&str] = &[
    "bash", "c", "class", "cs", "csproj", "dll", "dylib", "ex", "exs", "go", "gradle", "groovy",
    "h", "jar", "java", "kt", "kts", "lua", "mk", "php", "pl", "pm", "ps1", "rb", "rs", "sh",
    "swift", "zsh",
];
#[rustfmt::skip]
const BUILD_FILES: &[&str] = &[
    "cargo.lock", "cargo.toml", "entry_points.txt", "gemfile", "gnumakefile", "go.mod", "go.sum",
    "go.work", "justfile", "makefile", "package.json", "pom.xml", "pyproject.toml", "setup.cfg",
    "tsconfig.json",
];

/// A place that code is loaded from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Load {
    File(String),
    /// Everything beneath a folder.
    Tree(String),
    /// The files directly in a folder, as on `PATH`.
    Programs(String),
    /// The source files directly in a folder.
    Beside(String),
    /// The source and build files beneath a folder.
    Sources(String),
    /// Python's modules and packages in a folder. A folder there that has no `__init__.py` counts
    /// only if it is among these imported names.
    Modules(String, BTreeSet<String>),
}

impl Load {
    pub fn path(&self) -> &str {
        let (Self::File(path)
        | Self::Tree(path)
        | Self::Programs(path)
        | Self::Beside(path)
        | Self::Sources(path)
        | Self::Modules(path, _)) = self;
        path
    }

    /// Whether writing at a path could change what is loaded. If the tool `moves`, the path may be
    /// a folder with anything in it.
    pub fn covers(&self, path: &str, moves: bool, disk: &dyn Disk) -> bool {
        if moves && may_be_within(self.path(), path) {
            return true;
        }
        if !may_be_within(path, self.path()) {
            return false;
        }
        let depth = Path::new(self.path()).iter().count();
        let inside: Vec<_> =
            Path::new(path).iter().skip(depth).filter_map(|it| it.to_str()).collect();
        let name = inside.last().copied().unwrap_or_default();
        let is_code = || [PYTHON, JAVASCRIPT, OTHER_CODE].iter().any(|it| has_extension(name, it));
        match (self, inside.as_slice()) {
            (Self::Tree(_), _) | (Self::File(_), []) | (Self::Programs(_), [_]) => true,
            (Self::Beside(_), [_]) => is_code(),
            (Self::Sources(_), [_, ..]) => {
                moves || is_code() || BUILD_FILES.contains(&name.to_lowercase().as_str())
            }
            // Libraries load the plug-ins that a package's metadata names.
            (Self::Modules(..), [first, ..])
                if has_extension(first, &["dist-info", "egg-info"]) =>
            {
                true
            }
            (Self::Modules(..), [_]) => has_extension(name, PYTHON) || moves && !name.contains('.'),
            (Self::Modules(folder, imported), [first, second, ..]) => {
                (moves || has_extension(name, PYTHON))
                    && (second.to_lowercase().starts_with("__init__.")
                        || *first == "__pycache__"
                        || imported.contains(*first)
                        || disk.kind(&format!("{folder}/{first}/__init__.py")).is_some())
            }
            _ => false,
        }
    }
}

fn has_extension(name: &str, extensions: &[&str]) -> bool {
    name.rsplit_once('.').is_some_and(|(_, it)| extensions.contains(&it.to_lowercase().as_str()))
}

/// `path` as seen from `folder`, without `.` parts.
pub fn join(folder: &str, path: &str) -> String {
    let joined: std::path::PathBuf = Path::new(folder).join(path).components().collect();
    joined.to_string_lossy().into_owned()
}

pub(crate) fn parent(path: &str) -> &str {
    Path::new(path).parent().and_then(Path::to_str).unwrap_or("/")
}
