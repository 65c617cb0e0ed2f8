//! A command that is wholly one plain GET.

use super::arguments::{Arguments, is_number};
use super::plain::{self, quoted};
use super::reading;
use crate::text::listed;

/// Any other header could carry what the agent knows.
const ACCEPTED: &str = "*/* application/json application/vnd.github+json \
    application/vnd.github.v3+json text/html text/markdown text/plain";

#[derive(Debug)]
pub struct Fetch {
    pub url: String,
    /// What it prints is whole lines of the page, so no link there is the agent's own making.
    pub prints_page: bool,
    /// The fetching program, with its options.
    program: String,
    filters: String,
}

impl Fetch {
    /// The same command for the URL as it was checked, with no settings read from a file.
    pub fn command(&self, url: &str) -> String {
        format!("{} -- {}{}", self.program, quoted(url), self.filters)
    }
}

/// Reads `curl URL` or `wget -O- URL`, and the filters that it is piped into.
pub fn fetch(command: &str) -> Option<Fetch> {
    let start = command.trim_start();
    if !start.starts_with("curl ") && !start.starts_with("wget ") {
        return None;
    }
    let commands = plain::commands(command)?;
    let (first, filters) = commands.split_first()?;
    let (name, words) = first.words.split_first()?;
    let (mut program, arguments) = match name.as_str() {
        "curl" => {
            let flags = "-s -S -L -f -i --silent --show-error --location --fail --include \
                --compressed --no-progress-meter";
            let valued = "-m --max-time --connect-timeout -H --header";
            ("curl -q -g".to_owned(), Arguments::read(words, flags, valued)?)
        }
        _ => {
            let valued = "-O --output-document -T --timeout";
            let arguments = Arguments::read(words, "-q --quiet -nv", valued)?;
            let prints = arguments.has("-O --output-document");
            ("wget --no-config --no-hsts".to_owned(), prints.then_some(arguments)?)
        }
    };
    for (option, value) in &arguments.options {
        let is_plain = match option.as_str() {
            "-O" | "--output-document" => *value == "-",
            "-H" | "--header" => {
                value.strip_prefix("Accept: ").is_some_and(|kind| listed(ACCEPTED, kind))
            }
            _ => value.is_empty() || is_number(value),
        };
        let words = [option.as_str(), is_plain.then_some(value)?];
        program
            .extend(words.iter().filter(|it| !it.is_empty()).map(|it| format!(" {}", quoted(it))));
    }
    let [url] = arguments.operands[..] else { return None };
    let mut fetch = Fetch { url: url.into(), prints_page: true, program, filters: String::new() };
    for filter in filters {
        if !filter.is_piped || !is_filter(&filter.words) {
            return None;
        }
        fetch.prints_page &= keeps_lines(&filter.words);
        fetch.filters += " |";
        fetch.filters.extend(filter.words.iter().map(|word| format!(" {}", quoted(word))));
    }
    Some(fetch)
}

/// Whether it reads nothing but its input, and reaches nothing.
fn is_filter(words: &[String]) -> bool {
    match words.split_first() {
        Some((name, rest)) if name == "jq" => {
            let flags = "-r -c -e -s -S -M --raw-output --compact-output";
            Arguments::read(rest, flags, "").is_some_and(|it| it.operands.len() <= 1)
        }
        _ => reading::reads(words).is_some_and(|reads| reads.is_empty()),
    }
}

fn keeps_lines(words: &[String]) -> bool {
    words.split_first().is_some_and(|(name, rest)| {
        listed("cat head tail sed", name) && Arguments::read(rest, "-NUMBER -n", "").is_some()
    })
}
