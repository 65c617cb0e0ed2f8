//! Values as PostgreSQL takes and gives them.

use std::error::Error;

use bytes::BytesMut;
use rusqlite::types::Value;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

#[derive(Debug)]
pub struct Cell(pub Value);

type Coded<T> = std::result::Result<T, Box<dyn Error + Sync + Send>>;

/// PostgreSQL's text can't hold U+0000, and an agent's can. So U+0001 is an escape, for it and for
/// itself.
impl ToSql for Cell {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Coded<IsNull> {
        match &self.0 {
            Value::Integer(number) => number.to_sql_checked(kind, out),
            Value::Real(number) => number.to_sql_checked(kind, out),
            Value::Text(text) if text.bytes().any(|byte| byte < 2) => {
                text.replace('\x01', "\x01b").replace('\0', "\x01a").to_sql_checked(kind, out)
            }
            Value::Text(text) => text.to_sql_checked(kind, out),
            Value::Null | Value::Blob(_) => Ok(IsNull::Yes),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Cell {
    fn from_sql(kind: &Type, raw: &[u8]) -> Coded<Self> {
        Ok(Self(match *kind {
            Type::INT8 => i64::from_sql(kind, raw)?.into(),
            Type::INT4 => i32::from_sql(kind, raw)?.into(),
            Type::FLOAT8 => f64::from_sql(kind, raw)?.into(),
            _ => {
                <&str>::from_sql(kind, raw)?.replace("\x01a", "\0").replace("\x01b", "\x01").into()
            }
        }))
    }

    fn from_sql_null(_: &Type) -> Coded<Self> {
        Ok(Self(Value::Null))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
