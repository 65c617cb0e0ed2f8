//! The few messages of OTLP that spans need, with the field numbers of its `trace.proto`.

use std::collections::BTreeMap;

use prost::Message;

#[derive(Message)]
pub struct Export {
    #[prost(message, tag = 1)]
    resource_spans: Option<ResourceSpans>,
}

#[derive(Message)]
struct ResourceSpans {
    #[prost(message, tag = 1)]
    resource: Option<Resource>,
    #[prost(message, tag = 2)]
    scope_spans: Option<ScopeSpans>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = 1)]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct ScopeSpans {
    #[prost(message, tag = 1)]
    scope: Option<Text>,
    #[prost(message, repeated, tag = 2)]
    spans: Vec<Span>,
}

#[derive(Message)]
pub struct Span {
    #[prost(bytes, tag = 1)]
    pub trace_id: Vec<u8>,
    #[prost(bytes, tag = 2)]
    pub span_id: Vec<u8>,
    #[prost(bytes, tag = 4)]
    pub parent_span_id: Vec<u8>,
    #[prost(string, tag = 5)]
    pub name: String,
    #[prost(int32, tag = 6)]
    pub kind: i32,
    #[prost(fixed64, tag = 7)]
    pub start_nanos: u64,
    #[prost(fixed64, tag = 8)]
    pub end_nanos: u64,
    #[prost(message, repeated, tag = 9)]
    pub attributes: Vec<Attribute>,
    #[prost(message, tag = 15)]
    pub status: Option<Status>,
}

pub const INTERNAL: i32 = 1;

#[derive(Message)]
pub struct Status {
    #[prost(string, tag = 2)]
    message: String,
    #[prost(int32, tag = 3)]
    code: i32,
}

#[derive(Message)]
pub struct Attribute {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(message, tag = 2)]
    value: Option<Text>,
}

/// Serves as a string value and as a scope, whose name has the same number.
#[derive(Message)]
struct Text {
    #[prost(string, tag = 1)]
    text: String,
}

impl Export {
    pub fn new(resource: &BTreeMap<String, String>, spans: Vec<Span>) -> Self {
        let attributes = resource.iter().map(|(key, value)| Attribute::new(key, value)).collect();
        let resource = Some(Resource { attributes });
        let scope_spans =
            Some(ScopeSpans { scope: Some(Text { text: "leastwise".into() }), spans });
        Self { resource_spans: Some(ResourceSpans { resource, scope_spans }) }
    }
}

impl Status {
    pub fn error(message: &str) -> Self {
        Self { message: message.into(), code: 2 }
    }
}

impl Attribute {
    pub fn new(key: &str, value: &str) -> Self {
        Self { key: key.into(), value: Some(Text { text: value.into() }) }
    }
}
