//! Commands that plainly only read: a few programs, each with a few options.

use super::arguments::{Arguments, is_number};
use super::plain;
use crate::text::listed;

/// A program, its options without a value, and those with one. Its operands are files.
const FILE_READERS: [(&str, &str, &str); 6] = [
    ("cat", "-n -b -s", ""),
    ("head", "-NUMBER", "-n -c"),
    ("tail", "-NUMBER", "-n -c"),
    ("wc", "-l -w -c -m", ""),
    ("nl", "", "-b"),
    ("sort", "-n -r -u -f", ""),
];

const SEARCH_FLAGS: &str = "-n -i -l -c -v -w -x -F -H -o -q --line-number --ignore-case";
const SEARCH_VALUED: &str = "-e -A -B -C -m";

#[derive(Debug, Default)]
pub struct ReadOnly {
    pub programs: Vec<String>,
    pub reads: Vec<Read>,
}

/// What a command reads. A path is as the command spells it.
#[derive(Debug, PartialEq)]
pub enum Read {
    File(String),
    /// The names directly in a folder.
    Entries(String),
    /// The names of all that lies beneath it.
    Names(String),
    /// The text of all that lies beneath it.
    Tree(String),
    /// The names, branches and log of the repository that the command runs in.
    Repository,
}

/// `None` unless every command of the line is known to do nothing but read these.
pub fn read_only(command: &str) -> Option<ReadOnly> {
    let mut all = ReadOnly::default();
    for plain::Command { words, .. } in plain::commands(command)? {
        all.reads.extend(reads(&words)?);
        all.programs.extend(words.into_iter().next());
    }
    Some(all)
}

pub(super) fn reads(words: &[String]) -> Option<Vec<Read>> {
    let (program, words) = words.split_first()?;
    let each = |paths: &[&str], read: fn(String) -> Read| {
        Some(Vec::from_iter(paths.iter().map(|path| read((*path).into()))))
    };
    let or_here = |paths: &[&str], read| each(if paths.is_empty() { &["."] } else { paths }, read);
    // BSD's programs take all that follows an operand for a file, and GNU's don't.
    let ordered = |flags: &str, valued: &str| {
        let read = Arguments::read(words, flags, valued)?;
        let last = words.iter().skip(words.len() - read.operands.len());
        last.eq(&read.operands).then_some(read)
    };
    match program.as_str() {
        "pwd" | "true" => words.is_empty().then(Vec::new),
        "echo" => Some(Vec::new()),
        "ls" => or_here(&ordered("-l -a -A -h -1 -t -r -S -d -F", "")?.operands, Read::Entries),
        "uniq" => ordered("-c -d -u", "")?.operands.is_empty().then(Vec::new),
        "sed" => {
            let read = ordered("-n", "")?;
            let (script, files) = read.operands.split_first()?;
            let is_range = script.strip_suffix('p')?.splitn(2, ',').all(is_number);
            each(is_range.then_some(files)?, Read::File)
        }
        "grep" => {
            let read = ordered(&format!("{SEARCH_FLAGS} -r -E -h -I -s"), SEARCH_VALUED)?;
            let files = read.operands.get(usize::from(!read.has("-e"))..)?;
            if read.has("-r") { or_here(files, Read::Tree) } else { each(files, Read::File) }
        }
        "rg" => {
            let flags = format!("{SEARCH_FLAGS} -S --files --hidden --no-heading");
            let read = Arguments::read(words, &flags, &format!("{SEARCH_VALUED} -g --glob -t"))?;
            match read.operands.get(usize::from(!read.has("-e --files"))..)? {
                paths if read.has("--files") => or_here(paths, Read::Names),
                paths => or_here(paths, Read::Tree),
            }
        }
        "find" => {
            let (folder, tests) = words.split_first().filter(|(it, _)| is_name(it))?;
            let known = "-name -iname -path -type -maxdepth";
            let is_test = |pair: &[String]| matches!(pair, [test, _] if listed(known, test));
            tests.chunks(2).all(is_test).then(|| vec![Read::Names(folder.clone())])
        }
        "git" => git(words),
        _ => {
            let (_, flags, valued) = FILE_READERS.iter().find(|(name, ..)| name == program)?;
            each(&ordered(flags, valued)?.operands, Read::File)
        }
    }
}

/// The history can hold any file's text, so text is shown only of files that the command names.
fn git(words: &[String]) -> Option<Vec<Read>> {
    let words = words.strip_prefix(&["--no-pager".to_owned()]).unwrap_or(words);
    let (action, words) = words.split_first()?;
    let mut parts = words.splitn(2, |word| word == "--");
    let (words, files) = (parts.next()?, parts.next().unwrap_or_default());
    let summaries = "--stat --name-only --name-status --shortstat";
    let (flags, valued) = match action.as_str() {
        "status" => ("-s -b --short --branch --porcelain".into(), ""),
        "log" => (format!("{summaries} -NUMBER --oneline --graph --decorate --all"), "-n"),
        "diff" => (format!("{summaries} --cached --staged"), ""),
        "branch" => ("-a -r -v --all --show-current".into(), ""),
        "rev-parse" => ("--abbrev-ref --short --show-toplevel".into(), ""),
        "ls-files" => (String::new(), ""),
        _ => return None,
    };
    let read = Arguments::read(words, &flags, valued)?;
    let is_plain = match action.as_str() {
        "log" | "rev-parse" => read.operands.iter().all(|it| is_revision(it)),
        "diff" => {
            matches!(read.operands[..], [] | ["HEAD"]) && (read.has(summaries) || !files.is_empty())
        }
        _ => read.operands.is_empty(),
    };
    let takes_files = files.is_empty() || listed("log diff", action);
    let named = files.iter().map(|file| is_name(file).then(|| Read::File(file.clone())));
    (is_plain && takes_files).then(|| named.chain([Some(Read::Repository)]).collect())?
}

fn is_revision(word: &str) -> bool {
    word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./~".contains(c))
}

/// No option, pattern or operator to any program.
fn is_name(word: &str) -> bool {
    !word.is_empty()
        && !word.starts_with('-')
        && word.chars().all(|c| c.is_alphanumeric() || "_-./ ".contains(c))
}
