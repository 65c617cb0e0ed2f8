//! Splits a program's arguments, and fails on any option that isn't known.

use crate::text::listed;

#[derive(Default)]
pub struct Arguments<'a> {
    /// Each with its value, or with nothing.
    pub options: Vec<(String, &'a str)>,
    pub operands: Vec<&'a str>,
}

impl<'a> Arguments<'a> {
    /// `flags` and `valued` list the options without and with a value. `-NUMBER` is one such as
    /// `-5`.
    pub fn read(words: &'a [String], flags: &str, valued: &str) -> Option<Self> {
        let (mut read, mut words) = (Self::default(), words.iter().map(String::as_str));
        while let Some(word) = words.next() {
            let Some(letters) = word.strip_prefix('-').filter(|rest| !rest.is_empty()) else {
                read.operands.push(word);
                continue;
            };
            let joined = word.split_once('=').filter(|(name, _)| name.starts_with("--"));
            if word == "--" {
                read.operands.extend(words.by_ref());
            } else if listed(flags, if is_number(letters) { "-NUMBER" } else { word }) {
                read.options.push((word.into(), ""));
            } else if listed(valued, word) {
                read.options.push((word.into(), words.next()?));
            } else if let Some((name, value)) = joined {
                read.options.push((listed(valued, name).then(|| name.into())?, value));
            } else {
                for (at, letter) in letters.char_indices() {
                    let name = format!("-{letter}");
                    if listed(valued, &name) {
                        let attached = letters.get(at + 1..).filter(|value| !value.is_empty());
                        read.options.push((name, attached.or_else(|| words.next())?));
                        break;
                    }
                    read.options.push((listed(flags, &name).then_some(name)?, ""));
                }
            }
        }
        Some(read)
    }

    pub fn has(&self, names: &str) -> bool {
        self.values(names).next().is_some()
    }

    pub fn values(&self, names: &str) -> impl Iterator<Item = &'a str> {
        self.options.iter().filter(|(name, _)| listed(names, name)).map(|(_, value)| *value)
    }
}

pub fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
