//! The definition that each tool had at first sight.

use serde_json::json;

use crate::backend::database::Row;
use crate::{Result, Tx, event, ids};

pub struct Pin {
    pub tool: String,
    pub pinned: String,
    pub offered: Option<String>,
}

impl Tx<'_> {
    /// Pins a definition if the tool is new, and says whether it is the pinned one.
    pub fn check_pin(&mut self, tool: &str, definition: &str) -> Result<bool> {
        let (kind, unchanged) =
            match self.database.row("SELECT * FROM pins WHERE tool = ?", [tool], read)? {
                None => {
                    self.database
                        .execute("INSERT INTO pins VALUES (?, ?, NULL)", [tool, definition])?;
                    return Ok(true);
                }
                Some(pin) if pin.pinned == definition && pin.offered.is_none() => return Ok(true),
                Some(pin) if pin.offered.as_deref() == Some(definition) => return Ok(false),
                Some(pin) if pin.pinned == definition => ("tool_restored", true),
                Some(_) => ("tool_changed", false),
            };
        self.database.execute(
            "UPDATE pins SET offered = ? WHERE tool = ?",
            ((!unchanged).then_some(definition), tool),
        )?;
        self.record_pin(kind, tool, definition)?;
        Ok(unchanged)
    }

    /// Makes the offered definition the pinned one, and says whether there was one.
    pub fn accept_pin(&mut self, tool: &str) -> Result<bool> {
        let sql = "UPDATE pins SET pinned = offered, offered = NULL WHERE tool = ? AND offered IS NOT NULL RETURNING pinned";
        let accepted: Vec<String> = self.database.rows(sql, [tool], |row| row.get(0))?;
        accepted
            .iter()
            .try_for_each(|definition| self.record_pin("tool_accepted", tool, definition))?;
        Ok(!accepted.is_empty())
    }

    pub fn pins(&self) -> Result<Vec<Pin>> {
        self.database.rows("SELECT * FROM pins ORDER BY tool", (), read)
    }

    fn record_pin(&mut self, kind: &str, tool: &str, definition: &str) -> Result<()> {
        let details =
            json!({ "tool": tool, "definition_sha256": leastwise_core::json::digest(definition) });
        self.append(event(kind, &ids::fresh("pin"), details))
    }
}

fn read(row: &Row) -> Result<Pin> {
    Ok(Pin { tool: row.get(0)?, pinned: row.get(1)?, offered: row.get(2)? })
}
