//! How many refusals get a record of their own, so that a loop cannot fill the disk.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use quick_cache::unsync::Cache;

use super::Decision;

/// Token buckets, each kept as the time at which it will be full again (GCRA).
pub(super) struct RefusalLimiter {
    full_at: Cache<u64, Instant>,
    hasher: std::hash::RandomState,
}

struct Rate {
    burst: u32,
    interval: Duration,
}

/// For one client's identical requests.
const SAME_REQUEST: Rate = Rate {
    burst: 100,
    interval: Duration::from_secs(10),
};
/// For one client and one reason, whatever the request. A flood with one reason hides no other.
const SAME_REASON: Rate = Rate {
    burst: 20_000,
    interval: Duration::from_secs(1),
};
const MAX_BUCKETS: usize = 8192;

impl Default for RefusalLimiter {
    fn default() -> Self {
        Self {
            full_at: Cache::new(MAX_BUCKETS),
            hasher: Default::default(),
        }
    }
}

impl RefusalLimiter {
    /// Whether `refusal` is to be written out.
    pub(super) fn admits(&mut self, refusal: &Decision<'_>, now: Instant) -> bool {
        let address = refusal.client.rsplit_once(':').map(|(address, _)| address);
        let by_reason = (self.hasher).hash_one((refusal.client_name, address, refusal.reason));
        let request = (refusal.host, refusal.port, refusal.method, refusal.path);
        let by_request = (self.hasher).hash_one((by_reason, request, refusal.operation));
        let take = |key, Rate { burst, interval }| {
            let full_at = self.full_at.get(&key).map_or(now, |&at| at.max(now)) + interval;
            (full_at <= now + interval * burst).then_some((key, full_at))
        };
        let taken = take(by_reason, SAME_REASON).zip(take(by_request, SAME_REQUEST));
        for (key, full_at) in taken.into_iter().flat_map(<[_; 2]>::from) {
            self.full_at.insert(key, full_at);
        }
        taken.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal<'a>(client: &'a str, reason: &'a str, path: &'a str) -> Decision<'a> {
        Decision {
            client,
            reason,
            path: Some(path),
            ..Decision::default()
        }
    }

    #[test]
    fn a_repeated_request_is_limited_from_any_port_and_others_are_not() {
        let (mut limiter, now) = (RefusalLimiter::default(), Instant::now());
        let mut admits = |client: &str, path, at| limiter.admits(&refusal(client, "x", path), at);
        let admitted = (0..1000).filter(|port| admits(&format!("10.0.0.1:{port}"), "/", now));
        assert_eq!(admitted.count(), 100);
        assert!(admits("10.0.0.1:1", "/other", now));
        assert!(admits("10.0.0.2:1", "/", now));
        let later = now + SAME_REQUEST.interval;
        assert!(admits("10.0.0.1:1", "/", later));
        assert!(!admits("10.0.0.1:1", "/", later));
    }

    #[test]
    fn ever_new_requests_are_limited_too_but_hide_no_other_reason() {
        let (mut limiter, now) = (RefusalLimiter::default(), Instant::now());
        let mut admits = |reason, path: &str| limiter.admits(&refusal("a:1", reason, path), now);
        let admitted = (0..50_000).filter(|n| admits("not_allowed", &format!("/{n}")));
        assert_eq!(admitted.count(), 20_000);
        assert!(admits("secret_leak", "/"));
    }
}
