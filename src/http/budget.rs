//! A bound on the memory that bodies may hold.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Bytes that many bodies share.
#[derive(Clone)]
pub(crate) struct MemoryBudget(Arc<Semaphore>);

/// Bytes in memory, which count against a budget until they are dropped.
#[derive(Default)]
pub(crate) struct Buffer {
    bytes: BytesMut,
    share: Option<OwnedSemaphorePermit>,
}

/// The budget has no room.
pub(crate) struct Exhausted;

impl MemoryBudget {
    pub(crate) fn new(bytes: usize) -> Self {
        Self(Arc::new(Semaphore::new(bytes)))
    }
}

impl Buffer {
    pub(crate) fn extend(&mut self, budget: &MemoryBudget, data: &[u8]) -> Result<(), Exhausted> {
        let count = data.len().try_into().map_err(|_| Exhausted)?;
        let more = (budget.0.clone().try_acquire_many_owned(count)).map_err(|_| Exhausted)?;
        match &mut self.share {
            Some(share) => share.merge(more),
            None => self.share = Some(more),
        }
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
