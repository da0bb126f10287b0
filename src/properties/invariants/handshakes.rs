//! The first bytes of a connection mean the same however they arrive.

use std::fmt::Debug;

use crate::policy::Target;
use crate::proxy::ingress::socks::{Request, parse_greeting, parse_login, parse_request};
use crate::proxy::tls::{Hello, HelloReader, looks_like_tls};

pub(crate) fn check_socks(data: &[u8]) {
    check_prefixes(data, parse_greeting);
    check_prefixes(data, parse_login);
    if let Some(Request::Connect(Ok(target))) = check_prefixes(data, parse_request) {
        assert_eq!(Target::parse(&target.to_string(), None), Ok(target));
    }
}

/// Gives the hello, once it has been read whole and in pieces of `length` alike.
pub(crate) fn check_hello(data: &[u8], length: usize) -> Hello {
    let decided = (0..=data.len().min(8)).filter_map(|end| looks_like_tls(&data[..end]));
    decided.for_each(|early| assert_eq!(Some(early), looks_like_tls(data)));
    let mut reader = HelloReader::default();
    let mut steps = data.chunks(length).map(|piece| reader.feed(piece));
    let split = steps.find(|hello| *hello != Hello::Incomplete);
    let (split, whole) = (
        split.unwrap_or(Hello::Incomplete),
        HelloReader::default().feed(data),
    );
    // What follows a hello in the same read can spoil it, but never change its name.
    if whole != Hello::Invalid {
        assert_eq!(split, whole);
    }
    split
}

/// A message needs exactly the bytes that it consumes.
fn check_prefixes<T: PartialEq + Debug>(
    data: &[u8],
    parse: fn(&mut &[u8]) -> Option<T>,
) -> Option<T> {
    let mut rest = data;
    let message = parse(&mut rest)?;
    let length = data.len() - rest.len();
    assert_eq!(parse(&mut &data[..length]).as_ref(), Some(&message));
    assert_eq!(parse(&mut &data[..length - 1]), None);
    Some(message)
}
