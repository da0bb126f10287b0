//! WebSocket frames (RFC 6455), read as a stream, so that a frame of any size takes no memory.

/// Splits one direction of a WebSocket into unmasked pieces.
#[derive(Default)]
pub(crate) struct FrameReader {
    header: Vec<u8>,
    frame: Option<Open>,
}

/// Some of one frame's payload.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Chunk {
    /// The frame's opcode. 0 continues a message, and 8 and above are control frames.
    pub opcode: u8,
    /// The payload, unmasked.
    pub payload: Vec<u8>,
    /// This is the last piece of a message, or of a control frame.
    pub is_last: bool,
}

/// A frame that is compressed or malformed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a WebSocket frame is compressed or malformed")]
pub(crate) struct BadFrame;

struct Open {
    opcode: u8,
    is_final: bool,
    remaining: u64,
    mask: [u8; 4],
}

const FIN: u8 = 0x80;
const MASKED: u8 = 0x80;
pub(crate) const MAX_CONTROL_PAYLOAD: usize = 125;

impl FrameReader {
    /// Takes bytes from the front of `input` and returns the next piece, or `None` once `input`
    /// is used up. Only a frame's first piece has its opcode if it is a data frame.
    pub(crate) fn next(&mut self, input: &mut &[u8]) -> Result<Option<Chunk>, BadFrame> {
        while self.frame.is_none() {
            let Some(&byte) = input.split_off_first() else {
                return Ok(None);
            };
            self.header.push(byte);
            self.frame = Open::parse(&self.header)?;
        }
        self.header.clear();
        let Some(mut frame) = self.frame.take() else {
            return Ok(None);
        };
        let count =
            usize::try_from(frame.remaining).map_or(input.len(), |left| left.min(input.len()));
        if count == 0 && frame.remaining > 0 {
            self.frame = Some(frame);
            return Ok(None);
        }
        let mut payload = input.split_off(..count).unwrap_or_default().to_vec();
        if frame.mask != [0; 4] {
            apply_mask(&mut payload, frame.mask);
            frame.mask.rotate_left(count % 4);
        }
        frame.remaining -= count as u64;
        let piece = Chunk {
            opcode: frame.opcode,
            payload,
            is_last: frame.is_final && frame.remaining == 0,
        };
        if !piece.is_control() {
            frame.opcode = 0;
        }
        self.frame = (frame.remaining > 0).then_some(frame);
        Ok(Some(piece))
    }
}

impl Chunk {
    /// The opcode of a text message.
    pub(crate) const TEXT: u8 = 1;

    /// Whether it belongs to a close, ping or pong frame.
    pub(crate) fn is_control(&self) -> bool {
        self.opcode >= 8
    }

    /// Appends the piece as one unmasked frame, as a server sends it.
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        self.write_header(out);
        out.extend_from_slice(&self.payload);
    }

    /// The piece as one masked frame, as a client sends it.
    pub(crate) fn masked(mut self, mask: [u8; 4]) -> Vec<u8> {
        let mut frame = Vec::new();
        self.write_header(&mut frame);
        frame[1] |= MASKED;
        frame.extend(mask);
        apply_mask(&mut self.payload, mask);
        frame.append(&mut self.payload);
        frame
    }

    fn write_header(&self, out: &mut Vec<u8>) {
        out.push(self.opcode | if self.is_last { FIN } else { 0 });
        match self.payload.len() {
            length @ ..=125 => out.push(length as u8),
            length @ ..=0xffff => {
                out.extend([126].into_iter().chain((length as u16).to_be_bytes()))
            }
            length => out.extend([127].into_iter().chain((length as u64).to_be_bytes())),
        }
    }
}

/// A word at a time, which the compiler can vectorise.
fn apply_mask(payload: &mut [u8], mask: [u8; 4]) {
    let (words, rest) = payload.as_chunks_mut();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    rest.iter_mut()
        .zip(mask)
        .for_each(|(byte, mask)| *byte ^= mask);
}

impl Open {
    /// `None` if the header is not complete.
    fn parse(header: &[u8]) -> Result<Option<Self>, BadFrame> {
        let &[first, second, ref rest @ ..] = header else {
            return Ok(None);
        };
        let (opcode, is_final, short_length) = (first & 0x7f, first & FIN != 0, second & !MASKED);
        // The reserved bits are part of `opcode` here, so an extension's frame is refused.
        match opcode {
            0..=2 => {}
            8..=10 if is_final && usize::from(short_length) <= MAX_CONTROL_PAYLOAD => {}
            _ => return Err(BadFrame),
        }
        let length_bytes = match short_length {
            126 => 2,
            127 => 8,
            _ => 0,
        };
        let Some((length, mask)) = rest.split_at_checked(length_bytes) else {
            return Ok(None);
        };
        let remaining = match length {
            [] => short_length.into(),
            _ => length
                .iter()
                .fold(0, |sum, &byte| sum << 8 | u64::from(byte)),
        };
        let mask = if second & MASKED == 0 {
            Some([0; 4])
        } else {
            mask.try_into().ok()
        };
        Ok(mask.map(|mask| Self {
            opcode,
            is_final,
            remaining,
            mask,
        }))
    }
}
