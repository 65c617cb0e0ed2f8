//! The definition that each tool had at first sight.

use leastwise_core::json::digest;
use leastwise_core::record::{ToolAccepted, ToolChanged, ToolRestored};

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
        let unchanged =
            match self.database.row("SELECT * FROM pins WHERE tool = ?", [tool], read)? {
                None => {
                    self.database
                        .execute("INSERT INTO pins VALUES (?, ?, NULL)", [tool, definition])?;
                    return Ok(true);
                }
                Some(pin) if pin.pinned == definition && pin.offered.is_none() => return Ok(true),
                Some(pin) if pin.offered.as_deref() == Some(definition) => return Ok(false),
                Some(pin) if pin.pinned == definition => true,
                Some(_) => false,
            };
        self.database.execute(
            "UPDATE pins SET offered = ? WHERE tool = ?",
            ((!unchanged).then_some(definition), tool),
        )?;
        let (id, tool, definition_sha256) = (ids::fresh("pin"), tool.into(), digest(definition));
        match unchanged {
            true => self.append(event(&id, ToolRestored { tool, definition_sha256 }))?,
            false => self.append(event(&id, ToolChanged { tool, definition_sha256 }))?,
        }
        Ok(unchanged)
    }

    /// Makes the offered definition the pinned one, and says whether there was one.
    pub fn accept_pin(&mut self, tool: &str) -> Result<bool> {
        let sql = "UPDATE pins SET pinned = offered, offered = NULL WHERE tool = ? AND offered IS
            NOT NULL RETURNING pinned";
        let accepted: Vec<String> = self.database.rows(sql, [tool], |row| row.get(0))?;
        for definition in &accepted {
            let pin = ToolAccepted { tool: tool.into(), definition_sha256: digest(definition) };
            self.append(event(&ids::fresh("pin"), pin))?;
        }
        Ok(!accepted.is_empty())
    }

    pub fn pins(&self) -> Result<Vec<Pin>> {
        self.database.rows("SELECT * FROM pins ORDER BY tool", (), read)
    }
}

fn read(row: &Row) -> Result<Pin> {
    Ok(Pin { tool: row.get(0)?, pinned: row.get(1)?, offered: row.get(2)? })
}
