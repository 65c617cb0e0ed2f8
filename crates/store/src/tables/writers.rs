//! Who wrote each file, or other stored thing, of a run.

use leastwise_core::trust::Marks;
use leastwise_core::trust::writers::{Writer, Writers};

use crate::{Result, Tx};

impl Tx<'_> {
    /// With `lasting`, they can go on writing there unseen, as through a mount.
    pub fn note_writers(
        &self,
        run: &str,
        place: &str,
        writers: &Writers,
        lasting: bool,
    ) -> Result<()> {
        let sql = "INSERT INTO writers VALUES (?, ?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (run, place, agent) DO UPDATE SET
            layers = CASE WHEN excluded.layers > writers.layers THEN excluded.layers ELSE writers.layers END,
            tainted = writers.tainted | excluded.tainted, private = writers.private | excluded.private,
            lasting = writers.lasting | excluded.lasting, record = excluded.record";
        writers.iter().try_for_each(|(agent, Writer { layers, marks, record })| {
            let row = (run, place, agent, layers, marks.tainted, marks.private, lasting, record);
            self.database.execute(sql, row)
        })
    }

    /// The writers of a place, of those above it and of those beneath it.
    pub fn writers(&self, run: &str, place: &str) -> Result<Writers> {
        // `0` follows `/`, so the range holds just the places that start with this one.
        let end = format!("{}0", place.trim_end_matches('/'));
        let above = place.match_indices('/').filter_map(|(end, _)| place.get(..=end));
        let params = Vec::from_iter([run, place, &end].into_iter().chain(above));
        let above = Vec::from_iter((4..=params.len()).map(|number| format!("?{number}")));
        let sql = format!(
            "SELECT agent, max(layers), max(tainted), max(private), max(lasting), max(record) FROM (
                SELECT * FROM writers WHERE run = ?1 AND place > ?2 AND place < ?3 UNION ALL
                SELECT * FROM writers WHERE run = ?1 AND place IN ({})
            ) AS near GROUP BY agent",
            above.join(", ")
        );
        let mut all = Writers::default();
        self.database.rows(&sql, params, |row| {
            let agent: String = row.get(0)?;
            let marks = Marks { tainted: row.get(2)?, private: row.get(3)? };
            let mut writer = Writer { layers: row.get(1)?, marks, record: row.get(5)? };
            if row.get(4)?
                && let Some(now) = self.agent(&agent)?
            {
                (writer.layers, writer.marks) = (now.layers, marks | now.marks);
            }
            all.add(&Writers::one(&agent, writer));
            Ok(())
        })?;
        Ok(all)
    }
}
