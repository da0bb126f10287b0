//! A gate with a plain and a TLS origin behind it, and the checks that most tests share.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::support::*;

pub const HOST: &str = "allowed.test";
/// Allows [`HOST`] on every port, since origins listen on ephemeral ones.
pub const ALLOW: &str = "network.allowed_domains = ['allowed.test:*']\n";

pub struct Fixture {
    pub gate: Gate,
    pub plain: Origin,
    pub secure: Origin,
}

impl Fixture {
    pub fn start(policy: &str) -> Self {
        Self::with(Gate::with(policy))
    }

    /// [`ALLOW`], followed by more of the policy.
    pub fn allowing(more: &str) -> Self {
        Self::start(&format!("{ALLOW}{more}"))
    }

    pub fn with(setup: Setup) -> Self {
        Self {
            gate: setup.start(),
            plain: Origin::start(Speaks::Plain),
            secure: Origin::start(Speaks::Tls),
        }
    }

    pub fn origin(&self, via: Via) -> &Origin {
        if via.is_secure() {
            &self.secure
        } else {
            &self.plain
        }
    }

    /// Sends `request` to the origin that suits `via`, unless it names a port of its own.
    pub fn send(&self, via: Via, request: &Request) -> Response {
        match request.port {
            0 => self
                .gate
                .send(via, &request.clone().port(self.origin(via).port)),
            _ => self.gate.send(via, request),
        }
    }

    /// The request is answered by the origin. Gives what the origin saw.
    #[track_caller]
    pub fn passes(&self, via: Via, request: &Request) -> Seen {
        let before = self.origin(via).requests().len();
        let response = self.send(via, request);
        let case = describe(via, request);
        assert_eq!(response.status, 200, "{case}: {response:?}");
        assert_eq!(self.origin(via).requests().len(), before + 1, "{case}");
        self.origin(via).last_request()
    }

    /// The request is refused and recorded for `reason`, and nothing leaves the gate.
    #[track_caller]
    pub fn refuses(&self, via: Via, request: &Request, reason: &str) -> Response {
        self.refuses_for_any(via, request, &[reason])
    }

    /// Like [`Fixture::refuses`], where more than one reason would be right.
    #[track_caller]
    pub fn refuses_for_any(&self, via: Via, request: &Request, reasons: &[&str]) -> Response {
        let case = describe(via, request);
        self.refusal(&case, reasons, || self.send(via, request))
    }

    /// `attempt` is answered with a refusal for one of `reasons`, and nothing leaves the gate.
    #[track_caller]
    pub fn refusal(
        &self,
        case: &str,
        reasons: &[&str],
        attempt: impl FnOnce() -> Response,
    ) -> Response {
        let mut response = Response::default();
        let record = self.denial(case, reasons, || {
            response = attempt();
            assert!(
                !matches!(response.status, 0 | 101 | 200),
                "{case}: {response:?}"
            );
        });
        let is_socks_reply = response.status < 100;
        if !is_socks_reply {
            let reason = record["reason"].as_str().unwrap();
            assert_eq!(response.status, status_of(reason), "{case}: {response:?}");
            assert_eq!(response.reason(), Some(reason), "{case}: {response:?}");
        }
        response
    }

    /// `attempt` is recorded as denied for one of `reasons`, and nothing leaves the gate.
    #[track_caller]
    pub fn denial(&self, case: &str, reasons: &[&str], attempt: impl FnOnce()) -> Value {
        let (earlier, traffic) = (self.gate.events("decision").len(), self.traffic());
        attempt();
        let record = poll(|| {
            let mut new = self.gate.events("decision").into_iter().skip(earlier);
            new.find(|record| record["decision"] == "deny")
        });
        assert_eq!(self.traffic(), traffic, "{case}: something left the gate");
        let record = record.unwrap_or_else(|| panic!("{case}: no denial was recorded"));
        let reason = record["reason"].as_str().unwrap();
        assert!(
            reasons.contains(&reason),
            "{case}: wanted {reasons:?}: {record}"
        );
        record
    }

    /// Names looked up, connections and requests. A late AAAA query for a known name adds nothing.
    fn traffic(&self) -> (std::collections::BTreeSet<String>, [(usize, usize); 2]) {
        let origins = [&self.plain, &self.secure];
        (
            self.gate.dns.queries().into_iter().collect(),
            origins.map(|origin| (origin.connections(), origin.requests().len())),
        )
    }
}

pub fn get(path: &str) -> Request {
    Request::get(HOST, path)
}

pub fn basic(user: &str, password: &str) -> String {
    format!(
        "Basic {}",
        BASE64_STANDARD.encode(format!("{user}:{password}"))
    )
}

/// An origin that reads a request's head, writes `reply` and closes.
pub fn replying(speaks: Speaks, reply: impl AsRef<[u8]>) -> Origin {
    let reply = reply.as_ref().to_vec();
    Origin::scripted(speaks, move |mut wire| {
        wire.head();
        wire.send(&reply).half_close();
        wire.rest();
    })
}

/// What a scripted origin must speak to be reached by `via`.
pub fn http1_for(via: Via) -> Speaks {
    if via.is_secure() {
        Speaks::TlsHttp1
    } else {
        Speaks::Plain
    }
}

/// Bytes with no short period, so that a lost, repeated or misplaced piece shows.
pub fn pattern(length: usize) -> Vec<u8> {
    let cycle: Vec<u8> = (0..65_521_u32)
        .map(|n| (n.wrapping_mul(n) >> 7) as u8)
        .collect();
    let mut bytes = cycle.repeat(length.div_ceil(cycle.len()));
    bytes.truncate(length);
    bytes
}

/// `data` in one of HTTP's content codings.
pub fn encode(coding: &str, data: &[u8]) -> Vec<u8> {
    use async_compression::Level::Fastest;
    use async_compression::tokio::bufread as codec;
    use tokio::io::{AsyncRead, AsyncReadExt};

    let mut encoder: Box<dyn AsyncRead + Unpin> = match coding {
        "gzip" => Box::new(codec::GzipEncoder::with_quality(data, Fastest)),
        "deflate" => Box::new(codec::ZlibEncoder::with_quality(data, Fastest)),
        "br" => Box::new(codec::BrotliEncoder::with_quality(data, Fastest)),
        "zstd" => Box::new(codec::ZstdEncoder::with_quality(data, Fastest)),
        _ => panic!("unknown coding {coding}"),
    };
    let mut encoded = Vec::new();
    RUNTIME.block_on(encoder.read_to_end(&mut encoded)).unwrap();
    encoded
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        let found = text.to_lowercase().contains(&part.to_lowercase());
        assert!(found, "no {part:?} in:\n{text}");
    }
}

fn status_of(reason: &str) -> u16 {
    match reason {
        "duplicate_host" | "host_mismatch" | "bad_request" => 400,
        "log_unavailable" | "overloaded" => 503,
        _ => 403,
    }
}

fn describe(via: Via, request: &Request) -> String {
    let Request {
        method,
        host,
        path,
        headers,
        ..
    } = request;
    format!(
        "{:.400}",
        format!("{via:?} {method} {host:?} {path} {:?}", headers.0)
    )
}
