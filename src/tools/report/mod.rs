//! Reads decision logs of any length in bounded memory, and sums them up.

mod continuity;
mod html;
mod logs;
mod plain;
mod rows;
mod summary;
mod table;
mod tally;
mod timeline;

pub use html::html;
pub use logs::{latest_log, prune_logs};
pub use plain::{markdown, markdown_text, text};
pub use summary::{
    Approval, ClientUse, CredentialUse, Gap, GapKind, GateStart, Host, ModelUse, Refusal,
    SkippedLine, Summary,
};
pub use tally::Tally;
pub use timeline::{Bucket, Timeline};
