//! A result on its way to a client, with the members that its era wants and no others changed.

use leastwise_core::raw::{Json, Members, Raw};
use leastwise_engine::base::{bulk, mcp};
use serde_json::{Value, json};

pub(super) struct Reply {
    result: Json,
    /// A server of the newer era wrote it, so some of its members speak of that hop alone.
    from_modern: bool,
    kind: &'static str,
    is_cacheable: bool,
}

impl Reply {
    pub fn own(result: Value) -> Self {
        Self::relayed(result.into(), false)
    }

    pub fn relayed(result: Json, from_modern: bool) -> Self {
        Self { result, from_modern, kind: "complete", is_cacheable: false }
    }

    pub fn needs_input(requests: Value, state: &str) -> Self {
        let result = json!({ "inputRequests": requests, "requestState": state });
        Self { kind: "input_required", ..Self::own(result) }
    }

    /// What one agent sees must not be cached for another, or for later.
    pub fn private(self) -> Self {
        Self { is_cacheable: self.kind == "complete", ..self }
    }

    pub fn response(self, id: &Value, to_modern: bool) -> String {
        let size = self.result.raw().as_str().len();
        let fill = |out: &mut Members| {
            out.add("id", id);
            match to_modern || self.from_modern {
                true => Members::write(out.named("result"), |out| self.translate(to_modern, out)),
                false => out.add("result", self.result.raw()),
            }
        };
        bulk::on_bytes(size, || mcp::message(size, fill))
    }

    fn translate(&self, to_modern: bool, out: &mut Members) {
        let result = self.result.raw();
        // Only an object can be an older client's structured content. Other data goes as text.
        let loose = (!to_modern).then(|| result.get("structuredContent")).flatten();
        let loose = loose.filter(|data| !data.is_object());
        let has_blocks = || result.get("content").is_some_and(|all| all.items().next().is_some());
        let as_text = loose.filter(|_| !has_blocks());
        for (key, value) in result.members() {
            match key.text().as_deref() {
                Some("resultType" | "ttlMs" | "cacheScope") => {}
                Some("structuredContent") if loose.is_some() => {}
                Some("content") if as_text.is_some() => {}
                Some("_meta") if self.from_modern && value.get(mcp::SERVER_KEY).is_some() => {
                    copy_meta(value, out)
                }
                _ => out.copy(key, value),
            }
        }
        if let Some(data) = as_text {
            out.add("content", json!([{ "type": "text", "text": data.as_str() }]));
        }
        if to_modern {
            out.add_text("resultType", self.kind);
        }
        if to_modern && self.is_cacheable {
            out.add("ttlMs", 0);
            out.add_text("cacheScope", "private");
        }
    }
}

/// All but the server's name.
fn copy_meta(meta: Raw, out: &mut Members) {
    let mut others = meta.members().filter(|(key, _)| !key.is(mcp::SERVER_KEY)).peekable();
    if others.peek().is_some() {
        Members::write(out.named("_meta"), |out| others.for_each(|(key, it)| out.copy(key, it)));
    }
}
