//! What a library says of a value that doesn't fit, in JSON's words and not in Rust's.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::text::fixed_regex;

const WHOLE: &str = "expected a whole number within its range";
const PHRASES: [(&str, &str); 8] = [
    ("Failed to deserialize query string: ", "in the query, "),
    ("invalid digit found in string", WHOLE),
    ("cannot parse integer from empty string", WHOLE),
    ("number too large to fit in target type", WHOLE),
    ("number too small to fit in target type", WHOLE),
    ("provided string was not `true` or `false`", "expected true or false"),
    ("unknown variant", "unknown value"),
    ("recursion limit exceeded", "nested too deeply"),
];

/// Any other text stays as it is.
pub fn plainly(message: &str) -> String {
    static MISFIT: LazyLock<Regex> = LazyLock::new(|| {
        fixed_regex(
            r"(?sx) (?: invalid\ (?:type|value|length):?\ (?<got>.*),\ expected\ (?<wanted>.*?)
                | (?<variant> data\ did\ not\ match\ any\ variant\ of\ untagged\ enum\ \w+ ) )
            (?<place> \ at\ line\ \d+\ column\ \d+ )? $",
        )
    });
    let message = MISFIT.replace(message, |found: &Captures| {
        let part = |name| found.name(name).map_or("", |it| it.as_str());
        let (wanted, got, place) = (wanted(part("wanted")), got(part("got")), part("place"));
        match (found.name("variant"), got) {
            (Some(_), _) => format!("it has none of the expected forms{place}"),
            (None, Some(got)) if !wanted.starts_with(got) => {
                format!("expected {wanted}, not {got}{place}")
            }
            (None, _) => format!("expected {wanted}{place}"),
        }
    });
    // That is all that `serde_json` says of a fraction where an integer belongs.
    let message = match message.strip_suffix("invalid number") {
        Some(start) => [start, WHOLE].concat(),
        None => message.into_owned(),
    };
    PHRASES.iter().fold(message, |message, (theirs, ours)| message.replace(theirs, ours))
}

fn wanted(said: &str) -> &str {
    match said {
        "u8" | "u16" | "u32" | "u64" | "u128" | "usize" => "a whole number, not negative",
        "i8" | "i16" | "i32" | "i64" | "i128" | "isize" => "a whole number",
        "f32" | "f64" | "a JSON number" => "a number",
        "a map" => "an object",
        "a sequence" => "a list",
        "unit" => "null",
        "path string" | "a borrowed string" | "variant identifier" => "a string",
        "string or map" => "a string that names one of its choices",
        "map with a single key" => "one choice",
        _ if said.starts_with("struct ") || said.contains("tagged enum ") => "an object",
        _ if said.contains("tuple") || said.starts_with("an array") => "a list of another length",
        _ if said.starts_with("enum ") || said.contains(" variant") => "one of its choices",
        _ if said.starts_with("fewer elements") => "fewer items",
        _ => said,
    }
}

/// Only its type, since the value could be a secret.
fn got(said: &str) -> Option<&'static str> {
    Some(match said.split(' ').next()? {
        "map" => "an object",
        "sequence" => "a list",
        "string" => "a string",
        "boolean" => "a boolean",
        "null" | "unit" => "null",
        "integer" | "floating" | "number" => "this number",
        _ => return None,
    })
}
