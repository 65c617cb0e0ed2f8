//! Refuses a request over HTTP whose headers say something else than its body.

use axum::http::HeaderMap;
use leastwise_engine::base::mcp::{self, RpcError};
use leastwise_engine::base::mcp_headers;
use serde_json::Value;

use super::Gateway;
use super::message::Request;

impl Gateway {
    /// The newer era needs each header. In the older, one that is given must still be true.
    pub(super) fn check_headers(
        &self,
        headers: &HeaderMap,
        request: &Request,
        is_modern: bool,
    ) -> Result<(), RpcError> {
        let check = |name: &str, value: Option<&Value>| {
            let mut given = headers.get_all(name).iter().peekable();
            let fault = match (given.peek().is_some(), value) {
                (false, Some(_)) if is_modern => "is missing",
                _ if given.all(|it| {
                    value.is_some_and(|value| mcp_headers::says(it.as_bytes(), value))
                }) =>
                {
                    return Ok(());
                }
                _ => "disagrees with the body",
            };
            Err(RpcError::new(mcp::HEADER_MISMATCH, format!("the {name} header {fault}")))
        };
        if is_modern && let version @ Some(_) = request.meta.get(mcp::VERSION_KEY) {
            check(mcp_headers::VERSION, version)?;
        }
        is_modern.then(|| request.check_modern()).transpose()?;
        check(mcp_headers::METHOD, Some(&request.method.as_str().into()))?;
        let Some(name) = mcp_headers::name(&request.method, &request.params) else { return Ok(()) };
        check(mcp_headers::NAME, Some(&name.into()))?;
        let owner = (is_modern && request.method == "tools/call")
            .then(|| self.engine.upstreams.owner(name));
        if let Some((tool, Some(definition))) = owner.flatten()
            && let Some(schema) = definition.get("inputSchema")
            && self.principal.agent().may_try(&tool)
        {
            let mirrored = mcp_headers::mirrored(schema, request.params.get("arguments"));
            return mirrored.into_iter().try_for_each(|(header, value)| check(&header, value));
        }
        Ok(())
    }
}
