//! Who wrote each file, or other stored thing, of a run.

use std::collections::BTreeSet;

use leastwise_core::trust::Marks;
use leastwise_core::trust::writers::{Writer, Writers};

use crate::backend::values::Row;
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
        let sql = "INSERT INTO writers VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
            ON CONFLICT (run, place, agent) DO UPDATE SET
            layers = CASE WHEN excluded.layers > writers.layers THEN excluded.layers ELSE
            writers.layers END,
            tainted = writers.tainted | excluded.tainted, private = writers.private |
            excluded.private,
            lasting = writers.lasting | excluded.lasting, record = excluded.record";
        writers.iter().try_for_each(|(agent, Writer { layers, marks, record })| {
            let row = (run, place, agent, layers, marks.tainted, marks.private, lasting, record);
            self.database.execute(sql, row)
        })
    }

    pub(crate) fn note_mounted(&self, run: &str, agent: &str, place: &str) -> Result<()> {
        let sql = "INSERT INTO mounted VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        self.database.execute(sql, [run, agent, place])
    }

    /// The writers of a place, of those above it and of those beneath it. One that has it mounted
    /// may have copied there from any of its other mounts, so their writers count too.
    pub fn writers(&self, run: &str, place: &str) -> Result<Writers> {
        let (mut all, mut places) = (Writers::default(), vec![place.to_owned()]);
        let mut seen = BTreeSet::from([place.to_owned()]);
        while let Some(place) = places.pop() {
            for agent in self.add_writers(run, &place, &mut all)? {
                let sql = "SELECT place FROM mounted WHERE run = $1 AND agent = $2";
                let mounted: Vec<String> =
                    self.database.rows(sql, [run, &agent], |row| row.get(0))?;
                places.extend(mounted.into_iter().filter(|place| seen.insert(place.clone())));
            }
        }
        Ok(all)
    }

    /// Returns those among them that are lasting.
    fn add_writers(&self, run: &str, place: &str, all: &mut Writers) -> Result<Vec<String>> {
        // `0` follows `/`, so the range holds just the places that start with this one.
        let end = format!("{}0", place.trim_end_matches('/'));
        let above = place.match_indices('/').filter_map(|(end, _)| place.get(..=end));
        let params = Vec::from_iter([run, place, &end].into_iter().chain(above));
        let above = Vec::from_iter((4..=params.len()).map(|number| format!("${number}")));
        let sql = format!(
            "SELECT agent, max(layers), max(tainted), max(private), max(lasting), max(record) FROM (
                SELECT * FROM writers WHERE run = $1 AND place > $2 AND place < $3 UNION ALL
                SELECT * FROM writers WHERE run = $1 AND place IN ({})
            ) AS near GROUP BY agent",
            above.join(", ")
        );
        let mut lasting = Vec::new();
        let read = |row: &Row| {
            let agent: String = row.get(0)?;
            let marks = Marks { tainted: row.get(2)?, private: row.get(3)? };
            let writer = Writer { layers: row.get(1)?, marks, record: row.get(5)? };
            Ok((agent, writer, row.get(4)?))
        };
        for (agent, mut writer, is_lasting) in
            self.database.cached("writers", &sql, params, read)?
        {
            if is_lasting && let Some(now) = self.agent(&agent)? {
                (writer.layers, writer.marks) = (now.layers, writer.marks | now.marks);
                lasting.push(now.id);
            }
            all.add(&Writers::one(&agent, writer));
        }
        Ok(lasting)
    }
}
