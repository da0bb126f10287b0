//! Finding the header blocks in what an HTTP/2 client sends, so that their paths can be escaped.

use std::borrow::Cow;

use super::hpack::BlockEscaper;

/// Passes frames on, and holds a header block back until it is whole.
pub(crate) struct FrameEscaper {
    blocks: BlockEscaper,
    held: Vec<u8>,
    to_skip: usize,
}

enum Step {
    Incomplete,
    Pass(usize),
    Replace(usize, Vec<u8>),
}

pub(super) const PREFACE_LENGTH: usize = 24;
pub(super) const HEADERS: u8 = 1;
pub(super) const CONTINUATION: u8 = 9;
pub(super) const END_HEADERS: u8 = 4;
const END_STREAM: u8 = 1;
const PADDED: u8 = 8;
const PRIORITY: u8 = 32;
const FRAME_HEADER: usize = 9;
const MAX_FRAME: usize = 16 << 10;
/// h2 ends the connection over a larger block, or one in more frames.
const MAX_BLOCK: usize = 128 << 10;
const MAX_FRAMES: usize = 32;
/// What cannot be followed is passed on, with all that comes after it, for h2 to refuse.
const GIVE_UP: Step = Step::Pass(usize::MAX);

impl FrameEscaper {
    pub(crate) fn new() -> Self {
        Self {
            blocks: BlockEscaper::default(),
            held: Vec::new(),
            to_skip: PREFACE_LENGTH,
        }
    }

    pub(super) fn held(&self) -> usize {
        self.held.capacity()
    }

    /// What h2 is to read in place of `input`. Nearly always that is `input` itself.
    pub(crate) fn feed<'a>(&mut self, input: &'a [u8]) -> Cow<'a, [u8]> {
        let mut bytes = Cow::Borrowed(input);
        if !self.held.is_empty() {
            self.held.extend(input);
            bytes = std::mem::take(&mut self.held).into();
        }
        let (mut position, mut copied, mut out) = (0, 0, Vec::new());
        loop {
            let skipped = self.to_skip.min(bytes.len() - position);
            (position, self.to_skip) = (position + skipped, self.to_skip - skipped);
            match self.step(&bytes[position..]) {
                Step::Incomplete => break,
                Step::Pass(count) => self.to_skip = count,
                Step::Replace(count, frames) => {
                    out.extend([&bytes[copied..position], &frames].concat());
                    position += count;
                    copied = position;
                    // References to one long path could make a small read very large.
                    if out.len() > 8 * MAX_BLOCK {
                        self.to_skip = usize::MAX;
                    }
                }
            }
        }
        if copied == 0 && position == bytes.len() {
            return bytes;
        }
        out.extend(&bytes[copied..position]);
        self.held = bytes.into_owned();
        self.held.drain(..position);
        out.into()
    }

    fn step(&mut self, bytes: &[u8]) -> Step {
        let (mut rest, mut fragments) = (bytes, Cow::Borrowed(&[][..]));
        for number in 0..MAX_FRAMES {
            let Some((&[a, b, c, kind, flags, ref stream @ ..], after)) =
                rest.split_first_chunk::<FRAME_HEADER>()
            else {
                return Step::Incomplete;
            };
            let length = u32::from_be_bytes([0, a, b, c]) as usize;
            if number == 0 && kind != HEADERS {
                return Step::Pass(FRAME_HEADER + length);
            }
            let continues = kind == CONTINUATION && stream[..] == bytes[5..FRAME_HEADER];
            if (number > 0 && !continues) || fragments.len() + length > MAX_BLOCK {
                return GIVE_UP;
            }
            let Some((payload, after)) = after.split_at_checked(length) else {
                return Step::Incomplete;
            };
            rest = after;
            match number {
                0 => match fragment(payload, flags) {
                    Some(fragment) => fragments = fragment.into(),
                    None => return GIVE_UP,
                },
                _ => fragments.to_mut().extend(payload),
            }
            if flags & END_HEADERS != 0 {
                let count = bytes.len() - rest.len();
                return match self.blocks.rewrite(&fragments) {
                    Some(Cow::Borrowed(_)) => Step::Pass(count),
                    Some(Cow::Owned(block)) => {
                        Step::Replace(count, frames(&block, bytes[4], stream))
                    }
                    None => GIVE_UP,
                };
            }
        }
        GIVE_UP
    }
}

/// The payload of a HEADERS frame, without padding and priority.
fn fragment(mut payload: &[u8], flags: u8) -> Option<&[u8]> {
    if flags & PADDED != 0 {
        let padding = usize::from(*payload.split_off_first()?);
        payload = payload.get(..payload.len().checked_sub(padding)?)?;
    }
    payload.get(if flags & PRIORITY != 0 { 5 } else { 0 }..)
}

