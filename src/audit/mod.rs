//! The decision log: JSON Lines, written before a request leaves, and read back as the same types.

mod events;
mod queue;
mod reader;
mod receipt;
mod record;
mod sink;

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwap;

pub use events::{Approval, Missed, Question, Reload, Start, Stop};
use queue::Queue;
pub(crate) use queue::Ticket;
pub use reader::{Fault, parse_record, read_records};
pub(crate) use receipt::Receipt;
pub use record::{Decision, Done, Event, Ingress, Protocol, Record, Usage};
pub use sink::Destination;

use crate::util::random_tag;

/// The version of the log's format: the `v` of every record.
pub const VERSION: u32 = 1;

/// The log of one gate.
pub struct Audit {
    destination: Destination,
    session: String,
    /// What follows `time` in every record, up to the value of `seq`.
    session_fields: String,
    queue: Arc<Queue>,
    observers: ArcSwap<Vec<Arc<dyn Observer>>>,
}

/// Sees every record, in order.
pub trait Observer: Send + Sync {
    /// Called under the log's lock, on the path of a request: be quick, and write no record.
    fn observe(&self, record: &Record<'_>);
}

const TIME_LENGTH: usize = "2027-01-31T09:45:00.120Z".len();
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

impl Audit {
    /// Opens the log for the session with this id.
    pub fn open(destination: Destination, session: &str) -> io::Result<Self> {
        Ok(Self {
            queue: Queue::open(&destination)?,
            destination,
            session: session.into(),
            session_fields: format!("\",\"session\":{},\"seq\":", serde_json::json!(session)),
            observers: ArcSwap::default(),
        })
    }

    /// The session's id.
    pub fn session(&self) -> &str {
        &self.session
    }

    /// Where the log goes.
    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// Shows every later record to `observer`.
    pub fn observe(&self, observer: Arc<dyn Observer>) {
        self.observers.rcu(|all| {
            all.iter()
                .cloned()
                .chain([observer.clone()])
                .collect::<Vec<_>>()
        });
    }

    /// Adds a record, which is written within 50 ms.
    pub fn record(&self, event: Event<'_>) {
        self.append(event);
    }

    /// Whether the last write failed or stalled.
    pub fn is_failing(&self) -> bool {
        self.queue.is_failing()
    }

    /// Opens the file anew, after it has been rotated.
    pub fn reopen(&self) -> io::Result<()> {
        self.queue.reopen(&self.destination)
    }

    /// Blocks until every record is written, or for two seconds if the reader stalls.
    pub fn flush(&self) {
        self.queue.flush(FLUSH_TIMEOUT);
    }

    pub(crate) async fn commit(&self, ticket: Option<Ticket>, timeout: Duration) -> bool {
        match ticket {
            Some(ticket) => self.queue.commit(ticket, timeout).await,
            None => false,
        }
    }

    pub(crate) fn append(&self, event: Event<'_>) -> Option<Ticket> {
        // All but `seq` is rendered before the lock is taken.
        let mut text = Vec::with_capacity(512);
        let time = humantime::format_rfc3339_millis(SystemTime::now().max(SystemTime::UNIX_EPOCH));
        write!(
            text,
            "{{\"v\":{VERSION},\"event\":\"{}\",\"time\":\"{time}",
            event.name()
        )
        .ok()?;
        let time = text.len() - TIME_LENGTH..text.len();
        text.extend_from_slice(self.session_fields.as_bytes());
        let split = text.len();
        serde_json::to_writer(&mut text, &event).ok()?;
        if !text.is_ascii() {
            text = crate::util::text::printable_json(str::from_utf8(&text).ok()?).into();
        }
        let (common, own) = text.split_at(split);
        let own = own.strip_prefix(b"{")?;
        let time = str::from_utf8(&common[time]).ok()?;
        let observers = self.observers.load();
        self.queue.push(|seq, log| {
            let start = log.len();
            log.extend_from_slice(common);
            log.extend_from_slice(itoa::Buffer::new().format(seq).as_bytes());
            log.extend((own != b"}").then_some(b','));
            log.extend_from_slice(own);
            log.push(b'\n');
            let record = Record {
                time,
                session: &self.session,
                seq,
                event,
                line: &log[start..],
            };
            observers
                .iter()
                .for_each(|observer| observer.observe(&record));
        })
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        self.flush();
        self.queue.close();
    }
}

/// A new session id, which sorts by time: `20270131-094500-k3f9x2`.
pub fn new_session_id() -> String {
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    format!(
        "{}-{}",
        time.replace(['-', ':', 'Z'], "").replace('T', "-"),
        random_tag(6)
    )
}
