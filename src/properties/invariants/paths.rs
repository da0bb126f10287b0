//! A model of how servers read paths, written apart from the gate's own.

use crate::policy::{PathPattern, Readings};
use percent_encoding::percent_decode;

pub(crate) const PATTERNS: [&str; 6] = [
    "/public/**",
    "/secret",
    "/secret/**",
    "/public/*/secret",
    "/**/secret",
    "/public/*.git",
];

/// Reads `path` as a server that takes these `steps`. A grant must hold for what it finds, and
/// a denial must have foreseen it.
pub(crate) fn check(pattern: &str, path: &str, steps: &[u8]) {
    let served = steps.iter().fold(path.into(), |path, &n| step(path, n));
    let mut served: Vec<_> = split(&served).skip(1).map(Vec::from).collect();
    if !steps.iter().any(|n| n % STEPS == DECODE) {
        served = served.iter().map(|s| percent_decode(s).collect()).collect();
    }
    let wanted: Vec<_> = split(pattern.as_bytes()).skip(1).collect();
    let (gate, readings) = (PathPattern::parse(pattern).unwrap(), Readings::of(path));
    let shown = String::from_utf8_lossy(&served.join(&b'/')).into_owned();
    if matches(&wanted, &served) {
        assert!(gate.may_match(&readings), "/{shown} escapes {pattern}");
    } else {
        assert!(!gate.surely_matches(&readings), "/{shown} gains {pattern}");
    }
}

const STEPS: u8 = 9;
const DECODE: u8 = 0;

fn step(path: Vec<u8>, number: u8) -> Vec<u8> {
    let each =
        |change: fn(&[u8]) -> &[u8]| split(&path).map(change).collect::<Vec<_>>().join(&b'/');
    match number % STEPS {
        DECODE => percent_decode(&path).collect(),
        1 => (path.iter().map(|&b| if b == b'\\' { b'/' } else { b })).collect(),
        2 => each(|segment| until(segment, b";")),
        3 => each(as_windows_names_it),
        4 => until(&path, b"\0").into(),
        5 => until(&path, b"?#").into(),
        6 => path.to_ascii_lowercase(),
        7 => {
            let mut merged = path;
            merged.dedup_by(|a, b| *a == b'/' && *b == b'/');
            merged
        }
        _ => without_dot_segments(&path),
    }
}

fn without_dot_segments(path: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    for segment in split(path).skip(1) {
        match segment {
            b".." => drop(kept.pop()),
            b"." => {}
            _ => kept.push(segment),
        }
    }
    [&b"/"[..], &kept.join(&b'/')].concat()
}

fn as_windows_names_it(segment: &[u8]) -> &[u8] {
    let last = segment.iter().rposition(|b| !b". ".contains(b));
    last.map_or(segment, |last| &segment[..=last])
}

fn matches(pattern: &[&[u8]], path: &[Vec<u8>]) -> bool {
    match (pattern, path) {
        ([], _) => path.is_empty(),
        ([b"**", rest @ ..], _) => (0..=path.len()).any(|skip| matches(rest, &path[skip..])),
        (_, []) => false,
        ([wanted, pattern @ ..], [segment, path @ ..]) => {
            let fits = match wanted.strip_prefix(b"*") {
                Some(end) => !segment.is_empty() && segment.ends_with(end),
                None => segment == wanted,
            };
            fits && matches(pattern, path)
        }
    }
}

fn split(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&b| b == b'/')
}

fn until<'a>(bytes: &'a [u8], stops: &[u8]) -> &'a [u8] {
    bytes.split(|b| stops.contains(b)).next().unwrap()
}
