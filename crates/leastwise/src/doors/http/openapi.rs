//! Routes that describe themselves. The OpenAPI document is made from the handlers' own types.

use axum::extract::State;
use axum::handler::Handler;
use axum::http::{Method, StatusCode};
use axum::routing::{MethodFilter, on};
use axum::{Json, Router};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::extract::{Acting, Approver, Bulky, Caller, Claimant, Host, Params, Strict};
use super::problem::{Answer, ProblemBody};
use super::{App, Created, Id, Maybe};

pub struct Api {
    router: Router<App>,
    paths: Map<String, Value>,
    /// For what is sent to the API, and for what it answers.
    schemas: [SchemaGenerator; 2],
}

pub struct Operation<'a> {
    fields: Map<String, Value>,
    responses: Map<String, Value>,
    schemas: &'a mut [SchemaGenerator; 2],
}

/// An argument or the result of a handler, which adds what it means to its operation.
pub trait Described {
    fn describe(_: &mut Operation) {}
}

/// A handler whose arguments are `A`.
pub trait Signature<A> {
    fn describe(operation: &mut Operation);
}

impl Api {
    pub fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        let schemas =
            [settings.clone().into_generator(), settings.for_serialize().into_generator()];
        Self { router: Router::new(), paths: Map::new(), schemas }
    }

    pub fn route<H: Handler<T, App> + Signature<A>, T: 'static, A>(
        mut self,
        method: Method,
        path: &str,
        handler: H,
        summary: &str,
    ) -> Self {
        let mut operation =
            Operation { fields: Map::new(), responses: Map::new(), schemas: &mut self.schemas };
        operation.set("summary", summary.into());
        H::describe(&mut operation);
        operation.answers::<ProblemBody>("default", "A refusal", "application/problem+json");
        let Operation { mut fields, responses, .. } = operation;
        fields.insert("responses".into(), responses.into());
        if let Value::Object(methods) = self.paths.entry(path).or_insert(json!({})) {
            methods.insert(method.as_str().to_lowercase(), fields.into());
        }
        if let Ok(filter) = MethodFilter::try_from(method) {
            self.router = self.router.route(path, on(filter, handler));
        }
        self
    }

    /// The routes, and one more for the document.
    pub fn finish(mut self) -> Router<App> {
        let scheme =
            |whose: &str| json!({ "type": "http", "scheme": "bearer", "description": whose });
        let document = json!({
            "openapi": "3.1.0",
            "info": { "title": "Leastwise", "version": env!("CARGO_PKG_VERSION") },
            "paths": self.paths,
            "components": {
                "schemas": Map::from_iter(
                    self.schemas.iter_mut().flat_map(|each| each.take_definitions(true))
                ),
                "securitySchemes": {
                    "host": scheme("A host's credential"),
                    "approver": scheme("An approver's credential"),
                    "agent": scheme("An agent's credential"),
                },
            },
        });
        let text = axum::body::Bytes::from(document.to_string());
        self.router.route(
            "/openapi.json",
            on(MethodFilter::GET, ([("content-type", "application/json")], text)),
        )
    }
}

impl Operation<'_> {
    fn set(&mut self, key: &str, value: Value) {
        self.fields.insert(key.into(), value);
    }

    fn takes(&mut self, parameter: Value) {
        let all = self.fields.entry("parameters").or_insert(json!([]));
        if let Some(all) = all.as_array_mut() {
            all.push(parameter);
        }
    }

    fn answers<T: JsonSchema>(&mut self, status: &str, description: &str, media: &str) {
        let content = json!({ media: { "schema": self.schemas[1].subschema_for::<T>() } });
        self.responses
            .insert(status.into(), json!({ "description": description, "content": content }));
    }

    fn needs(&mut self, callers: &[&str]) {
        self.set("security", callers.iter().map(|caller| json!({ *caller: [] })).collect());
    }
}

macro_rules! signature {
    ($($argument:ident)*) => {
        impl<H, F, $($argument: Described),*> Signature<($($argument,)*)> for H
        where
            H: Fn($($argument),*) -> F,
            F: Future<Output: Described>,
        {
            fn describe(operation: &mut Operation) {
                $($argument::describe(operation);)*
                F::Output::describe(operation);
            }
        }
    };
}

signature!();
signature!(A);
signature!(A B);
signature!(A B C);
signature!(A B C D);

impl Described for State<App> {}

impl<T: Described> Described for Answer<T> {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
    }
}

impl Described for Host {
    fn describe(operation: &mut Operation) {
        operation.needs(&["host"]);
    }
}

impl Described for Claimant {
    fn describe(operation: &mut Operation) {
        Host::describe(operation);
    }
}

impl Described for Approver {
    fn describe(operation: &mut Operation) {
        operation.needs(&["approver"]);
    }
}

impl Described for Acting {
    fn describe(operation: &mut Operation) {
        operation.needs(&["agent"]);
    }
}

impl Described for Caller {
    fn describe(operation: &mut Operation) {
        operation.needs(&["host", "agent"]);
    }
}

impl Described for Id {
    fn describe(operation: &mut Operation) {
        let schema = json!({ "type": "string" });
        let id = json!({ "name": "id", "in": "path", "required": true, "schema": schema });
        operation.takes(id);
    }
}

impl<T: JsonSchema> Described for Params<T> {
    fn describe(operation: &mut Operation) {
        let schema = T::json_schema(&mut operation.schemas[0]);
        let named = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
        let required = schema.get("required").and_then(Value::as_array);
        for (name, schema) in named {
            let required = required.is_some_and(|names| names.iter().any(|it| it == name));
            operation.takes(
                json!({ "name": name, "in": "query", "required": required, "schema": schema }),
            );
        }
    }
}

impl<T: JsonSchema> Described for Strict<T> {
    fn describe(operation: &mut Operation) {
        let schema = operation.schemas[0].subschema_for::<T>();
        operation.set(
            "requestBody",
            json!({ "required": true, "content": { "application/json": { "schema": schema } } }),
        );
    }
}

impl<T: JsonSchema> Described for Bulky<T> {
    fn describe(operation: &mut Operation) {
        Strict::<T>::describe(operation);
    }
}

impl<T: JsonSchema> Described for Json<T> {
    fn describe(operation: &mut Operation) {
        operation.answers::<T>("200", "Done", "application/json");
    }
}

impl<T: JsonSchema> Described for Created<T> {
    fn describe(operation: &mut Operation) {
        operation.answers::<T>("201", "Made", "application/json");
    }
}

impl<T: JsonSchema> Described for Maybe<T> {
    fn describe(operation: &mut Operation) {
        Json::<T>::describe(operation);
        StatusCode::describe(operation);
    }
}

impl Described for StatusCode {
    fn describe(operation: &mut Operation) {
        operation.responses.insert("204".into(), json!({ "description": "Nothing to return" }));
    }
}

impl Described for String {
    fn describe(operation: &mut Operation) {
        operation.answers::<Self>("200", "Done", "text/plain");
    }
}
