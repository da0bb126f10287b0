//! Escaping `:path` inside an HPACK block (RFC 7541), before h2 parses it.
//!
//! An escaped path is longer than the client's, so it must stay out of h2's dynamic table, or the
//! two tables would evict at different times. Later references are renumbered to match. Only h2
//! says what a block means: a mistake here could garble a request, but not hide one.

use std::borrow::Cow;
use std::collections::VecDeque;

use crate::http::TargetEscaper;

/// Follows the header blocks of one connection.
#[derive(Default)]
pub(super) struct BlockEscaper {
    /// How many entries the client has added to its table.
    inserted: u64,
    /// Those that h2's table lacks, oldest first: which addition each was, and its escaped path.
    omitted: VecDeque<(u64, Vec<u8>)>,
    decoded: Vec<u8>,
}

enum Entry<'a> {
    /// With its index in h2's table.
    Present(usize),
    Omitted(&'a [u8]),
}

/// A string as it is on the wire.
struct Literal<'a> {
    bytes: &'a [u8],
    is_huffman: bool,
}

const STATIC_ENTRIES: usize = 61;
const PATH_INDEXES: [usize; 2] = [4, 5];
/// The table holds 4 KiB, and escaping at most triples that. Anything older has been evicted.
const MAX_OMITTED_BYTES: usize = 3 * 4096;
const MAX_OMITTED: usize = 128;
/// A short block of references could otherwise grow a thousandfold.
const MAX_REWRITTEN: usize = 256 << 10;

impl BlockEscaper {
    /// `None` for a block that cannot be followed, which h2 will refuse.
    pub(super) fn rewrite<'a>(&mut self, block: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        let (mut rest, mut copied, mut out) = (block, 0, Vec::new());
        while !rest.is_empty() && out.len() <= MAX_REWRITTEN {
            let start = block.len() - rest.len();
            if let Some(replacement) = self.field(&mut rest)? {
                out.extend([&block[copied..start], &replacement].concat());
                copied = block.len() - rest.len();
            }
        }
        rest.is_empty().then(|| match copied {
            0 => block.into(),
            _ => [&out, &block[copied..]].concat().into(),
        })
    }

    /// Consumes one representation, and gives what must stand in its place, if anything.
    fn field(&mut self, rest: &mut &[u8]) -> Option<Option<Vec<u8>>> {
        let first = *rest.first()?;
        let (bits, is_inserted) = match first {
            0x80.. => (7, false),
            0x40.. => (6, true),
            0x20.. => return integer(rest, 5).map(|_table_size| None),
            _ => (4, false),
        };
        let (kind, index) = (first >> bits << bits, integer(rest, bits)?);
        let renumbered = match self.entry(index) {
            Entry::Omitted(path) if bits == 7 => return Some(Some(path_field(path))),
            Entry::Omitted(_) => PATH_INDEXES[0],
            Entry::Present(renumbered) => renumbered,
        };
        let strings = *rest;
        if bits != 7 {
            let is_path = match index {
                0 => Some(literal(rest)?)
                    .filter(|name| name.bytes.len() <= 5)
                    .is_some_and(|name| name.decode(&mut self.decoded) == Some(b":path")),
                _ => PATH_INDEXES.contains(&renumbered),
            };
            let value = literal(rest)?;
            self.inserted += u64::from(is_inserted);
            if is_path
                && let Cow::Owned(path) =
                    TargetEscaper::default().escape(value.decode(&mut self.decoded)?)
            {
                let field = path_field(&path);
                if is_inserted {
                    self.omit(path);
                }
                return Some(Some(field));
            }
        }
        Some((renumbered != index).then(|| {
            let mut field = encoded_integer(kind, bits, renumbered);
            field.extend(&strings[..strings.len() - rest.len()]);
            field
        }))
    }

    fn entry(&self, index: usize) -> Entry<'_> {
        let age = index.saturating_sub(STATIC_ENTRIES) as u64;
        let mut newer = 0;
        for (number, path) in self.omitted.iter().rev() {
            match (self.inserted - number + 1).cmp(&age) {
                std::cmp::Ordering::Less => newer += 1,
                std::cmp::Ordering::Equal => return Entry::Omitted(path),
                std::cmp::Ordering::Greater => break,
            }
        }
        Entry::Present(index - newer)
    }

    fn omit(&mut self, path: Vec<u8>) {
        self.omitted.push_back((self.inserted, path));
        while self.omitted.len() > MAX_OMITTED
            || (self.omitted.iter().map(|(_, path)| path.len())).sum::<usize>() > MAX_OMITTED_BYTES
        {
            self.omitted.pop_front();
        }
    }
}

impl<'a> Literal<'a> {
    fn decode(&self, buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        if !self.is_huffman {
            return Some(self.bytes);
        }
        buffer.clear();
        buffer.shrink_to(1 << 10);
        httlib_huffman::decode(self.bytes, buffer, httlib_huffman::DecoderSpeed::FourBits).ok()?;
        Some(buffer)
    }
}

/// A literal that is not indexed.
fn path_field(path: &[u8]) -> Vec<u8> {
    [
        &[PATH_INDEXES[0] as u8][..],
        &encoded_integer(0, 7, path.len()),
        path,
    ]
    .concat()
}

fn literal<'a>(rest: &mut &'a [u8]) -> Option<Literal<'a>> {
    let is_huffman = *rest.first()? >= 0x80;
    let length = integer(rest, 7)?;
    let bytes = rest.split_off(..length)?;
    Some(Literal { bytes, is_huffman })
}

fn integer(rest: &mut &[u8], bits: u8) -> Option<usize> {
    let most = (1 << bits) - 1;
    let mut value = usize::from(*rest.split_off_first()?) & most;
    if value < most {
        return Some(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *rest.split_off_first()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn encoded_integer(kind: u8, bits: u8, value: usize) -> Vec<u8> {
    let most = (1 << bits) - 1;
    let mut bytes = vec![kind | value.min(most) as u8];
    if let Some(mut rest) = value.checked_sub(most) {
        while rest >= 0x80 {
            bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        bytes.push(rest as u8);
    }
    bytes
}
