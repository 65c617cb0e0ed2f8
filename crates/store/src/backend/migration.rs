//! Opening a store, and bringing its schema up to date in one transaction.

use super::{Backend, connect};
use crate::{Address, Fault, Mode, Result, fault};

pub(super) const VERSION: usize = 2;

pub(crate) fn open(address: &Address) -> Result<Box<dyn Backend>> {
    let mut backend = connect(address)?;
    if version(&mut *backend)? != VERSION {
        backend.begin(Mode::Sync, &[], true)?;
        // It is read again under the lock, since another process may be doing the same.
        hold_everything(&*backend)?;
        let version = known(backend.version().map_err(|it| it.during("check its schema"))?)?;
        for next in version + 1..=VERSION {
            let step = format!("bring its schema to version {next}");
            backend.migrate_to(next).map_err(|it| it.during(step))?;
        }
        backend.commit()?;
    }
    Ok(backend)
}

/// On PostgreSQL this is the lock that every writer of version 1 takes.
pub(super) fn hold_everything(backend: &dyn Backend) -> Result<()> {
    let sql = super::Sql {
        sqlite: "SELECT 1",
        postgres: "SELECT 1 FROM
            pg_advisory_xact_lock(hashtext('leastwise'), hashtext(current_schema()))",
    };
    backend.query(backend.pick(&sql), &[]).map(drop)
}

fn version(backend: &mut dyn Backend) -> Result<usize> {
    backend.begin_reading()?;
    let version = backend.version().map_err(|it| it.during("check its schema"))?;
    backend.commit().map(|()| version)
}

fn known(version: usize) -> Result<usize> {
    (version <= VERSION).then_some(version).ok_or_else(|| {
        Fault(format!(
            "its schema has version {version}, from a newer Leastwise; upgrade to open it"
        ))
    })
}

/// Whether its schema is older than this version's. It changes nothing.
pub fn needs_migration(address: &Address) -> Result<bool> {
    let look = || Ok(version(&mut *connect(address)?)? < VERSION);
    // The PostgreSQL backend blocks on a runtime of its own, which an async thread may not do.
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, look);
        let thread = thread.map_err(|error| fault(error).during("start a thread"))?;
        thread.join().map_err(|_| fault("its version could not be read"))?
    })
}
