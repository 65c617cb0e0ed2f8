//! The definition that each tool had at first sight.

use leastwise_core::json::digest;
use leastwise_core::record::{ToolAccepted, ToolChanged, ToolRestored};

use crate::backend::values::Row;
use crate::{Result, Tx, event, ids};

pub struct Pin {
    pub tool: String,
    pub pinned: String,
    pub offered: Option<String>,
}

impl Tx<'_> {
    /// Pins a definition if the tool is new, and says whether it is the pinned one. `is_same` says
    /// whether a stored definition that is spelt otherwise means the same.
    pub fn check_pin(
        &mut self,
        tool: &str,
        definition: &str,
        is_same: impl Fn(&str) -> bool,
    ) -> Result<bool> {
        let Some(pin) = self.pin(tool)? else {
            self.database.execute("INSERT INTO pins VALUES ($1, $2, NULL)", [tool, definition])?;
            return Ok(true);
        };
        let is_same = |stored: &str| stored == definition || is_same(stored);
        let unchanged = is_same(&pin.pinned);
        if pin.offered.map_or(unchanged, |offered| !unchanged && is_same(&offered)) {
            return Ok(unchanged);
        }
        self.database.execute(
            "UPDATE pins SET offered = $1 WHERE tool = $2",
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
        let sql = "UPDATE pins SET pinned = offered, offered = NULL WHERE tool = $1 AND offered IS
            NOT NULL RETURNING pinned";
        let accepted: Vec<String> = self.database.rows(sql, [tool], |row| row.get(0))?;
        for definition in &accepted {
            let pin = ToolAccepted { tool: tool.into(), definition_sha256: digest(definition) };
            self.append(event(&ids::fresh("pin"), pin))?;
        }
        Ok(!accepted.is_empty())
    }

    pub fn pin(&self, tool: &str) -> Result<Option<Pin>> {
        self.database.row("SELECT * FROM pins WHERE tool = $1", [tool], read)
    }

    pub fn pins(&self) -> Result<Vec<Pin>> {
        self.database.rows("SELECT * FROM pins ORDER BY tool", (), read)
    }
}

fn read(row: &Row) -> Result<Pin> {
    Ok(Pin { tool: row.get(0)?, pinned: row.get(1)?, offered: row.get(2)? })
}
