//! A policy is refused in printable words, or gives layers that read back from a token.
#![no_main]

use leastwise_core::authority::layer::Layer;
use leastwise_core::route::Source;
use leastwise_fuzz::assert_printable;
use leastwise_fuzz::team::Team;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(Team { policy, disk, .. }) = Team::new(text.into()).inspect_err(assert_printable) else {
        return;
    };
    let params = policy.sample_params();
    for role in policy.roles.keys() {
        drop(policy.sandbox(role, &params, &disk).inspect_err(assert_printable));
        for source in [Source::Own, Source::Reach] {
            if let Ok(layer) = policy.layer(source, role, &params, &disk) {
                let read = Layer::parse(layer.json()).unwrap();
                let rules = |layer: &Layer| serde_json::to_string(layer.rules()).unwrap();
                assert_eq!(rules(&read), rules(&layer));
            }
        }
    }
});
