//! What must hold for any input. Each function panics if it does not.

pub(super) mod handshakes;
pub(super) mod hosts;
pub(super) mod paths;
pub(super) mod streams;
