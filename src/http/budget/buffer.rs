//! A body, or a part of one, that is held in memory.

use bytes::{Bytes, BytesMut};

use super::{Account, Exhausted, Reservation, Resource};

/// Bytes that count against an account until they are dropped.
#[derive(Default)]
pub(crate) struct Buffer {
    bytes: BytesMut,
    memory: Option<Reservation>,
}

/// The smaller blocks that a buffer outgrows stay resident for a while, and add up to about its
/// size. They count up to this much, which leaves room for the largest body that a check reads.
const MAX_OUTGROWN: usize = 16 << 20;

impl Buffer {
    pub(crate) fn extend(&mut self, account: &Account, data: &[u8]) -> Result<(), Exhausted> {
        let memory = (self.memory).get_or_insert_with(|| account.charge(Resource::Memory, 0));
        let length = self.bytes.len() + data.len();
        memory.try_grow(length + length.min(MAX_OUTGROWN) - memory.amount())?;
        self.bytes.extend_from_slice(data);
        Ok(())
    }

    pub(crate) fn freeze(mut self) -> Bytes {
        if let Some(memory) = &mut self.memory {
            memory.set(self.bytes.len());
        }
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
