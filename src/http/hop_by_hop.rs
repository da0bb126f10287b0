//! Headers that belong to one connection, and are never passed on.

use http::header::{self, CONNECTION, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName};

/// Whether the gate decides this header's value itself.
pub(crate) fn is_gate_header(name: &HeaderName) -> bool {
    is_hop_by_hop(name)
        || matches!(
            *name,
            header::HOST | header::CONTENT_LENGTH | header::EXPECT
        )
}

/// Removes the hop-by-hop headers, and those that `Connection` names.
pub(crate) fn strip(headers: &mut HeaderMap) {
    let named =
        tokens(headers, &CONNECTION).filter(|token| !token.eq_ignore_ascii_case(b"keep-alive"));
    let named = named.filter_map(|token| HeaderName::from_bytes(token).ok());
    let removed: Vec<_> = headers
        .keys()
        .filter(|name| is_hop_by_hop(name))
        .cloned()
        .chain(named)
        .collect();
    for name in removed {
        headers.remove(name);
    }
}

/// The items of a header whose value is a list.
pub(crate) fn tokens<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let values = headers.get_all(name).into_iter();
    let items = values.flat_map(|value| value.as_bytes().split(|&b| b == b','));
    items
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty())
}

pub(crate) fn lists(headers: &HeaderMap, name: &HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|item| item.eq_ignore_ascii_case(token.as_bytes()))
}

/// hyper undoes `chunked` alone, so any other transfer coding would pass unread and unlabelled.
pub(crate) fn has_plain_framing(headers: &HeaderMap) -> bool {
    let mut values = headers.get_all(TRANSFER_ENCODING).into_iter();
    match (values.next(), values.next()) {
        (Some(only), None) => only.as_bytes().eq_ignore_ascii_case(b"chunked"),
        (first, _) => first.is_none(),
    }
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "te"
            | "transfer-encoding"
            | "upgrade"
            | "http2-settings"
    )
}
