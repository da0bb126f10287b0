//! HTTP and WebSocket as the gate reads them: heads, content codings, frames and streams.

mod body;
mod budget;
pub(crate) mod coding;
mod head;
pub(crate) mod hop_by_hop;
mod origin;
mod response;
pub(crate) mod stream;
mod upload;
mod websocket;

pub(crate) use body::{ReadLimits, RequestBody};
pub(crate) use budget::{
    Account, Backlog, Budget, Buffer, ClientId, Evictable, Exhausted, Reservation, Resource,
};
pub use head::Head;
pub(crate) use head::{MAX_HEAD, MAX_HEADERS, RequestHead, Transport};
pub(crate) use hop_by_hop::is_gate_header;
pub(crate) use origin::{Origin, connect_target, only_host};
pub(crate) use response::{ResponseBody, ResponseFilter};
pub(crate) use upload::{Upload, UploadMonitor};
pub(crate) use websocket::MAX_CONTROL_PAYLOAD;
pub use websocket::{BadFrame, Chunk, FrameReader};
