//! One dial for a burst of requests, where one connection may be able to carry them all.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::pool::Key;
use super::{UpstreamError, http2};
use crate::http::Transport;

/// The dials under way.
pub(super) struct Dials {
    pending: Mutex<foldhash::HashMap<Key, watch::Receiver<Option<Outcome>>>>,
    /// Origins whose connections carry one request, or few. Waiting for those only adds delay.
    unshared: quick_cache::sync::Cache<Key, ()>,
}

type Outcome = Result<Arc<http2::Connection>, UpstreamError>;

pub(super) enum Turn {
    Dial(Leader),
    /// Another request has dialled. `None` means that this one must look again.
    Waited(Option<Outcome>),
}

/// The request that dials. If it is dropped first, one of those that wait takes over.
pub(super) struct Leader {
    dials: Arc<Dials>,
    key: Key,
    /// `None` if nobody may wait for it.
    waiters: Option<watch::Sender<Option<Outcome>>>,
}

const MAX_REMEMBERED: usize = 1024;
const FEW_STREAMS: usize = 8;

impl Dials {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self {
            pending: Mutex::default(),
            unshared: quick_cache::sync::Cache::new(MAX_REMEMBERED),
        })
    }

    pub(super) async fn turn(self: &Arc<Self>, key: &Key) -> Turn {
        let leader = |waiters| {
            let (dials, key) = (self.clone(), key.clone());
            Turn::Dial(Leader {
                dials,
                key,
                waiters,
            })
        };
        if !may_multiplex(key) || self.unshared.get(key).is_some() {
            return leader(None);
        }
        let mut outcome = {
            let mut pending = self.pending.lock();
            let Some(outcome) = pending.get(key) else {
                let (waiters, outcome) = watch::channel(None);
                pending.insert(key.clone(), outcome);
                return leader(Some(waiters));
            };
            outcome.clone()
        };
        let _ = outcome.changed().await;
        Turn::Waited(outcome.borrow().clone())
    }
}

impl Leader {
    pub(super) fn failed(mut self, error: &UpstreamError) {
        self.finish(Some(Err(error.clone())));
    }

    pub(super) fn got_http1(self) {
        if may_multiplex(&self.key) {
            self.dials.unshared.insert(self.key.clone(), ());
        }
    }

    /// Lets the others in once the origin has said how many streams it takes.
    pub(super) fn got_http2(mut self, connection: Arc<http2::Connection>) {
        tokio::spawn(async move {
            connection.liveness().expect_answer();
            connection.liveness().heard().await;
            if connection.max_streams() < FEW_STREAMS {
                self.dials.unshared.insert(self.key.clone(), ());
            } else {
                self.dials.unshared.remove(&self.key);
            }
            self.finish(Some(Ok(connection)));
        });
    }

    fn finish(&mut self, outcome: Option<Outcome>) {
        if let Some(waiters) = self.waiters.take() {
            self.dials.pending.lock().remove(&self.key);
            waiters.send_replace(outcome);
        }
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.finish(None);
    }
}

fn may_multiplex(key: &Key) -> bool {
    matches!(key.transport, Transport::Tls | Transport::PlainHttp2)
}
