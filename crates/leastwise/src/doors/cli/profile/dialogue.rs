//! The questions at a terminal: one for each group of tools.

use std::collections::BTreeSet;
use std::io::Write;

use leastwise_core::policy::Effect;
use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};

use super::{effect, groups, listing};
use crate::Error;
use crate::authoring::profile::{Draft, effect_name};
use crate::doors::cli::{say, written};

const HELP: [&str; 2] = [
    "Answer y to confirm a group, n or Enter to skip it (its calls still need approval), or q to \
     quit.",
    "To correct tools first, type `3 5-7 w`: [r]ead, [w]rite, [c]ritical or [s]kip. `?3` shows \
     one.",
];

pub struct Dialogue(Lines<BufReader<Stdin>>);

impl Dialogue {
    pub fn new() -> Self {
        Self(BufReader::new(tokio::io::stdin()).lines())
    }

    /// Returns false if the person quit.
    pub async fn go_through(&mut self, draft: &mut Draft) -> Result<bool, Error> {
        let mut corrected = BTreeSet::new();
        let mut help = HELP.as_slice();
        for group in groups() {
            if draft.members(group).iter().all(|at| corrected.contains(at)) {
                continue;
            }
            listing::group(draft, group)?;
            std::mem::take(&mut help).iter().try_for_each(say)?;
            loop {
                let mut left = draft.members(group);
                left.retain(|at| !corrected.contains(at));
                if left.is_empty() {
                    break;
                }
                let question = format!(
                    "Confirm {} as {}?",
                    listing::count(left.len()),
                    effect_name(group.effect())
                );
                let Some(line) = self.ask(&question).await? else { return Ok(false) };
                match line.as_str() {
                    "y" | "yes" => left.into_iter().try_for_each(|at| draft.confirm(at))?,
                    "" | "n" | "no" => {}
                    line => {
                        correct(draft, line, &mut corrected)?;
                        continue;
                    }
                }
                break;
            }
        }
        Ok(true)
    }

    /// `None` if the person quit.
    pub async fn agrees(&mut self, question: &str) -> Result<Option<bool>, Error> {
        Ok(self.ask(question).await?.map(|line| ["y", "yes"].contains(&line.as_str())))
    }

    async fn ask(&mut self, question: &str) -> Result<Option<String>, Error> {
        let mut out = std::io::stdout();
        written(write!(out, "{question} [y/N] ").and_then(|()| out.flush()))?;
        let line = self.0.next_line().await.ok().flatten().map(|it| it.trim().to_lowercase());
        Ok(line.filter(|line| !["q", "quit"].contains(&line.as_str())))
    }
}

/// Acts on a line that is no yes and no no.
fn correct(draft: &mut Draft, line: &str, corrected: &mut BTreeSet<usize>) -> Result<(), Error> {
    if let Some(asked) = line.strip_prefix('?').and_then(|it| positions(it, draft.tools.len())) {
        return asked.into_iter().filter_map(|at| draft.tools.get(at)).try_for_each(listing::tool);
    }
    let Some((chosen, effect)) = correction(line, draft.tools.len()) else {
        return HELP.iter().try_for_each(say);
    };
    for at in chosen {
        let done = draft.correct(at, effect);
        let name = draft.tools.get(at).map(listing::name).unwrap_or_default();
        corrected.extend(done.is_ok().then_some(at));
        say(match done {
            Ok(()) => format!("  {name}: {}", effect.map_or("skipped", effect_name)),
            Err(error) => format!("  {error}"),
        })?;
    }
    Ok(())
}

fn correction(line: &str, count: usize) -> Option<(Vec<usize>, Option<Effect>)> {
    let numbers = line.trim_end_matches(char::is_alphabetic);
    Some((positions(numbers, count)?, effect(line.strip_prefix(numbers)?)?))
}

/// `3 5-7`, where the first tool is 1.
fn positions(text: &str, count: usize) -> Option<Vec<usize>> {
    let position = |it: &str| it.parse::<usize>().ok()?.checked_sub(1).filter(|at| *at < count);
    let mut all = Vec::new();
    for part in text.split([' ', ',']).filter(|part| !part.is_empty()) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        all.extend(position(first)?..=position(last)?);
    }
    (!all.is_empty()).then_some(all)
}
