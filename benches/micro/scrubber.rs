//! Looking for secrets in responses, uploads and log fields.

use std::sync::Arc;

use bytes::Bytes;
use divan::counter::BytesCount;
use divan::{Bencher, black_box};
use egressgate::internals::{LeakDetector, Scrubber, SecretMatcher};

const SECRETS: [usize; 3] = [1, 4, 16];
/// A TLS record's worth.
const PIECE: usize = 16 << 10;

#[divan::bench(args = SECRETS)]
fn clean_response(bencher: Bencher, secrets: usize) {
    scrub(bencher, secrets, json(PIECE, "none"), false);
}

/// An event of a model's streamed answer.
#[divan::bench]
fn small_piece(bencher: Bencher) {
    scrub(bencher, 1, json(128, "none"), false);
}

#[divan::bench]
fn response_full_of_secrets(bencher: Bencher) {
    scrub(bencher, 1, json(PIECE, &token("secret", 0)), true);
}

#[divan::bench]
fn response_full_of_near_misses(bencher: Bencher) {
    scrub(bencher, 1, json(PIECE, &token("secret", 1)), false);
}

#[divan::bench(args = SECRETS)]
fn clean_upload(bencher: Bencher, secrets: usize) {
    let (mut detector, piece) = (LeakDetector::new(matcher(secrets)), json(PIECE, "none"));
    bencher
        .counter(BytesCount::new(piece.len()))
        .bench_local(|| assert!(!detector.detects(black_box(&piece))));
}

#[divan::bench(args = SECRETS)]
fn redact_path(bencher: Bencher, secrets: usize) {
    let matcher = matcher(secrets);
    bencher.bench(|| matcher.redact(black_box("/repos/acme/widgets/pulls/1234/comments")));
}

fn scrub(bencher: Bencher, secrets: usize, piece: Bytes, holds_secret: bool) {
    let mut scrubber = Scrubber::new(matcher(secrets));
    assert_eq!(scrubber.feed(piece.clone(), true) != piece, holds_secret);
    bencher
        .counter(BytesCount::new(piece.len()))
        .bench_local(|| scrubber.feed(black_box(piece.clone()), false));
}

fn matcher(secrets: usize) -> Arc<SecretMatcher> {
    let pairs: Vec<_> = (0..secrets)
        .map(|n| (token("secret", n), token("alias", n)))
        .collect();
    let pairs = pairs.iter().map(|(secret, alias)| (&**secret, &**alias));
    Arc::new(SecretMatcher::new(pairs).unwrap())
}

/// Tokens of one kind differ only at their end.
fn token(kind: &str, number: usize) -> String {
    format!("ghp_{kind:x<8}Zk3Jq9Lm2Vb7Tc4Hn8Wd5Rs1Yf{number:02}")
}

/// An API's answer, cut off wherever `length` falls.
fn json(length: usize, value: &str) -> Bytes {
    let item = |n: u128| {
        let sha = n.wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
        format!(r#"{{"id":{n},"name":"package-{n}","sha":"{sha:032x}","token":"{value}"}},"#)
    };
    let bytes = (1..).flat_map(|n| item(n).into_bytes());
    bytes.take(length).collect()
}
