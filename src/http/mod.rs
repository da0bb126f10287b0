//! HTTP and WebSocket as the gate reads them: heads, content codings, frames and streams.

pub(crate) mod coding;
mod head;
pub(crate) mod hop_by_hop;
mod origin;
pub(crate) mod stream;
mod websocket;

pub use head::Head;
pub(crate) use head::{MAX_HEAD, MAX_HEADERS, Outbound, Transport};
pub(crate) use hop_by_hop::is_gate_header;
pub(crate) use origin::{Origin, connect_target, only_host};
pub(crate) use websocket::MAX_CONTROL_PAYLOAD;
pub use websocket::{BadFrame, Chunk, FrameReader};
