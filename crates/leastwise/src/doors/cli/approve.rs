//! `approve`.

use std::collections::{HashSet, VecDeque};
use std::io::IsTerminal;
use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use leastwise_core::record::Remember;
use leastwise_core::refusal::Code;
use leastwise_engine::approvals::{self, Approver, Choice, Question, Users};
use leastwise_engine::base::channel;
use leastwise_engine::base::state::State;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};

use super::{Locations, Outcome, say};
use crate::Error;

const POLL: Duration = Duration::from_millis(250);
/// How many of one run's questions `--watch` shows at once.
const MAX_SHOWN: usize = 10;
/// What starts the rest of a line that is wider than the terminal.
const CONTINUED: &str = "      ┆ ";

#[derive(Args)]
pub struct Approve {
    /// The ids (apr_...) of the calls to approve. If one can't be answered, none is. Without an id,
    /// the calls that are waiting are listed
    id: Vec<String>,
    /// Refuse these calls instead of approving them
    #[arg(long, requires = "id")]
    deny: bool,
    /// Also allow later calls like this one, until the run ends or in later runs too. The question
    /// says which calls that covers. Without this, the call is allowed once
    #[arg(long, requires = "id", conflicts_with = "deny", value_parser = how_long())]
    remember: Option<Remember>,
    /// Keep running: show each call that needs approval as it comes, and prompt for an answer
    #[arg(long, conflicts_with_all = ["id", "json"])]
    watch: bool,
    /// Only the questions of this user's runs
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn how_long() -> impl TypedValueParser<Value = Remember> {
    PossibleValuesParser::new(["run", "always"])
        .try_map(|name| serde_json::from_value::<Remember>(name.into()))
}

impl Approve {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let state = locations.open()?;
        let by = Approver::from(channel::COMMAND_LINE).narrowed(self.user.clone())?;
        if self.watch {
            let be_seen = async {
                loop {
                    approvals::note_watching(&state);
                    tokio::time::sleep(POLL * 4).await;
                }
            };
            return tokio::select! {
                biased;
                never = be_seen => never,
                watched = watch(&state, &by.users) => watched.map(|()| Outcome::Fine),
            };
        }
        let wanted = self.id.clone();
        let is_unwanted = move |id: &str| !wanted.is_empty() && !wanted.iter().any(|it| it == id);
        let questions = approvals::pending_of(&state, by.users.clone(), is_unwanted).await?;
        if !self.json {
            questions.iter().try_for_each(show)?;
        }
        match &self.id[..] {
            [] if self.json => say(json!({ "approvals": questions })),
            [] if questions.is_empty() => say("nothing is waiting for approval"),
            [] => {
                let offers = || questions.iter().filter_map(|it| it.remember.as_ref());
                let remember = match offers().any(|it| it.always_seconds.is_some()) {
                    true => " | --remember run|always",
                    false if offers().next().is_some() => " | --remember run",
                    false => "",
                };
                say(format!("to answer: leastwise approve ID... [--deny{remember}]"))
            }
            _ => self.answer(&state, by).await,
        }
        .map(|()| Outcome::Fine)
    }

    async fn answer(&self, state: &State, by: Approver) -> Result<(), Error> {
        let choice = if self.deny { Choice::Refuse } else { Choice::Approve(self.remember) };
        let ids = &self.id;
        let covered = approvals::answer_together(state, ids.clone(), choice, by).await?;
        if !self.json {
            return confirm(ids, choice, &covered);
        }
        let mut members = match &ids[..] {
            [id] => vec![("id", json!(id))],
            _ => vec![("ids", json!(ids))],
        };
        members.push(("status", json!(if self.deny { "refused" } else { "approved" })));
        if let Some(how) = self.remember {
            members.extend([("remember", json!(how)), ("covered", json!(covered))]);
        }
        say(serde_json::Value::from_iter(members))
    }
}

fn confirm(ids: &[String], choice: Choice, covered: &[String]) -> Result<(), Error> {
    for id in ids {
        say(match choice {
            Choice::Refuse => format!("refused {id}"),
            Choice::Approve(None) => format!("approved {id}"),
            Choice::Approve(Some(how)) => {
                let how = approvals::wording::remembered(how);
                format!("approved {id}, and {how}; to undo that: leastwise answers forget {id}")
            }
        })?;
    }
    covered.iter().try_for_each(|id| say(format!("that also covers {id}, which no longer waits")))
}

fn show(question: &Question) -> Result<(), Error> {
    say_wrapped(&question.heading())?;
    question.lines().iter().try_for_each(|line| say_wrapped(line))?;
    say("")
}

