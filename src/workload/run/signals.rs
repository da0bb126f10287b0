//! Which signals the command is to get, and when.

use std::io;
use std::task::Poll;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep_until};

use crate::proxy::pipeline::Gate;
use crate::sandbox::signal::{FORWARDED, is_ignored};

/// From a request to end until SIGKILL.
const GRACE: Duration = Duration::from_secs(5);

pub(super) struct Relay {
    streams: Vec<(i32, Signal)>,
    deadline: Option<Instant>,
}

impl Relay {
    /// A signal that is ignored, as under `nohup`, stays so.
    pub(super) fn listen() -> io::Result<Self> {
        let heeded = FORWARDED.into_iter().filter(|&number| !is_ignored(number));
        let streams = heeded.map(|number| Ok((number, signal(SignalKind::from_raw(number))?)));
        Ok(Self {
            streams: streams.collect::<io::Result<_>>()?,
            deadline: None,
        })
    }

    /// Waits for the next signal to send.
    pub(super) async fn next(&mut self, gate: &Gate) -> i32 {
        let received = std::future::poll_fn(|context| {
            let mut streams = self.streams.iter_mut();
            let ready = streams.find_map(|(number, stream)| {
                stream.poll_recv(context).is_ready().then_some(*number)
            });
            ready.map_or(Poll::Pending, Poll::Ready)
        });
        let number = tokio::select! {
            number = received => number,
            () = gate.stop_requested(), if self.deadline.is_none() => libc::SIGTERM,
            () = sleep_until(self.deadline.unwrap_or_else(Instant::now)), if self.deadline.is_some() => {
                self.deadline = None;
                libc::SIGKILL
            }
        };
        if matches!(number, libc::SIGTERM | libc::SIGHUP) {
            self.deadline.get_or_insert(Instant::now() + GRACE);
        }
        number
    }
}
