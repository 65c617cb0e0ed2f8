//! OpenTelemetry's variables. As its specification says, an empty one counts as unset, and a value
//! that isn't understood is logged and ignored. No message repeats a value.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

/// A variable's whole name, and its value.
pub type Variable = (String, String);

fn variable(name: &str) -> Option<Variable> {
    let name = format!("OTEL_{name}");
    let value = std::env::var(&name).ok()?.trim().to_owned();
    (!value.is_empty()).then_some((name, value))
}

/// An option of the exporter. The one for traces replaces the general one.
pub fn option(name: &str) -> Option<Variable> {
    variable(&format!("EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("EXPORTER_OTLP_{name}")))
}

/// `takes` says what `parse` does.
pub fn read<T>(
    variable: Option<Variable>,
    takes: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Option<T> {
    let (name, value) = variable?;
    let parsed = parse(&value);
    if parsed.is_none() {
        tracing::warn!("{name} is ignored: it can be only {takes}");
    }
    parsed
}

/// Whichever of `words` it is, in any letter case.
pub fn choice(variable: Option<Variable>, words: &[&'static str]) -> Option<&'static str> {
    let find = |value: &str| words.iter().copied().find(|word| word.eq_ignore_ascii_case(value));
    read(variable, &words.join(" or "), find)
}

/// `None` if no span is to be exported.
pub fn endpoint() -> Option<String> {
    let general = || {
        let (_, base) = variable("EXPORTER_OTLP_ENDPOINT")?;
        Some(format!("{}/v1/traces", base.trim_end_matches('/')))
    };
    let url = variable("EXPORTER_OTLP_TRACES_ENDPOINT").map(|(_, url)| url).or_else(general)?;
    let is_disabled = choice(variable("SDK_DISABLED"), &["true", "false"]) == Some("true");
    (!is_disabled && wants_otlp()).then_some(url)
}

fn wants_otlp() -> bool {
    let wants = |list: &str| {
        let has = |word: &str| list.split(',').any(|it| it.trim().eq_ignore_ascii_case(word));
        let is_other = ["console", "logging", "zipkin", "jaeger"].into_iter().any(has);
        if is_other && !has("otlp") {
            tracing::warn!("no spans are exported: OTEL_TRACES_EXPORTER doesn't list otlp");
        }
        (is_other || has("otlp") || has("none")).then(|| has("otlp") && !has("none"))
    };
    read(variable("TRACES_EXPORTER"), "otlp or none", wants).unwrap_or(true)
}

pub const PAIRS: &str = "NAME=VALUE pairs, with commas between";

pub fn pairs(list: &str) -> Option<Vec<(String, Vec<u8>)>> {
    let pair = |pair: &str| {
        let (name, value) = pair.split_once('=').filter(|(name, _)| !name.trim().is_empty())?;
        let name = percent_decode_str(name.trim()).decode_utf8().ok()?;
        Some((name.into_owned(), percent_decode_str(value.trim()).collect()))
    };
    list.split(',').filter(|pair| !pair.trim().is_empty()).map(pair).collect()
}

pub fn resource() -> BTreeMap<String, String> {
    let parse = |list: &str| -> Option<BTreeMap<_, _>> {
        let text = |(name, value)| Some((name, String::from_utf8(value).ok()?));
        pairs(list)?.into_iter().map(text).collect()
    };
    let mut all = BTreeMap::from([("service.name".to_owned(), "leastwise".to_owned())]);
    all.extend(read(variable("RESOURCE_ATTRIBUTES"), PAIRS, parse).unwrap_or_default());
    all.extend(variable("SERVICE_NAME").map(|(_, name)| ("service.name".into(), name)));
    all
}

/// Which traces are exported.
pub struct Sampler {
    ratio: f64,
    follows_parent: bool,
}

impl Sampler {
    pub fn read() -> Self {
        #[rustfmt::skip]
        const NAMES: [&str; 6] = [
            "always_on", "always_off", "traceidratio",
            "parentbased_always_on", "parentbased_always_off", "parentbased_traceidratio",
        ];
        let name = choice(variable("TRACES_SAMPLER"), &NAMES).unwrap_or("parentbased_always_on");
        let share = |text: &str| text.parse::<f64>().ok().filter(|it| (0.0..=1.0).contains(it));
        let ratio = match name.trim_start_matches("parentbased_") {
            "always_on" => 1.0,
            "always_off" => 0.0,
            _ => read(variable("TRACES_SAMPLER_ARG"), "from 0 to 1", share).unwrap_or(1.0),
        };
        Self { ratio, follows_parent: name.starts_with("parentbased_") }
    }

    /// It goes by the trace's id, so that every process decides alike.
    pub fn samples(&self, trace: u128, parent: Option<bool>) -> bool {
        let place = (trace as u64 >> 11) as f64 / (1u64 << 53) as f64;
        parent.filter(|_| self.follows_parent).unwrap_or(place < self.ratio)
    }
}
