//! Codex's patches: which files one changes, and how.
//!
//! Codex forgives a patch much. Whatever it might read otherwise than this does is refused.

use std::path::{Component, Path, PathBuf};

use serde_json::{Value, json};

const BEGIN: &str = "*** Begin Patch";
const END: &str = "*** End Patch";
const END_OF_FILE: &str = "*** End of File";
const MOVE: &str = "*** Move to: ";
const CHANGES: [(&str, &str); 3] =
    [("*** Add File: ", "add"), ("*** Update File: ", "update"), ("*** Delete File: ", "delete")];

pub struct Patch {
    files: Vec<File>,
}

struct File {
    header: &'static str,
    change: &'static str,
    path: String,
    move_to: Option<String>,
    lines: Vec<String>,
}

impl Patch {
    /// The error is for the model, and repeats nothing of the patch.
    pub fn read(text: &str, cwd: &Path) -> Result<Self, String> {
        let lines = Vec::from_iter(text.trim().lines());
        let [BEGIN, body @ .., END] = lines.as_slice() else {
            return Err(format!("it must start with `{BEGIN}` and end with `{END}`"));
        };
        let mut patch = Self { files: Vec::new() };
        for (line, number) in body.iter().zip(2..) {
            patch.add(line, cwd).map_err(|fault| format!("line {number} {fault}"))?;
        }
        if patch.files.is_empty() { Err("it names no file".into()) } else { Ok(patch) }
    }

    /// For a command that is wholly `apply_patch <<EOF`, perhaps after `cd FOLDER &&`.
    pub fn in_command(command: &str, cwd: &Path) -> Option<Result<Self, String>> {
        let (first, rest) = command.trim().split_once('\n')?;
        let (words, mark) = first.split_once("<<")?;
        let (text, last) = rest.rsplit_once('\n')?;
        let folder = match Vec::from_iter(words.split_whitespace()).as_slice() {
            ["apply_patch" | "applypatch"] => ".",
            ["cd", folder, "&&", "apply_patch" | "applypatch"] => unquoted(folder),
            _ => return None,
        };
        let read = || Self::read(text, Path::new(&absolute(folder, cwd)?));
        (last == unquoted(mark.trim())).then(read)
    }

    fn add(&mut self, line: &str, cwd: &Path) -> Result<(), &'static str> {
        for (header, change) in CHANGES {
            if let Some(path) = line.strip_prefix(header) {
                let path = absolute(path, cwd)?;
                self.files.push(File { header, change, path, move_to: None, lines: Vec::new() });
                return Ok(());
            }
        }
        let file = self.files.last_mut().ok_or("must name a file")?;
        let is_first = file.lines.is_empty() && file.move_to.is_none();
        let is_header = |line: &str| {
            CHANGES.iter().map(|it| it.0).chain([MOVE]).any(|it| line.starts_with(it.trim_end()))
        };
        let fits = match (file.change, line.strip_prefix(MOVE)) {
            ("update", Some(path)) if is_first => {
                file.move_to = Some(absolute(path, cwd)?);
                return Ok(());
            }
            _ if is_header(line.trim_start()) => false,
            ("add", _) => line.starts_with('+'),
            ("update", _) => {
                let is_change = line.is_empty() || line.starts_with(['+', '-', ' ']);
                is_change || line.starts_with("@@") || line == END_OF_FILE
            }
            _ => false,
        };
        file.lines.push(line.into());
        fits.then_some(()).ok_or("is not in the patch format")
    }

    /// As the profile describes them. A question shows `oldText` and `newText` as a diff.
    pub fn arguments(&self) -> Value {
        let paths = self.files.iter().flat_map(|it| [Some(&it.path), it.move_to.as_ref()]);
        let edits = Vec::from_iter(self.files.iter().map(File::edit));
        json!({ "paths": Vec::from_iter(paths.flatten()), "edits": edits })
    }

    /// A command that means just this patch, to Codex and to a shell, in any folder.
    pub fn command(&self) -> String {
        let files = String::from_iter(self.files.iter().map(File::text));
        format!("apply_patch <<'PATCH'\n{BEGIN}\n{files}{END}\nPATCH")
    }
}

impl File {
    fn edit(&self) -> Value {
        let side = |other: char| {
            let lines = self.lines.iter().filter(|it| !it.starts_with([other, '*']));
            let bare = lines.map(|line| line.strip_prefix(['+', '-', ' ']).unwrap_or(line));
            Vec::from_iter(bare).join("\n")
        };
        let mut members = vec![(self.change, self.path.clone())];
        members.extend(self.move_to.clone().map(|path| ("move_to", path)));
        if !self.lines.is_empty() {
            members.extend([("oldText", side('+')), ("newText", side('-'))]);
        }
        Value::from_iter(members)
    }

    fn text(&self) -> String {
        let moved = self.move_to.iter().map(|path| format!("{MOVE}{path}\n"));
        let lines = self.lines.iter().map(|line| format!("{line}\n"));
        format!("{}{}\n{}", self.header, self.path, String::from_iter(moved.chain(lines)))
    }
}

/// Codex trims some paths, and drops `..` without following the link before it.
fn absolute(path: &str, cwd: &Path) -> Result<String, &'static str> {
    if path.is_empty() || path != path.trim() || path.starts_with('~') || path.contains('\\') {
        return Err("has a path that is empty, or has `~`, `\\` or space around it");
    }
    let mut whole = PathBuf::new();
    for part in cwd.join(path).components() {
        match part {
            Component::ParentDir if whole.is_symlink() => return Err("has `..` after a link"),
            Component::ParentDir => drop(whole.pop()),
            part => whole.push(part),
        }
    }
    let whole = whole.to_str().filter(|it| !it.contains(char::is_control));
    whole.map(String::from).ok_or("has a path with a control character")
}

fn unquoted(word: &str) -> &str {
    let within = |quote: &char| word.strip_prefix(*quote)?.strip_suffix(*quote);
    ['\'', '"'].iter().find_map(within).unwrap_or(word)
}
