//! The canonical request of Signature Version 4.
//!
//! aws-sigv4 can build it too, but then derives the signing key anew for each signature, and the
//! gate makes two for each request.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, percent_decode_str, percent_encode};

use crate::proxy::credentials::matcher::RESERVED;

const IN_PATH: &AsciiSet = &RESERVED.remove(b'/');

/// The first three lines: the method, the path and the query. S3 signs a path as it is sent; other
/// services normalise it and encode it once more.
pub(super) fn request_line<'a>(
    method: &str,
    path: &str,
    query: impl Iterator<Item = &'a str>,
    is_s3: bool,
) -> String {
    let path = match is_s3 {
        true => Cow::from(path),
        false => percent_encode(normalised(path).as_bytes(), IN_PATH)
            .to_string()
            .into(),
    };
    let recoded = |text: &str| {
        let bytes: Vec<_> = percent_decode_str(&text.replace('+', " ")).collect();
        percent_encode(&bytes, RESERVED).to_string()
    };
    let pairs = query.filter(|pair| !pair.is_empty());
    let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let mut pairs: Vec<_> = pairs
        .map(|(name, value)| [recoded(name), recoded(value)])
        .collect();
    pairs.sort_unstable();
    let query: Vec<_> = pairs.iter().map(|pair| pair.join("=")).collect();
    [method, &path, &query.join("&")].join("\n")
}

/// The whole of it. `headers` are sorted by name, and one that is repeated is there several times.
pub(super) fn request(line: &str, headers: &[(&str, &[u8])], payload: &str) -> Vec<u8> {
    let mut text = Vec::with_capacity(1024);
    text.extend_from_slice(line.as_bytes());
    for values in headers.chunk_by(|a, b| a.0 == b.0) {
        text.push(b'\n');
        text.extend_from_slice(values[0].0.as_bytes());
        for (position, (_, value)) in values.iter().enumerate() {
            text.push(if position == 0 { b':' } else { b',' });
            let words = value
                .split(u8::is_ascii_whitespace)
                .filter(|word| !word.is_empty());
            for (position, word) in words.enumerate() {
                text.extend((position > 0).then_some(b' '));
                text.extend_from_slice(word);
            }
        }
    }
    for part in ["\n\n", &names(headers), "\n", payload] {
        text.extend_from_slice(part.as_bytes());
    }
    text
}

/// The value of `SignedHeaders`.
pub(super) fn names(headers: &[(&str, &[u8])]) -> String {
    let mut names: Vec<_> = headers.iter().map(|(name, _)| *name).collect();
    names.dedup();
    names.join(";")
}

fn normalised(path: &str) -> String {
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    segments.extend((path.ends_with('/') && !segments.is_empty()).then_some(""));
    format!("/{}", segments.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_s3_keeps_its_path_as_it_was_sent() {
        let line = |is_s3| {
            request_line(
                "GET",
                "/a//./b%20c/../d%3A/",
                "b=2+%7e&a-b&a=*".split('&'),
                is_s3,
            )
        };
        assert_eq!(line(true), "GET\n/a//./b%20c/../d%3A/\na=%2A&a-b=&b=2%20~");
        assert_eq!(line(false), "GET\n/a/d%253A/\na=%2A&a-b=&b=2%20~");
    }

    #[test]
    fn a_repeated_header_is_one_line_with_single_spaces() {
        let headers: [(_, &[u8]); 3] = [("a", b" 1   2 "), ("a", b"3"), ("host", b"h")];
        assert_eq!(
            request("L", &headers, "P"),
            b"L\na:1 2,3\nhost:h\n\na;host\nP"
        );
    }
}
