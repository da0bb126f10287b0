//! No path gains a grant or escapes a denial, however a server decodes it.

use crate::policy::{PathPattern, Readings};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{joined, seeded};
use crate::properties::invariants::paths::{PATTERNS, check};

const WORDS: &[&str] = &[
    "public",
    "public",
    "secret",
    "secret",
    "%73ecret",
    "%2573ecret",
    "SECRET",
    "a",
    "a.git",
    "",
    ".",
    "..",
    "...",
    "%2e%2e",
    ".%252e",
];
const SEPARATORS: &[&str] = &["/", "/", "/", "/", "//", "%2f", "%252F", "\\", "%5c"];
const TAILS: &[&str] = &[
    "", "", "", "", ";", ";x", "%3b", ".", "%20", "%00", "%3f", "%23", "%",
];

fn path() -> impl Strategy<Value = String> {
    let segment = (select(SEPARATORS), select(WORDS), joined(TAILS, 2));
    let segment = segment.prop_map(|(separator, word, tail)| [separator, word, &tail].concat());
    (select(&["/public", "/secret", "/"][..]), vec(segment, 0..4))
        .prop_map(|(start, rest)| start.to_owned() + &rest.concat())
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn no_server_reads_a_path_against_the_verdict(path in path(), steps in vec(any::<u8>(), 0..7)) {
        PATTERNS.iter().for_each(|pattern| check(pattern, &path, &steps));
    }

    /// Refusing everything would also satisfy the invariant above.
    #[test]
    fn an_ordinary_path_gets_the_plain_verdict(
        rest in joined(&["/a", "/b.tgz", "/@scope%2fname", "/my%20file", "/%C3%A9", "/v1...v2"], 6),
    ) {
        let path = Readings::of(&format!("/public{rest}"));
        prop_assert!(PathPattern::parse("/public/**").unwrap().surely_matches(&path));
        prop_assert!(!PathPattern::parse("/secret/**").unwrap().may_match(&path));
    }
}

#[test]
fn a_bare_backslash_may_be_a_separator_while_an_encoded_one_is_not() {
    check("/public/*/secret", "/public\\%5c/secret", &[1]);
}
