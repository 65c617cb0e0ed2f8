//! Finds and reads a project's Python files and notebooks.

use std::path::{Path, PathBuf};

use leastwise_review::project::Source;
use serde::Deserialize;
use serde_json::value::RawValue;
use walkdir::{DirEntry, WalkDir};

use super::Unread;
use crate::Error;

/// Large, since a notebook holds its pictures.
const MAX_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct Files {
    pub sources: Vec<Source>,
    pub unread: Vec<Unread>,
    /// For each source that is a notebook, the line of the file for each line of its code.
    lines: Vec<Vec<usize>>,
}

impl Files {
    pub fn place(&self, source: usize, line: usize) -> (String, usize) {
        let path = self.sources.get(source).map(|source| source.path.clone());
        let in_file = self.lines.get(source).and_then(|lines| lines.get(line - 1));
        (path.unwrap_or_default(), in_file.copied().unwrap_or(line))
    }
}

/// Links are followed only where `root` is one.
pub fn read(root: &Path, exclude: &[PathBuf]) -> Result<Files, Error> {
    let is_file = root.metadata().map_err(|cause| Error::file(root, cause))?.is_file();
    let is_wanted = |entry: &DirEntry| {
        entry.depth() == 0
            || !is_foreign(entry) && !exclude.iter().any(|e| entry.path().ends_with(e))
    };
    let shown = |path: &Path| path.strip_prefix(".").unwrap_or(path).to_string_lossy().into_owned();
    let mut files = Files::default();
    for entry in WalkDir::new(root).sort_by_file_name().into_iter().filter_entry(is_wanted) {
        let (path, code) = match entry {
            Ok(entry) if is_file || is_python(&entry) => (shown(entry.path()), code(entry.path())),
            Ok(_) => continue,
            Err(error) => (shown(error.path().unwrap_or(root)), Err("can't be listed".into())),
        };
        match code {
            Ok((text, lines)) => {
                files.sources.push(Source { path, text });
                files.lines.push(lines);
            }
            Err(reason) => files.unread.push(Unread { path, line: 1, reason }),
        }
    }
    Ok(files)
}

fn is_python(entry: &DirEntry) -> bool {
    entry.file_type().is_file()
        && entry.path().extension().is_some_and(|e| e == "py" || e == "ipynb")
}

/// Hidden folders, installed packages, and virtual environments under any name.
fn is_foreign(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    entry.file_type().is_dir()
        && (name.starts_with('.')
            || ["node_modules", "site-packages"].contains(&&*name)
            || ["pyvenv.cfg", "conda-meta"].iter().any(|mark| entry.path().join(mark).exists()))
}

fn code(path: &Path) -> Result<(String, Vec<usize>), String> {
    if path.metadata().is_ok_and(|file| file.len() > MAX_BYTES) {
        return Err("is too long to review (over 64 MiB)".into());
    }
    let bytes = std::fs::read(path).map_err(|cause| format!("can't be read: {cause}"))?;
    // Another encoding differs only in strings and comments.
    let text = String::from_utf8_lossy(&bytes);
    match path.extension().is_some_and(|extension| extension == "ipynb") {
        true => {
            notebook(text.trim_start_matches('\u{feff}')).map_err(|_| "isn't a notebook".into())
        }
        false => Ok((text.into_owned(), Vec::new())),
    }
}

#[derive(Deserialize)]
struct Notebook<'a> {
    #[serde(borrow)]
    cells: Vec<Cell<'a>>,
}

#[derive(Deserialize)]
struct Cell<'a> {
    cell_type: String,
    #[serde(borrow)]
    source: &'a RawValue,
}

/// Joins the code cells, without IPython's own commands.
fn notebook(json: &str) -> serde_json::Result<(String, Vec<usize>)> {
    let ends: Vec<_> = json.match_indices('\n').map(|(at, _)| json.as_ptr().addr() + at).collect();
    let (mut code, mut lines) = (String::new(), Vec::new());
    let cells = serde_json::from_str::<Notebook>(json)?.cells;
    for Cell { source, .. } in cells.into_iter().filter(|cell| cell.cell_type == "code") {
        let mut is_continued = false;
        'cell: for piece in serde_json::from_str(source.get()).unwrap_or_else(|_| vec![source]) {
            let place = ends.partition_point(|&end| end < piece.get().as_ptr().addr()) + 1;
            for line in serde_json::from_str::<String>(piece.get())?.lines() {
                let (indent, rest) = line.split_at(line.len() - line.trim_start().len());
                let is_command = match rest.as_bytes() {
                    [b'%', b'%', ..]
                        if rest.starts_with("%%time") || rest.starts_with("%%capture") =>
                    {
                        true
                    }
                    [b'%', b'%', ..] => break 'cell,
                    [b'%', next, ..] => next.is_ascii_alphabetic(),
                    [b'!', next, ..] => *next != b'=',
                    _ => rest.starts_with("pip install "),
                };
                match (is_continued, is_command) {
                    (true, _) => code.push('\n'),
                    (_, true) => code.extend([indent, "pass\n"]),
                    _ => code.extend([line, "\n"]),
                }
                is_continued = (is_continued || is_command) && line.ends_with('\\');
                lines.push(place);
            }
        }
    }
    Ok((code, lines))
}
