//! The one narrow interface to both engines. SQL is written once, in what both understand.

use rusqlite::types::{FromSql, Value, ValueRef};

use super::postgres::Postgres;
use super::sqlite::Sqlite;
use crate::{Address, Fault, Mode, Result, fault};

/// The schema's version is the number of these that have been applied.
const MIGRATIONS: &[&str] = &[include_str!("schema.sql"), include_str!("schema_2.sql")];

pub(crate) trait Backend {
    /// A transaction that writes shuts out every other that does, in any process.
    fn begin(&mut self, mode: Mode) -> Result<()>;
    fn commit(&self) -> Result<()>;
    fn roll_back(&mut self);
    /// It may be sent later, and then its failure shows at the next query or at the commit.
    fn execute(&self, sql: &str, params: &[ValueRef]) -> Result<()>;
    fn query(&self, sql: &str, params: &[ValueRef]) -> Result<Vec<Row>>;
    fn version(&self) -> Result<usize>;
    fn apply(&self, migration: &str, version: usize) -> Result<()>;
}

pub struct Database(pub(crate) Box<dyn Backend>);

pub struct Row(pub(crate) Vec<Value>);

impl Row {
    pub fn get<T: FromSql>(&self, index: usize) -> Result<T> {
        let value = self.0.get(index).ok_or_else(|| fault("a column is missing"))?;
        T::column_result(value.into()).map_err(fault)
    }
}

pub trait Param {
    fn value(&self) -> ValueRef<'_>;
}

macro_rules! params {
    ($($kind:ty: $this:ident => $value:expr,)*) => {
        $(impl Param for $kind {
            fn value(&self) -> ValueRef<'_> {
                let $this = self;
                $value
            }
        })*
    };
}

params! {
    str: text => text.into(),
    String: text => text.as_str().into(),
    bool: flag => ValueRef::Integer((*flag).into()),
    u32: number => ValueRef::Integer((*number).into()),
    i64: number => ValueRef::Integer(*number),
    f64: number => ValueRef::Real(*number),
}

impl<T: Param + ?Sized> Param for &T {
    fn value(&self) -> ValueRef<'_> {
        T::value(self)
    }
}

impl<T: Param> Param for Option<T> {
    fn value(&self) -> ValueRef<'_> {
        self.as_ref().map_or(ValueRef::Null, T::value)
    }
}

pub trait Params {
    fn values(&self) -> Vec<ValueRef<'_>>;
}

impl<T: Param, const N: usize> Params for [T; N] {
    fn values(&self) -> Vec<ValueRef<'_>> {
        self.iter().map(T::value).collect()
    }
}

impl<T: Param> Params for Vec<T> {
    fn values(&self) -> Vec<ValueRef<'_>> {
        self.iter().map(T::value).collect()
    }
}

impl Params for &Row {
    fn values(&self) -> Vec<ValueRef<'_>> {
        self.0.iter().map(ValueRef::from).collect()
    }
}

/// For tuples of this length and every shorter one.
macro_rules! tuples {
    ($($name:ident)*) => {
        impl<$($name: Param),*> Params for ($($name,)*) {
            #[allow(non_snake_case)]
            fn values(&self) -> Vec<ValueRef<'_>> {
                let ($($name,)*) = self;
                vec![$($name.value()),*]
            }
        }
        tuples!(@shorter $($name)*);
    };
    (@shorter) => {};
    (@shorter $first:ident $($rest:ident)*) => { tuples!($($rest)*); };
}

tuples!(A B C D E F G H I J);

impl Database {
    pub fn open(address: &Address) -> Result<Self> {
        let mut backend = connect(address)?;
        // It is read again under the lock, since another process may be doing the same.
        for mode in [Mode::Read, Mode::Sync] {
            backend.begin(mode)?;
            let version = backend.version()?;
            let newer = || {
                Fault(format!(
                    "its schema has version {version}, from a newer Leastwise; upgrade to open it"
                ))
            };
            let pending = MIGRATIONS.get(version..).ok_or_else(newer)?;
            for (migration, version) in
                pending.iter().zip(version + 1..).filter(|_| mode == Mode::Sync)
            {
                backend.apply(migration, version)?;
            }
            backend.commit()?;
            if pending.is_empty() {
                break;
            }
        }
        Ok(Self(backend))
    }

    pub fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.0.execute(sql, &params.values())
    }

    pub fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.0.query(sql, &params.values())?.iter().map(read).collect()
    }

    /// For a query that finds at most one.
    pub fn row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.0.query(sql, &params.values())?.first().map(read).transpose()
    }
}

fn connect(address: &Address) -> Result<Box<dyn Backend>> {
    Ok(match address {
        Address::File(file) => Box::new(Sqlite::open(file)?),
        Address::Postgres(url) => Box::new(Postgres::open(url)?),
    })
}

/// Whether its schema is older than this version's. It changes nothing.
pub fn needs_migration(address: &Address) -> Result<bool> {
    let look = || {
        let mut backend = connect(address)?;
        backend.begin(Mode::Read)?;
        let version = backend.version()?;
        backend.commit().map(|()| version < MIGRATIONS.len())
    };
    // The PostgreSQL backend blocks on a runtime of its own, which an async thread may not do.
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, look).map_err(fault)?;
        thread.join().map_err(|_| fault("its version could not be read"))?
    })
}

/// The names of the schema's tables.
pub(crate) fn tables() -> impl Iterator<Item = &'static str> {
    MIGRATIONS
        .iter()
        .flat_map(|sql| sql.lines())
        .filter_map(|line| line.strip_prefix("CREATE TABLE ")?.split(' ').next())
}
