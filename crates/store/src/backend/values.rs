//! The values that go into a statement, and the rows that come out.

use rusqlite::types::{FromSql, FromSqlError, Value, ValueRef};

use crate::{Result, fault};

pub struct Row(pub(crate) Vec<Value>);

impl Row {
    pub fn get<T: FromSql>(&self, index: usize) -> Result<T> {
        let column = index + 1;
        let value =
            self.0.get(index).ok_or_else(|| fault(format!("the result has no column {column}")))?;
        T::column_result(value.into()).map_err(|error| {
            let misfit = misfit::<T>(value, &error);
            fault(format!(
                "column {column} of the result {misfit}; the store may be damaged, or changed by \
                 another program"
            ))
        })
    }
}

/// Only the value's type is named, since it could be a secret or an agent's text.
fn misfit<T: FromSql>(value: &Value, error: &FromSqlError) -> String {
    let name = |value: &Value| match value {
        Value::Null => "NULL",
        Value::Integer(_) => "a whole number",
        Value::Real(_) => "a real number",
        Value::Text(_) | Value::Blob(_) => "text",
    };
    let samples = [Value::Real(0.0), Value::Integer(0), Value::Text(String::new())];
    let fits = |sample: &&Value| {
        !matches!(T::column_result((*sample).into()), Err(FromSqlError::InvalidType))
    };
    match (error, samples.iter().find(fits)) {
        (FromSqlError::InvalidType, Some(wanted)) => {
            format!("holds {}, where {} belongs", name(value), name(wanted))
        }
        _ => format!("holds {} that is not valid there", name(value)),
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

/// Lossily, so that a record that was edited into bad UTF-8 can still be named.
pub(crate) fn owned(value: ValueRef) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Real(number) => Value::Real(number),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
            Value::Text(String::from_utf8_lossy(bytes).into_owned())
        }
    }
}
