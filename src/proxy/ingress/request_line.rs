//! Escaping the target of an HTTP/1 request, before hyper parses it.

use std::borrow::Cow;

use crate::http::TargetEscaper;

/// Looks at what a client sends between requests.
#[derive(Default)]
pub(crate) struct RequestLineEscaper {
    /// The target that the last read ended in.
    target: Option<TargetEscaper>,
}

impl RequestLineEscaper {
    pub(crate) fn feed<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let (start, mut target) = match (self.target.take(), target_start(bytes)) {
            (Some(target), _) => (0, target),
            (None, Some(start)) => (start, TargetEscaper::default()),
            (None, None) => return bytes.into(),
        };
        let (before, rest) = bytes.split_at(start);
        let end = memchr::memchr2(b' ', b'\n', rest);
        let (piece, after) = rest.split_at(end.unwrap_or(rest.len()));
        let escaped = target.escape(piece);
        self.target = end.is_none().then_some(target);
        match escaped {
            Cow::Borrowed(_) => bytes.into(),
            Cow::Owned(escaped) => [before, &escaped, after].concat().into(),
        }
    }
}

/// The rest of a refused body also comes between requests, and must keep its length.
fn target_start(bytes: &[u8]) -> Option<usize> {
    let method = (bytes.iter()).position(|byte| !matches!(byte, b'A'..=b'Z' | b'-'))?;
    let starts = [&b" /"[..], b" http", b" ws"];
    let is_request = method > 0
        && starts
            .iter()
            .any(|start| bytes[method..].starts_with(start));
    is_request.then_some(method + 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn only_the_target_changes_wherever_reads_end(cut in 5..40_usize, rest in "[ -~]{30}") {
            let request = format!("GET /a?b=<\"c\"> HTTP/1.1\r\nx: <{rest}");
            prop_assume!(target_start(&request.as_bytes()[cut..]).is_none());
            let (first, second) = request.as_bytes().split_at(cut);
            let mut escaper = RequestLineEscaper::default();
            let escaped = [escaper.feed(first), escaper.feed(second)].concat();
            let expected = format!("GET /a?b=%3C%22c%22%3E HTTP/1.1\r\nx: <{rest}");
            prop_assert_eq!(escaped, expected.as_bytes());
        }
    }

    #[test]
    fn a_body_is_left_alone() {
        let body = br#"<a href="/b?c">"#;
        assert_eq!(RequestLineEscaper::default().feed(body), &body[..]);
    }
}
