//! The scrubber, the leak detector and the WebSocket reader do not depend on how input is split.

use std::sync::{Arc, LazyLock};

use crate::http::Chunk;
use crate::proxy::credentials::SecretMatcher;
use proptest::collection::vec;
use proptest::prelude::*;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::OpCode;

use super::{joined, seeded};
use crate::properties::invariants::streams::{
    PHRASES, TOKENS, check_frames, check_scrubber, frames, pieces,
};

const SCRAPS: &[&str] = &[
    "ab",
    "abab",
    "abababab",
    "12",
    "+/cdcd==",
    "%2B%2Fcdcd%3D%3D",
    "YWJhYmFi",
    "YWI=",
    " ",
    "\n",
    " \"é\" cd!",
    " \\\"é\\\" cd!",
    "x",
];

static MATCHERS: LazyLock<[Arc<SecretMatcher>; 2]> = LazyLock::new(|| {
    [SecretMatcher::new(TOKENS), SecretMatcher::new(PHRASES)].map(|built| built.unwrap().into())
});

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn scrubbing_does_not_depend_on_the_split(text in joined(SCRAPS, 20), cuts in vec(0..24_u8, 1..6)) {
        MATCHERS.iter().for_each(|matcher| check_scrubber(matcher, text.as_bytes(), &cuts));
    }

    #[test]
    fn frames_from_another_implementation_are_read_in_any_split(
        sent in vec((prop::sample::select(&[1_u8, 2, 9][..]), 0..400_usize, any::<Option<[u8; 4]>>()), 0..5),
        cuts in vec(any::<u8>(), 1..6),
    ) {
        let (mut bytes, mut expected) = (Vec::new(), Vec::new());
        for (opcode, length, mask) in sent {
            let length = if opcode == 9 { length % 126 } else { length };
            let payload: Vec<_> = (0..length).map(|n| n as u8).collect();
            let mut frame = Frame::message(payload.clone(), OpCode::from(1), true);
            (frame.header_mut().opcode, frame.header_mut().mask) = (opcode.into(), mask);
            frame.format(&mut bytes).unwrap();
            expected.push(Chunk { opcode, payload, is_last: true });
        }
        prop_assert_eq!(frames(&pieces(&bytes, &cuts)), (expected, true));
        check_frames(&bytes, &cuts);
    }
}
