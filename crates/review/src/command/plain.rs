//! The part of shell syntax that means the same in sh, bash and zsh, and expands to nothing else.
//!
//! A full grammar that differed from the shell in one corner would spare a question there. So this
//! takes only what it lists.

use super::MAX_BYTES;

/// They write no file.
const REDIRECTIONS: [&str; 4] = ["2>&1", "2>/dev/null", "2> /dev/null", ">/dev/null"];

/// A program and its arguments.
#[derive(Default)]
pub struct Command {
    pub words: Vec<String>,
    /// It reads the output of the one before.
    pub is_piped: bool,
}

/// The commands of a line that holds only words, quotes, `|`, `&&`, `||`, `;` and line ends.
pub fn commands(line: &str) -> Option<Vec<Command>> {
    let mut rest = Some(line.trim_matches([' ', '\n'])).filter(|it| it.len() <= MAX_BYTES)?;
    let (mut all, mut command) = (Vec::new(), Command::default());
    while !rest.is_empty() {
        let after = |mark: &'static str| Some((mark, rest.strip_prefix(mark)?));
        let redirection = REDIRECTIONS.into_iter().find_map(after);
        if let Some((mark, tail)) = ["&&", "||", "|", ";", "\n"].into_iter().find_map(after) {
            let next = Command { words: Vec::new(), is_piped: mark == "|" };
            all.push(std::mem::replace(&mut command, next));
            rest = tail;
        } else if let Some((_, tail)) = redirection.filter(|(_, tail)| ends_word(tail)) {
            rest = tail;
        } else {
            let (text, tail) = word(rest)?;
            command.words.push(text);
            rest = tail;
        }
        rest = rest.trim_start_matches(' ');
    }
    all.push(command);
    all.iter().all(|command| !command.words.is_empty()).then_some(all)
}

/// The first word, without its quotes, and what follows it.
pub fn word(mut rest: &str) -> Option<(String, &str)> {
    let mut text = String::new();
    loop {
        let mut chars = rest.chars();
        match chars.next()? {
            quote @ ('\'' | '"') => {
                let (inside, tail) = chars.as_str().split_once(quote)?;
                if inside.contains(char::is_control) || quote == '"' && expands(inside) {
                    return None;
                }
                text.push_str(inside);
                rest = tail;
            }
            c if is_literal(c, &text) => {
                text.push(c);
                rest = chars.as_str();
            }
            _ => return None,
        }
        if ends_word(rest) {
            return Some((text, rest));
        }
    }
}

/// A word as a shell must be given it.
pub fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

fn ends_word(rest: &str) -> bool {
    rest.is_empty() || rest.starts_with([' ', '\n', ';', '|', '&'])
}

/// Whether the shell would change this text between double quotes.
fn expands(text: &str) -> bool {
    text.contains(['$', '`', '!']) || text.contains("\\\\") || text.ends_with('\\')
}

fn is_literal(c: char, before: &str) -> bool {
    match c {
        // At the start of a word or a value, these stand for a home folder or a program's path.
        '~' | '=' => !before.is_empty() && !before.ends_with(['=', ':']),
        _ => c.is_ascii_alphanumeric() || "_-./:,+@%".contains(c),
    }
}
