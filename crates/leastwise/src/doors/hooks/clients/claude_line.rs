//! What Claude Code hands to its shell prefix: a command in its wrapping, a hook, or a server.
//!
//! Rewriting a command in the hook would leave the user's own rules nothing to match, so the prefix
//! takes it instead, after those rules and the dialog have seen it as the model wrote it.

use std::path::PathBuf;

pub const PREFIX_VARIABLE: &str = "CLAUDE_CODE_SHELL_PREFIX";
/// The script that it names, in the project.
pub const PREFIX_FILE: &str = ".claude/leastwise-shell";
/// Claude Code ends each command's line with this and a file, from which it takes the next folder.
const ENDING: &str = " && pwd -P >| ";

#[derive(Debug, PartialEq)]
pub enum Line {
    /// A hook, an MCP server or a status line, from the user's settings.
    Configured,
    Command {
        command: String,
        folder_to: PathBuf,
    },
}

impl Line {
    /// Only what is configured gets `CLAUDE_PROJECT_DIR`. A line must have that, and lack a
    /// command's ending, to pass as such. So a change in just one of these lets no command out.
    pub fn read(line: &str, has_project_variable: bool) -> Option<Self> {
        let Some((start, file)) = line.rsplit_once(ENDING) else {
            return has_project_variable.then_some(Self::Configured);
        };
        let words = shlex::split(start.strip_suffix(" < /dev/null").unwrap_or(start))?;
        match (words.as_slice(), shlex::split(file)?.as_slice()) {
            ([.., eval, command], [file]) if eval == "eval" => {
                Some(Self::Command { command: command.clone(), folder_to: file.into() })
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_spells_an_ending_is_read_whole() {
        let line = r#"true && eval 'a '"'"' && pwd -P >| x' < /dev/null && pwd -P >| '/t m/p'"#;
        let command = "a ' && pwd -P >| x".into();
        assert_eq!(
            Line::read(line, true),
            Some(Line::Command { command, folder_to: "/t m/p".into() })
        );
    }

    #[test]
    fn a_line_of_an_unknown_shape_is_not_taken_for_a_hook() {
        assert_eq!(Line::read("eval 'id'", false), None);
        assert_eq!(Line::read("id && pwd -P >| /tmp/x", true), None);
        assert_eq!(Line::read("./lint.sh", true), Some(Line::Configured));
    }
}
