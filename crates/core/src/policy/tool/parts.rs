//! Parts of a profile's word on a tool.

use crate::constraint::Constraint;
use crate::constraint::selector::Selector;

/// A result field that the profile names as a source of one kind of value.
#[derive(Clone, Debug)]
pub struct VouchingField {
    pub selector: Selector,
    pub kind: String,
    /// Constraints on the record that holds the field.
    pub when: Vec<(Selector, Constraint)>,
    /// Constraints on the arguments of the call that returned it.
    pub args: Vec<(Selector, Constraint)>,
    /// The field is prose, and the links in it are what it vouches for.
    pub links: bool,
}

/// How a tool works on a git repository of this machine.
#[derive(Clone, Debug)]
pub struct Git {
    /// The argument that names the working tree.
    pub repository: Selector,
    /// The hooks that it can set off.
    pub hooks: Vec<String>,
    /// The argument that lists what it stages.
    pub pathspecs: Option<Selector>,
}
