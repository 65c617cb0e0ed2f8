//! The text of a git configuration file.

use std::iter::Peekable;
use std::str::Chars;

/// One line of configuration. The section and the key are in lower case.
#[derive(Clone, Debug)]
pub struct ConfigLine {
    pub section: String,
    pub key: String,
    pub value: String,
}

impl ConfigLine {
    /// From a name such as `filter.lfs.clean`.
    pub fn named(name: &str, value: &str) -> Self {
        let part = |part: Option<&str>| part.unwrap_or_default().to_lowercase();
        let (section, key) = (part(name.split('.').next()), part(name.rsplit('.').next()));
        Self { section, key, value: value.into() }
    }
}

/// Subsections are dropped: every driver, and every conditional include, may apply.
pub fn parse(text: &str) -> Vec<ConfigLine> {
    let text = text.replace("\r\n", "\n");
    let mut chars = text.trim_start_matches('\u{feff}').chars().peekable();
    let (mut section, mut settings) = (String::new(), Vec::new());
    while let Some(c) = chars.peek().copied() {
        if c.is_ascii_alphabetic() {
            let key = name(&mut chars);
            while chars.next_if(|c| matches!(c, ' ' | '\t')).is_some() {}
            // GitPython takes a colon too.
            if chars.next_if(|c| matches!(c, '=' | ':')).is_some() {
                settings.push(ConfigLine {
                    section: section.clone(),
                    key,
                    value: value(&mut chars),
                });
            }
            continue;
        }
        chars.next();
        match c {
            '#' | ';' => drop(chars.find(|c| *c == '\n')),
            '[' => section = header(&mut chars),
            _ => {}
        }
    }
    settings
}

fn name(chars: &mut Peekable<Chars>) -> String {
    std::iter::from_fn(|| chars.next_if(|c| c.is_ascii_alphanumeric() || *c == '-'))
        .map(|c| c.to_ascii_lowercase())
        .collect()
}

fn header(chars: &mut Peekable<Chars>) -> String {
    let (section, mut quoted) = (name(chars), false);
    while let Some(c) = chars.next() {
        match c {
            '\\' => drop(chars.next()),
            '"' => quoted = !quoted,
            ']' if !quoted => break,
            '\n' => break,
            _ => {}
        }
    }
    section
}

fn value(chars: &mut Peekable<Chars>) -> String {
    let (mut value, mut spaces, mut quoted) = (String::new(), String::new(), false);
    while let Some(c) = chars.next() {
        match c {
            '\n' => break,
            '#' | ';' if !quoted => {
                chars.find(|c| *c == '\n');
                break;
            }
            ' ' | '\t' if !quoted => spaces.extend((!value.is_empty()).then_some(c)),
            _ => {
                value.push_str(&std::mem::take(&mut spaces));
                match c {
                    '"' => quoted = !quoted,
                    '\\' => match chars.next() {
                        Some('\n') => {}
                        Some('n') => value.push('\n'),
                        Some('t') => value.push('\t'),
                        other => value.extend(other),
                    },
                    _ => value.push(c),
                }
            }
        }
    }
    value
}
