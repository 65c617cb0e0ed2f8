//! A server's result: whatever is read as JSON is still JSON once it is labelled.

#![no_main]

use leastwise_core::policy::ScreenMode;
use leastwise_core::raw::Json;
use leastwise_core::trust::label::Labeller;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(result) = Json::read(bytes.into()) else { return };
    let (whole, count) = (result.raw().value(), result.raw().items().count());
    if let Some(items) = whole.as_ref().and_then(|whole| whole.as_array()) {
        assert_eq!(items.len(), count);
    }
    let labelled = Labeller::new("source", 7, ScreenMode::Defuse).mcp(result, true);
    serde_json::from_str::<&serde_json::value::RawValue>(labelled.raw().as_str()).unwrap();
});
