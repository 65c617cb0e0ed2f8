//! A draft's entries, as text in the policy.

use toml_edit::{DocumentMut, Item};

use super::{Draft, Drafted, Guess};
use crate::Error;
use crate::authoring::edit::{parse, print, table_at};
use crate::authoring::init::draft::NOT_IN_PROFILE;
use crate::authoring::init::key;

impl Draft {
    /// Every guess, for a person to correct and put in the policy.
    pub fn guesses(&self) -> String {
        let table = |tool: &Drafted| {
            format!("\n# Guess: {}.\n{}", tool.reasons(), self.table(tool, &tool.guess))
        };
        self.tools.iter().map(table).collect()
    }

    /// The policy's text with the confirmed entries. They go at its end, below the roles.
    pub fn added_to(&self, text: &str) -> Result<String, Error> {
        let (mut document, mut tables) = (parse(text)?, String::new());
        let is_inline = is_inline(&document, &self.server);
        let held = placeholders(text, &self.server)?;
        for (tool, entry) in self.confirmed() {
            if is_inline || held.contains(&tool.name) {
                let servers = table_at(document.as_table_mut(), "servers");
                let tools = servers.and_then(|all| table_at(table_at(all, &self.server)?, "tools"));
                let tools = tools.ok_or_else(|| Error::setup("can't edit the server's table"))?;
                tools.remove(&tool.name);
                if is_inline {
                    let inline = parse(&entry.text())?.as_table().clone().into_inline_table();
                    tools.insert(&tool.name, toml_edit::value(inline));
                    continue;
                }
            }
            let remark = match entry.effect == tool.guess.effect {
                true => format!("A confirmed guess: {}.", tool.reasons()),
                false => "You chose the effect. The arguments are a guess.".into(),
            };
            tables += &format!("\n# {remark}\n{}", self.table(tool, entry));
        }
        if !tables.is_empty() {
            let trailing = document.trailing().as_str().unwrap_or_default();
            let gap = if trailing.is_empty() || trailing.ends_with('\n') { "" } else { "\n" };
            document.set_trailing(format!("{trailing}{gap}{tables}"));
        }
        Ok(print(text, &document))
    }

    fn table(&self, tool: &Drafted, entry: &Guess) -> String {
        format!("[servers.{}.tools.{}]\n{}", key(&self.server), key(&tool.name), entry.text())
    }
}

/// The tools that a built-in profile lacks, and whose entry is still as `init` wrote it.
pub fn placeholders(text: &str, server: &str) -> Result<Vec<String>, Error> {
    let is_untouched = |entry: &Item| {
        let entry = entry.as_table_like().filter(|entry| entry.len() == 1)?;
        let (key, effect) = entry.get_key_value("effect")?;
        let above = key.leaf_decor().prefix().and_then(|raw| raw.as_str()).unwrap_or_default();
        let beside = effect.as_value()?.decor().suffix()?.as_str()?;
        Some(
            effect.as_str()? == "critical"
                && beside.trim() == NOT_IN_PROFILE
                && !above.contains('#'),
        )
    };
    let document = parse(text)?;
    let tools = document.get("servers").and_then(|all| all.get(server)?.get("tools"));
    let tools = tools.and_then(Item::as_table_like).into_iter().flat_map(|tools| tools.iter());
    let held = tools.filter(|(_, entry)| is_untouched(entry) == Some(true));
    Ok(held.map(|(name, _)| name.into()).collect())
}

/// TOML lets no later table add to one that is written in braces.
fn is_inline(document: &DocumentMut, server: &str) -> bool {
    let servers = document.get("servers");
    let own = servers.and_then(|all| all.get(server));
    [servers, own, own.and_then(|it| it.get("tools"))].into_iter().flatten().any(Item::is_value)
}