fn frames(block: &[u8], first_flags: u8, stream: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    let last = block.len().div_ceil(MAX_FRAME) - 1;
    for (number, fragment) in block.chunks(MAX_FRAME).enumerate() {
        let (kind, flags) = match number {
            0 => (HEADERS, first_flags & END_STREAM),
            _ => (CONTINUATION, 0),
        };
        let flags = flags | if number == last { END_HEADERS } else { 0 };
        let length = (fragment.len() as u32).to_be_bytes();
        out.extend([&length[1..], &[kind, flags], stream, fragment].concat());
    }
    out
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tokio::io::AsyncWriteExt;

    use super::*;
    use crate::http::TargetEscaper;

    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

    fn escaped(bytes: &[u8], piece: usize) -> Vec<u8> {
        let mut escaper = FrameEscaper::new();
        (bytes
            .chunks(piece)
            .flat_map(|bytes| escaper.feed(bytes).into_owned()))
        .collect()
    }

    /// Indexes every field and refers back to it, as Go's client does.
    fn encode(table: &mut Vec<(u8, String)>, name: u8, value: &str) -> Vec<u8> {
        let field = (name, value.to_owned());
        if let Some(age) = table.iter().position(|entry| *entry == field) {
            return vec![0x80 | (62 + age as u8)];
        }
        table.insert(0, field);
        let name_length = |name| if name == 5 { 5 } else { 10 };
        while table
            .iter()
            .map(|(n, v)| 32 + name_length(*n) + v.len())
            .sum::<usize>()
            > 4096
        {
            table.pop();
        }
        let mut huffman = Vec::new();
        httlib_huffman::encode(value.as_bytes(), &mut huffman).unwrap();
        [&[0x40 | name, 0x80 | huffman.len() as u8], &huffman[..]].concat()
    }

    /// The path and the user agent of each request, as h2 reads them.
    #[tokio::main(flavor = "current_thread")]
    async fn parsed(bytes: &[u8], count: usize) -> Vec<(String, String)> {
        let (mut client, server) = tokio::io::duplex(1 << 20);
        client.write_all(bytes).await.unwrap();
        client.shutdown().await.unwrap();
        let (reader, _) = tokio::io::split(server);
        let (idle, _kept) = tokio::io::duplex(1);
        let io = tokio::io::join(
            tokio::io::AsyncReadExt::chain(reader, idle),
            tokio::io::sink(),
        );
        let mut connection = h2::server::handshake(io).await.unwrap();
        let mut seen = Vec::new();
        while seen.len() < count {
            let accepted =
                tokio::time::timeout(std::time::Duration::from_secs(25), connection.accept());
            let (request, _) = accepted.await.unwrap().unwrap().unwrap();
            let agent = request.headers()["user-agent"].to_str().unwrap();
            seen.push((
                request.uri().path_and_query().unwrap().to_string(),
                agent.into(),
            ));
        }
        seen
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn h2_reads_each_request_with_its_path_escaped(
            requests in prop::collection::vec(("/\\?[a>\"]{3}", "[bc]{1,4}"), 1..150),
            piece in 1..200_usize,
        ) {
            let (mut bytes, mut table, mut expected) = (PREFACE.to_vec(), Vec::new(), Vec::new());
            for (stream, (path, agent)) in (1_u32..).step_by(2).zip(requests) {
                let (path, agent) = (path + &"e".repeat(100), agent + &"e".repeat(100));
                let fields = [encode(&mut table, 5, &path), encode(&mut table, 58, &agent)];
                let block = [&[0x82, 0x87, 1, 1, b'h'], &fields.concat()[..]].concat();
                bytes.extend(frames(&block, END_STREAM, &stream.to_be_bytes()));
                let path = TargetEscaper::default().escape(path.as_bytes()).into_owned();
                expected.push((String::from_utf8(path).unwrap(), agent));
            }
            prop_assert_eq!(parsed(&escaped(&bytes, piece), expected.len()), expected);
        }

        #[test]
        fn any_block_comes_out_the_same_wherever_reads_end(
            blocks in prop::collection::vec(prop::collection::vec(any::<u8>(), 1..12), 1..8),
            piece in 1..20_usize,
        ) {
            let framed = blocks.iter().flat_map(|block| frames(block, 0, &[0, 0, 0, 1]));
            let bytes = Vec::from_iter(PREFACE.iter().copied().chain(framed));
            prop_assert_eq!(escaped(&bytes, piece), escaped(&bytes, bytes.len()));
        }
    }
}