/// Left to the terminal, a long line could put an agent's text at the start of the next one.
pub(super) fn say_wrapped(line: &str) -> Result<(), Error> {
    let width = rustix::termios::tcgetwinsize(std::io::stdout()).map_or(0, |size| size.ws_col);
    let Some(width) = Some(usize::from(width)).filter(|width| *width >= 20) else {
        return say(line);
    };
    // No character takes more than two columns.
    let columns = |text: &str| text.chars().map(|it| if it.is_ascii() { 1 } else { 2 }).sum();
    let (mut row, mut used) = (String::new(), 0);
    for word in line.split_inclusive(' ') {
        let length: usize = columns(word);
        for (at, letter) in word.char_indices() {
            let size = if letter.is_ascii() { 1 } else { 2 };
            let needed = if at == 0 && length <= width / 3 { length } else { size };
            if used + needed > width {
                say(std::mem::replace(&mut row, CONTINUED.into()))?;
                used = columns(CONTINUED);
            }
            row.push(letter);
            used += size;
        }
    }
    say(row)
}

/// Runs until its input ends.
async fn watch(state: &State, users: &Users) -> Result<(), Error> {
    let (mut typed, mut shown) = (BufReader::new(tokio::io::stdin()).lines(), HashSet::new());
    say("waiting for calls that need approval; Ctrl-C to stop")?;
    loop {
        let skip: HashSet<String> = shown.clone();
        let waiting =
            approvals::pending_of(state, users.clone(), move |id| skip.contains(id)).await?;
        let Some(run) = waiting.first().map(|question| question.run.clone()) else {
            // What is typed while no question is on the screen must not answer the next one.
            match tokio::time::timeout(POLL, typed.next_line()).await {
                Ok(Ok(None) | Err(_)) => return Ok(()),
                _ => continue,
            }
        };
        let together = waiting.into_iter().filter(|question| question.run == run).take(MAX_SHOWN);
        let together = VecDeque::from_iter(together);
        shown.extend(together.iter().map(|question| question.id.clone()));
        if !ask_about(state, together, &mut typed).await? {
            return Ok(());
        }
    }
}

/// Shows some questions, and asks about each in turn. "All" is those of them that are left, and
/// never one that came later. It returns whether the input goes on.
async fn ask_about(
    state: &State,
    mut left: VecDeque<Question>,
    typed: &mut Lines<BufReader<Stdin>>,
) -> Result<bool, Error> {
    left.iter().try_for_each(show)?;
    let is_alone = left.len() == 1;
    while let Some(question) = left.front() {
        // Nor must a line too many for the last one.
        while std::io::stdin().is_terminal()
            && matches!(tokio::time::timeout(POLL / 5, typed.next_line()).await, Ok(Ok(Some(_))))
        {
        }
        // Its start may have left the screen.
        if !is_alone || question.lines().len() > 20 {
            say_wrapped(&format!("{}: {}", question.id, question.summary))?;
        }
        prompt(question, left.len())?;
        let Ok(Some(line)) = typed.next_line().await else { return Ok(false) };
        let Some((choice, is_for_all)) = understand(&line) else {
            left.pop_front();
            continue;
        };
        let answered = left.iter().take(if is_for_all { left.len() } else { 1 });
        let ids = Vec::from_iter(answered.map(|question| question.id.clone()));
        match approvals::answer_together(state, ids.clone(), choice, channel::COMMAND_LINE).await {
            Ok(covered) => {
                confirm(&ids, choice, &covered)?;
                left.retain(|it| !ids.contains(&it.id) && !covered.contains(&it.id));
            }
            Err(refusal) => {
                say(format!("nothing was answered: {refusal}"))?;
                if refusal.code != Code::NotRememberable && !is_for_all {
                    left.pop_front();
                }
            }
        }
        say("")?;
    }
    Ok(true)
}

fn prompt(question: &Question, left: usize) -> Result<(), Error> {
    let keys = question.ways_to_remember().iter().map(|how| match how {
        Remember::Run => " for this [r]un,",
        Remember::Always => " [a]lways,",
    });
    if left > 1 {
        say(format!(
            "add `all`, as in `y all`, to give the same answer to all {left} unanswered calls above"
        ))?;
    }
    say(format!("approve? [y]es,{} [n]o, or Enter to leave it waiting", String::from_iter(keys)))
}

/// The answer, and whether it is for all.
fn understand(line: &str) -> Option<(Choice, bool)> {
    let line = line.trim().to_lowercase();
    let key = line.strip_suffix(" all");
    let choice = match key.unwrap_or(&line).trim_end() {
        "y" | "yes" => Choice::Approve(None),
        "r" | "run" => Choice::Approve(Some(Remember::Run)),
        "a" | "always" => Choice::Approve(Some(Remember::Always)),
        "n" | "no" => Choice::Refuse,
        _ => return None,
    };
    Some((choice, key.is_some()))
}
