//! Reading a JSON Schema.

use std::sync::Arc;

use serde_json::Value;

use super::node::Node;
use crate::policy::Problem;
use crate::policy::schema::Schema;

impl Schema {
    pub(super) fn parse(node: &Node) -> Result<Self, Problem> {
        Self::compile(node, node.value)
    }

    /// A task's schema, which refuses keys that it doesn't declare unless it says otherwise.
    pub(super) fn parse_closed(node: &Node) -> Result<Self, Problem> {
        let mut closed = node.value.clone();
        // Older dialects would ignore the keyword that closes it.
        closed.as_object_mut().map(|fields| fields.remove("$schema"));
        close(&mut closed, true);
        Self::compile(node, &closed)
    }

    fn compile(node: &Node, enforced: &Value) -> Result<Self, Problem> {
        node.entries()?;
        let validator = jsonschema::validator_for(enforced).map_err(|error| {
            node.problem(
                format!("invalid JSON Schema: {error}"),
                "write one such as { type = \"object\" }",
            )
        })?;
        Ok(Self { json: node.value.clone(), validator: Arc::new(validator) })
    }
}

/// Makes each object in a schema refuse keys that it doesn't declare, unless it says otherwise.
/// `whole` is false for a part that is combined with others, and so can't know all the keys.
fn close(schema: &mut Value, whole: bool) {
    let Value::Object(fields) = schema else { return };
    let speaks = ["additionalProperties", "unevaluatedProperties", "enum", "const"]
        .iter()
        .any(|key| fields.contains_key(*key));
    if whole && !speaks && !fields.is_empty() {
        fields.insert("unevaluatedProperties".into(), false.into());
    }
    for (key, inner) in fields {
        let (whole, by_name) = match key.as_str() {
            "properties" | "patternProperties" => (true, true),
            "items" | "prefixItems" | "additionalProperties" => (true, false),
            "$defs" | "definitions" => (false, true),
            "allOf" | "anyOf" | "oneOf" | "then" | "else" => (false, false),
            _ => continue,
        };
        match inner {
            Value::Object(named) if by_name => {
                named.values_mut().for_each(|each| close(each, whole))
            }
            Value::Array(items) => items.iter_mut().for_each(|each| close(each, whole)),
            single => close(single, whole),
        }
    }
}
