//! Lays a kind's struct out as the members of a JSON object.

use serde::ser::SerializeMap;

use super::member::{Edit, Member, Object};

pub(super) const TRACEPARENT: &str = "traceparent";

pub(super) trait Layout: Sized {
    fn write<M: SerializeMap>(&self, out: &mut Output<M>) -> Result<(), M::Error>;
    fn read(object: &Object) -> Option<Self>;
    fn edit_strings(&mut self, edit: Edit);
}

/// The object that is being written, and the caller's `traceparent` until it has found its place.
pub(super) struct Output<'a, M> {
    pub map: &'a mut M,
    pub traceparent: Option<&'a str>,
    pub is_refused: bool,
}

impl<M: SerializeMap> Output<'_, M> {
    pub fn member(&mut self, name: &str, value: &impl Member) -> Result<(), M::Error> {
        // In a refusal it follows what was asked, whatever the kind.
        if self.is_refused && name == "decision" {
            self.traceparent()?;
        }
        value.write(name, self.map)
    }

    pub fn traceparent(&mut self) -> Result<(), M::Error> {
        self.traceparent.take().map_or(Ok(()), |text| self.map.serialize_entry(TRACEPARENT, text))
    }
}

/// Declares structs whose fields are a record's members, in the order in which they are written.
/// `@traceparent` marks the place of that member, where it isn't the last.
macro_rules! layouts {
    ($(
        $(#[$meta:meta])*
        struct $type:ident {
            $($(#[$doc:meta])* $field:ident $(as $name:literal)?: $member:ty,)*
            $(@traceparent $($(#[$late_doc:meta])* $late:ident: $late_member:ty,)*)?
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $type {
            $($(#[$doc])* pub $field: $member,)*
            $($($(#[$late_doc])* pub $late: $late_member,)*)?
        }

        impl Layout for $type {
            fn write<M: SerializeMap>(&self, out: &mut Output<M>) -> Result<(), M::Error> {
                $(out.member(layouts!(@name $field $($name)?), &self.$field)?;)*
                out.traceparent()?;
                $($(out.member(stringify!($late), &self.$late)?;)*)?
                Ok(())
            }

            fn read(object: &Object) -> Option<Self> {
                Some(Self {
                    $($field: Member::read(layouts!(@name $field $($name)?), object)?,)*
                    $($($late: Member::read(stringify!($late), object)?,)*)?
                })
            }

            fn edit_strings(&mut self, edit: Edit) {
                $(Member::edit_strings(&mut self.$field, edit);)*
                $($(Member::edit_strings(&mut self.$late, edit);)*)?
            }
        }
    )*};
    (@name $field:ident) => { stringify!($field) };
    (@name $field:ident $name:literal) => { $name };
}

pub(super) use layouts;
