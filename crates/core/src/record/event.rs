//! One thing that happened, and its JSON.

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use super::details::Details;
use super::layout::TRACEPARENT;
use super::member::{Edit, Member, Object};

/// An event in its place in a chain. Its JSON text is what the chain covers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub v: u8,
    pub writer: String,
    /// Its place in its writer's chain, from 1.
    pub seq: u64,
    /// RFC 3339, in UTC.
    pub time: String,
    #[serde(flatten)]
    pub event: Event,
}

/// While it is being drawn up, `D` is the struct of its kind.
#[derive(Clone, Debug)]
pub struct Event<D = Details> {
    pub id: String,
    pub run: Option<String>,
    /// Who acted.
    pub agent: Option<String>,
    /// The id of the record that led to this one.
    pub cause: Option<String>,
    /// Whether its run is observed. If that is not said, the store looks it up as it appends.
    pub observed: Option<bool>,
    /// The W3C header of the request that made it.
    pub traceparent: Option<String>,
    pub details: D,
    /// For one that was read back: all that followed its ids. This is what is shown and exported,
    /// so that nothing that another version wrote is lost.
    pub stored: Option<Object>,
}

impl<D: Into<Details>> Event<D> {
    /// One that belongs to no run.
    pub fn new(id: &str, traceparent: Option<String>, details: D) -> Self {
        let id = id.into();
        let (run, agent, cause, observed) = (None, None, None, None);
        Self { id, run, agent, cause, observed, traceparent, details, stored: None }
    }

    /// The same as an event of any kind.
    pub fn finish(self) -> Event {
        let Self { id, run, agent, cause, observed, traceparent, details, stored } = self;
        let details = details.into();
        // A result belongs to the trace of its call, whichever request brought it.
        let traceparent = traceparent.filter(|_| !matches!(details, Details::Result(_)));
        Event { id, run, agent, cause, observed, traceparent, details, stored }
    }
}

impl Event {
    pub fn is_observed(&self) -> bool {
        self.observed == Some(true)
    }

    /// All that follows the ids, for printing.
    pub fn members(&self) -> Object {
        let written = || match serde_json::to_value(Members(self)) {
            Ok(Value::Object(members)) => members,
            _ => Object::new(),
        };
        self.stored.clone().unwrap_or_else(written)
    }

    /// Replaces each string after the ids for which `edit` returns a new one.
    pub fn edit_strings(&mut self, edit: Edit) {
        self.traceparent.edit_strings(edit);
        self.details.edit_strings(edit);
        self.stored.iter_mut().flat_map(Object::values_mut).for_each(|it| it.edit_strings(edit));
    }

    fn write_members<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error> {
        match &self.stored {
            Some(stored) => stored.iter().try_for_each(|(name, it)| map.serialize_entry(name, it)),
            None => self.details.write(self.traceparent.as_deref(), map),
        }
    }
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("kind", self.details.kind())?;
        self.id.write("id", &mut map)?;
        self.run.write("run", &mut map)?;
        self.agent.write("agent", &mut map)?;
        self.cause.write("cause", &mut map)?;
        self.observed.filter(|is| *is).write("observed", &mut map)?;
        self.write_members(&mut map)?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Event {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Stored { kind, id, run, agent, cause, observed, members } =
            Stored::deserialize(deserializer)?;
        let traceparent = String::read(TRACEPARENT, &members);
        let details = Details::read(&kind, &members);
        Ok(Self { id, run, agent, cause, observed, traceparent, details, stored: Some(members) })
    }
}

/// What a record of any kind and any version has.
#[derive(Deserialize)]
struct Stored {
    kind: String,
    id: String,
    run: Option<String>,
    agent: Option<String>,
    cause: Option<String>,
    observed: Option<bool>,
    #[serde(flatten)]
    members: Object,
}

struct Members<'a>(&'a Event);

impl Serialize for Members<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        self.0.write_members(&mut map)?;
        map.end()
    }
}
