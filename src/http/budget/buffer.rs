//! A body, or a part of one, that is held in memory.

use bytes::{Bytes, BytesMut};

use super::{Account, Exhausted, Reservation, Resource};

/// Bytes that count against an account until they are dropped.
#[derive(Default)]
pub(crate) struct Buffer {
    bytes: BytesMut,
    memory: Option<Reservation>,
}

impl Buffer {
    pub(crate) fn extend(&mut self, account: &Account, data: &[u8]) -> Result<(), Exhausted> {
        let memory = (self.memory).get_or_insert_with(|| account.charge(Resource::Memory, 0));
        memory.try_grow(data.len())?;
        self.bytes.extend_from_slice(data);
        Ok(())
    }

    pub(crate) fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
