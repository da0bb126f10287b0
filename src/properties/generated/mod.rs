//! The invariants, on generated input. The seed is fixed; `PROPTEST_RNG_SEED` and `PROPTEST_CASES`
//! search elsewhere and further.

mod addresses;
mod handshakes;
mod hosts;
mod paths;
mod streams;

use proptest::prelude::*;

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        failure_persistence: None,
        max_shrink_time: 20_000,
        ..ProptestConfig::default()
    }
}

/// Text joined from up to `most` of `parts`, which meets hard cases far sooner than noise does.
fn joined(parts: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(parts), 0..=most).prop_map(|parts| parts.concat())
}
