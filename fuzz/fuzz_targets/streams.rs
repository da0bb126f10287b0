//! WebSocket frames, the scrubber and the tripwire. The first two bytes are the sizes of reads.

#![no_main]

#[path = "../../tests/properties/laws/streams.rs"]
mod laws;

use std::sync::{Arc, LazyLock};

use egressgate::proxy::credentials::SecretMatcher;

static NEEDLES: LazyLock<[Arc<SecretMatcher>; 2]> = LazyLock::new(|| {
    [SecretMatcher::new(laws::TOKENS), SecretMatcher::new(laws::PHRASES)].map(|built| built.unwrap().into())
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Some((lengths, data)) = data.split_at_checked(2) {
        laws::check_frames(data, lengths);
        laws::check_scrubber(&NEEDLES[data.len() % 2], data, lengths);
    }
});
