//! Copying a whole store from SQLite to PostgreSQL.

use super::migration::{hold_everything, open};
use super::values::{Params, Row};
use super::{Backend, sqlite};
use crate::{Address, Mode, Result, fault};

const PAGE: i64 = 2000;
/// Their column `n` comes from a sequence.
const NUMBERED: [&str; 3] = ["records", "turns", "inbox"];

/// Copies every row in one transaction, with the source locked. `retire` must put the source out of
/// use. It is called before the copy is committed, so that the two are never live together.
pub fn transfer(
    from: &Address,
    to: &Address,
    retire: impl FnOnce() -> std::io::Result<()>,
) -> Result<u64> {
    let (mut source, mut target) = (open(from)?, open(to)?);
    source.begin(Mode::Sync, &[], true)?;
    target.begin(Mode::Sync, &[], true)?;
    hold_everything(&*target)?;
    let mut count = 0;
    for table in sqlite::tables().filter(|table| !["notices", "probe"].contains(table)) {
        target.execute(&format!("LOCK {table} IN EXCLUSIVE MODE"), &[])?;
        if !target.query(&format!("SELECT 1 FROM {table} LIMIT 1"), &[])?.is_empty() {
            return Err(fault(
                "the new store is not empty; give the URL of an empty database or schema",
            ));
        }
        count += copy(&*source, &*target, table)
            .map_err(|it| it.during(format!("copy the table `{table}`")))?;
    }
    for table in NUMBERED {
        let sql = format!(
            "SELECT setval(pg_get_serial_sequence('{table}', 'n'), max(n)) FROM {table}
            HAVING max(n) > 0"
        );
        target.query(&sql, &[])?;
    }
    retire().map_err(|error| fault(error).during("rename the SQLite file"))?;
    target.commit().map(|()| count)
}

fn copy(source: &dyn Backend, target: &dyn Backend, table: &str) -> Result<u64> {
    let sql = format!("SELECT name FROM pragma_table_info('{table}') WHERE pk > 0 ORDER BY pk");
    let key =
        source.query(&sql, &[])?.iter().map(|row| row.get(0)).collect::<Result<Vec<String>>>()?;
    let (order, mut last, mut count) = (key.join(", "), Row(Vec::new()), 0);
    let places = |count: usize| Vec::from_iter((1..=count).map(|n| format!("${n}"))).join(", ");
    loop {
        let after = match count {
            0 => String::new(),
            _ => format!("WHERE ({order}) > ({})", places(key.len())),
        };
        let sql = format!("SELECT {order}, * FROM {table} {after} ORDER BY {order} LIMIT {PAGE}");
        let page = source.query(&sql, &(&last).values())?;
        if page.is_empty() {
            return Ok(count);
        }
        for mut row in page {
            let values = Row(row.0.split_off(key.len()));
            let places = places(values.0.len());
            let sql = format!("INSERT INTO {table} OVERRIDING SYSTEM VALUE VALUES ({places})");
            target.execute(&sql, &(&values).values())?;
            (last, count) = (row, count + 1);
        }
    }
}
