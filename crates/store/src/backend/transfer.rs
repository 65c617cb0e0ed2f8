//! Copying a whole store to another engine.

use super::database::{Database, Row, tables};
use crate::{Address, Mode, Result, fault};

const PAGE: i64 = 2000;

/// Copies every row in one transaction, with the source locked. `retire` must put the source out of
/// use. It is called before the copy is committed, so that the two are never live together.
pub fn transfer(
    from: &Address,
    to: &Address,
    retire: impl FnOnce() -> std::io::Result<()>,
) -> Result<u64> {
    let (mut source, mut target) = (Database::open(from)?, Database::open(to)?);
    source.0.begin(Mode::Sync)?;
    target.0.begin(Mode::Sync)?;
    let mut count = 0;
    for table in tables() {
        if target.row(&format!("SELECT 1 FROM {table} LIMIT 1"), (), |_| Ok(()))?.is_some() {
            return Err(fault("the new store is not empty"));
        }
        let key = source.rows(
            &format!("SELECT name FROM pragma_table_info('{table}') WHERE pk > 0 ORDER BY pk"),
            (),
            |row| row.get::<String>(0),
        )?;
        let (order, mut last) = (key.join(", "), None::<Row>);
        let places = |count: usize| vec!["?"; count].join(", ");
        loop {
            let after = last
                .as_ref()
                .map(|_| format!("WHERE ({order}) > ({})", places(key.len())))
                .unwrap_or_default();
            let sql =
                format!("SELECT {order}, * FROM {table} {after} ORDER BY {order} LIMIT {PAGE}");
            let page = source.rows(&sql, &last.take().unwrap_or(Row(Vec::new())), |row| {
                Ok(Row(row.0.clone()))
            })?;
            for mut row in page {
                let values = Row(row.0.split_off(key.len()));
                target.execute(
                    &format!("INSERT INTO {table} VALUES ({})", places(values.0.len())),
                    &values,
                )?;
                (last, count) = (Some(row), count + 1);
            }
            if last.is_none() {
                break;
            }
        }
    }
    target.row("SELECT 1", (), |_| Ok(()))?;
    retire().map_err(fault)?;
    target.0.commit().map(|()| count)
}
