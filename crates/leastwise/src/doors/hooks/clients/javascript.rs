//! Paths and white space, as a client that is written in JavaScript reads them.

use std::path::{Component, Path, PathBuf};

/// As `path.resolve`, which takes `..` back without a look at the disk.
pub fn absolute(folder: &str, path: &str) -> String {
    let mut whole = PathBuf::new();
    for part in Path::new(folder).join(path).components() {
        match part {
            Component::ParentDir => drop(whole.pop()),
            part => whole.push(part),
        }
    }
    whole.to_string_lossy().into_owned()
}

pub fn is_space(character: char) -> bool {
    character == '\u{feff}' || character.is_whitespace() && character != '\u{85}'
}
