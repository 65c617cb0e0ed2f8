//! Putting untrusted text inside its label.

use leastwise_core::json::as_text;
use leastwise_core::trust::label::Labeller;
use serde_json::Value;

use super::Content;
use crate::agents::Principal;
use crate::agents::seen::Seen;

/// A value on its way to a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Labelled {
    /// The value with no label, for code that needs its structure.
    pub bare: Value,
    /// The whole value as text, inside a label if it is untrusted. Give this to the model.
    pub text: String,
    /// Whether it came from outside.
    pub untrusted: bool,
    /// What the screen found: `invisible`, `label`, `override` or `role_header`.
    pub flags: Vec<&'static str>,
}

impl Labelled {
    pub(crate) fn flag_names(&self) -> Vec<String> {
        self.flags.iter().copied().map(String::from).collect()
    }
}

impl Content {
    pub(crate) fn labeller(&self, source: &str) -> Labeller {
        Labeller::new(source, rand::random(), self.policies.current().screen)
    }

    /// Keeps untrusted text for a while, to tell where a value came from.
    pub(crate) fn note_seen(&self, principal: &Principal, source: &str, id: &str, value: &Value) {
        let lists = self.policies.current().tool(source).is_ok_and(|(_, tool)| tool.lists_names);
        let add = if lists { Seen::add_listing } else { Seen::add };
        add(&mut principal.seen.lock(), format!("{source} ({id})"), value);
    }

    /// `id` names the record that the value came with.
    pub(crate) fn label_if(
        &self,
        untrusted: bool,
        principal: &Principal,
        source: &str,
        id: &str,
        mut bare: Value,
    ) -> Labelled {
        if !untrusted {
            return Labelled {
                text: as_text(&bare).into_owned(),
                bare,
                untrusted,
                flags: Vec::new(),
            };
        }
        self.note_seen(principal, source, id, &bare);
        let mut labeller = self.labeller(source);
        labeller.screen(&mut bare);
        Labelled {
            text: labeller.wrap(&bare),
            bare,
            untrusted,
            flags: labeller.flags.into_iter().collect(),
        }
    }
}
