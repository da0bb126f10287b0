//! What reads a stream must find the same however the stream is split.

use std::sync::Arc;

use crate::http::{Chunk, FrameReader};
use crate::proxy::credentials::{LeakDetector, Scrubber, SecretMatcher};

/// Secrets that overlap themselves and each other, with aliases of other lengths.
pub(crate) const TOKENS: [(&str, &str); 3] = [
    ("abababab", "ALIAS-ONE"),
    ("abababab12", "ALIAS-TWO-LONGER"),
    ("12+/cdcd==", "ALIAS-3rd"),
];
/// With a secret like this, the scrubber holds back by line.
pub(crate) const PHRASES: [(&str, &str); 2] = [TOKENS[0], ("ab \"é\" cd!", "ALIAS-FOUR")];

/// `data` in pieces of these lengths, over and over.
pub(crate) fn pieces<'a>(mut data: &'a [u8], lengths: &[u8]) -> Vec<&'a [u8]> {
    let mut lengths = lengths.iter().cycle();
    std::iter::from_fn(|| {
        let length = lengths.next().map_or(data.len(), |&n| usize::from(n) + 1);
        (!data.is_empty()).then(|| data.split_off(..length.min(data.len())).unwrap())
    })
    .collect()
}

pub(crate) fn check_scrubber(matcher: &Arc<SecretMatcher>, data: &[u8], lengths: &[u8]) {
    let mut scrubber = Scrubber::new(matcher.clone());
    let mut detector = LeakDetector::new(matcher.clone());
    let (mut output, mut fed, mut has_tripped) = (Vec::new(), 0, false);
    for piece in pieces(data, lengths) {
        output.extend(scrubber.feed(piece.to_vec().into(), false));
        fed += piece.len();
        has_tripped |= detector.detects(piece);
        assert_eq!(has_tripped, matcher.found_in(&data[..fed]));
    }
    output.extend(scrubber.feed(Vec::new().into(), true));
    assert_eq!(output, *matcher.scrub(data));
    for (secret, _) in TOKENS.iter().chain(&PHRASES) {
        let is_left = output.windows(secret.len()).any(|w| w == secret.as_bytes());
        assert!(!is_left || !matcher.found_in(secret.as_bytes()));
    }
}

/// The frames are the same in any pieces, and again after they have been written out.
pub(crate) fn check_frames(data: &[u8], lengths: &[u8]) {
    let whole = frames(&[data]);
    assert_eq!(frames(&pieces(data, lengths)), whole);
    let mut written = Vec::new();
    let complete: Vec<_> = whole.0.into_iter().filter(|piece| piece.is_last).collect();
    complete.iter().for_each(|piece| piece.write(&mut written));
    assert_eq!(frames(&[&written]), (complete, true));
}

/// The pieces, with each joined to the one that it continues, and whether all were well formed.
pub(crate) fn frames(reads: &[&[u8]]) -> (Vec<Chunk>, bool) {
    let (mut reader, mut joined) = (FrameReader::default(), Vec::<Chunk>::new());
    for mut read in reads.iter().copied() {
        while let Some(piece) = reader.next(&mut read).transpose() {
            let Ok(piece) = piece else {
                return (joined, false);
            };
            let is_continued = |open: &&mut Chunk| match open.is_control() {
                true => !open.is_last,
                false => !open.is_last && piece.opcode == 0,
            };
            match joined.last_mut().filter(is_continued) {
                Some(open) => {
                    open.payload.extend(piece.payload);
                    open.is_last = piece.is_last;
                }
                None => joined.push(piece),
            }
        }
    }
    (joined, true)
}
