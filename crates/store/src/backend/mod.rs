//! SQLite and PostgreSQL, behind one narrow interface.

pub(crate) mod database;
mod postgres;
mod postgres_dialect;
mod postgres_passfile;
mod postgres_tls;
mod postgres_url;
mod sqlite;
mod transfer;

pub(crate) use database::Database;
pub use postgres_url::secret_files;
pub use transfer::transfer;
