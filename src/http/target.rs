//! Request targets with bytes that clients send as they are, and that the `http` crate rejects.
//!
//! They are percent-encoded before anything parses them, as a browser would have sent them. The
//! policy then judges the same bytes that the origin gets.

use std::borrow::Cow;

/// Follows one target, which may come in pieces.
#[derive(Default)]
pub(crate) struct TargetEscaper {
    is_in_query: bool,
}

impl TargetEscaper {
    pub(crate) fn escape<'a>(&mut self, piece: &'a [u8]) -> Cow<'a, [u8]> {
        if piece.is_ascii() && !piece.iter().any(|byte| b"\"<>`".contains(byte)) {
            self.is_in_query |= piece.contains(&b'?');
            return piece.into();
        }
        let mut escaped = Vec::new();
        let encoded = |byte| percent_encoding::percent_encode_byte(byte).bytes();
        for chunk in piece.utf8_chunks() {
            for byte in chunk.valid().bytes() {
                self.is_in_query |= byte == b'?';
                match (byte, self.is_in_query) {
                    (b'<' | b'>', _) | (b'"', true) | (b'`', false) => {
                        escaped.extend(encoded(byte))
                    }
                    _ => escaped.push(byte),
                }
            }
            escaped.extend(chunk.invalid().iter().flat_map(|&byte| encoded(byte)));
        }
        match escaped.len() == piece.len() {
            true => piece.into(),
            false => escaped.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use http::uri::PathAndQuery;
    use percent_encoding::percent_decode;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_target_parses_afterwards_and_means_the_same(
            rest in prop::collection::vec(prop_oneof![0x21..0x7f_u8, 0x80..=0xff_u8], 0..24),
            cut in 0..24_usize,
        ) {
            let target = [b"/", &rest[..]].concat();
            let (first, second) = target.split_at(cut.min(target.len()));
            let mut escaper = TargetEscaper::default();
            let escaped = [escaper.escape(first), escaper.escape(second)].concat();
            prop_assert!(PathAndQuery::try_from(&escaped[..]).is_ok());
            prop_assert!(percent_decode(&escaped).eq(percent_decode(&target)));
            if !target.contains(&b'#') && PathAndQuery::try_from(&target[..]).is_ok() {
                prop_assert_eq!(TargetEscaper::default().escape(&target), &target[..]);
            }
        }
    }
}
