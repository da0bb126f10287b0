//! A request, what the origin does with it, and what each end sees.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::proxy::fixture::pattern;
use crate::support::{Headers, Speaks};

pub type Fields = Vec<(String, String)>;

#[derive(Clone, Debug)]
pub struct Case {
    pub method: &'static str,
    pub target: String,
    pub request: Message,
    pub interim: Vec<u16>,
    pub status: u16,
    pub response: Message,
    pub behaviour: Behaviour,
}

#[derive(Clone, Debug)]
pub struct Message {
    pub headers: Fields,
    pub size: usize,
    /// The size of each write, chunk or frame.
    pub piece: usize,
    pub framing: Framing,
    pub trailers: Fields,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    Length,
    /// Chunks in HTTP/1.1.
    Streamed,
    Close,
    CloseWithoutNotify,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Behaviour {
    Answer,
    /// Before it has read the request's body.
    AnswerEarly,
    /// GOAWAY, or `Connection: close`.
    AnswerAndLeave,
    /// REFUSED_STREAM, after which a client sends the request again.
    RefuseOnce,
    CloseUnanswered,
    ResetUnanswered,
    CloseInMidBody,
    ResetInMidBody,
}

/// A message as its receiver understood it. `start` is empty if none came.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    pub start: String,
    pub headers: Fields,
    /// Its length and a hash, or `None` if the origin did not mean to send or read it all.
    pub body: Option<(usize, u64)>,
    pub trailers: Fields,
    pub is_cut: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Observed {
    pub by_client: View,
    pub by_origin: Vec<View>,
}

const METHODS: &[&str] = &[
    "GET", "GET", "HEAD", "POST", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND", "QUERY",
];
const SEGMENTS: &[&str] = &[
    "/a", "/", "//", "/%2F", "/%zz", "/a.b~c", "/;v=1", "/@x:y", "/{a}|^", "/\"", "/[0]", "/..",
    "/é",
];
const QUERIES: &[&str] = &[
    "",
    "",
    "?",
    "?a=b&a=c",
    "?a=%20+b",
    "?a[]={b}`",
    "??/",
    "?a=\\",
];
const RAW_QUERIES: &[&str] = &["?q=stars:>100", "?q=up{job=\"api\"}", "/<a>"];
const SHARED_FIELDS: &[(&str, &str)] = &[
    ("X-Empty", ""),
    ("X-List", "a, b"),
    ("X-List", "c"),
    ("x_under.score", "\"quoted\t(value)\""),
    ("X-Text", "naïve"),
    ("Content-Type", "application/json"),
    ("Content-Encoding", "unknown"),
    ("Cache-Control", "no-cache"),
    ("Via", "1.1 other"),
];
const REQUEST_FIELDS: &[(&str, &str)] = &[
    ("Accept-Encoding", "br, zstd"),
    ("Authorization", "Bearer own"),
    ("Cookie", "a=1"),
    ("Cookie", "b=2; c=3"),
    ("Range", "bytes=0-"),
    ("Expect", "100-continue"),
    ("X-Forwarded-For", "192.0.2.1"),
    ("X-Forwarded-Host", "other.test"),
];
const RESPONSE_FIELDS: &[(&str, &str)] = &[
    ("Set-Cookie", "a=1"),
    ("Set-Cookie", "b=2"),
    ("Location", "https://other.test/"),
    ("WWW-Authenticate", "Basic realm=\"x\""),
];
const STATUSES: &[u16] = &[
    200, 200, 200, 201, 204, 206, 301, 304, 400, 401, 413, 429, 503, 599,
];
const SIZES: &[usize] = &[0, 1, 100, 4097, 16_384, 65_536, 70_000, 700_000];

impl Case {
    pub fn generate(rng: &mut StdRng, speaks: Speaks) -> Self {
        use Behaviour::*;
        let is_http2 = speaks == Speaks::Tls;
        let method = pick(rng, METHODS);
        let path: String = (0..rng.random_range(1..4))
            .map(|_| pick(rng, SEGMENTS))
            .collect();
        let is_raw = !is_http2 && rng.random_bool(0.1);
        let target = path + pick(rng, if is_raw { RAW_QUERIES } else { QUERIES });
        let mut request =
            Message::generate(rng, REQUEST_FIELDS, &[Framing::Length, Framing::Streamed]);
        if matches!(method, "GET" | "HEAD" | "OPTIONS" | "DELETE") && rng.random_bool(0.8) {
            request.empty();
        }
        let framings = [
            Framing::Length,
            Framing::Streamed,
            Framing::Close,
            Framing::CloseWithoutNotify,
        ];
        let mut response = Message::generate(
            rng,
            RESPONSE_FIELDS,
            &framings[..if is_http2 { 2 } else { 4 }],
        );
        let status = pick(rng, STATUSES);
        if matches!(status, 204 | 304) {
            response.empty();
        }
        let mut behaviours = vec![Answer, Answer, Answer, AnswerEarly, AnswerAndLeave];
        behaviours.extend([CloseUnanswered, ResetUnanswered]);
        behaviours.extend(is_http2.then_some(RefuseOnce));
        if method != "HEAD" && response.size > 1 {
            behaviours.extend([CloseInMidBody, ResetInMidBody]);
        }
        Self {
            method,
            target,
            request,
            interim: pick(rng, &[&[][..], &[], &[100], &[103], &[102, 103]]).to_vec(),
            status,
            response,
            behaviour: pick(rng, &behaviours),
        }
    }

    pub fn is_cut_in_mid_body(&self) -> bool {
        matches!(
            self.behaviour,
            Behaviour::CloseInMidBody | Behaviour::ResetInMidBody
        )
    }

    pub fn has_response_body(&self) -> bool {
        self.method != "HEAD" && !matches!(self.status, 204 | 304)
    }
}

impl Message {
    fn generate(rng: &mut StdRng, fields: &[(&str, &str)], framings: &[Framing]) -> Self {
        let all = SHARED_FIELDS.iter().chain(fields);
        let chosen = all.filter(|_| rng.random_bool(0.3));
        let mut headers = Vec::from_iter(chosen.map(|&(name, value)| (name.into(), value.into())));
        if rng.random_bool(0.1) {
            headers.push(("X-Large".into(), "x".repeat(rng.random_range(1..30_000))));
        }
        let (size, framing, mut trailers) = (pick(rng, SIZES), pick(rng, framings), Vec::new());
        if framing == Framing::Streamed && rng.random_bool(0.4) {
            headers.push(("Trailer".into(), "x-sum".into()));
            trailers.push(("x-sum".into(), "1".into()));
        }
        Self {
            headers,
            size,
            piece: (size / pick(rng, &[1, 2, 7, 40])).max(1),
            framing,
            trailers,
        }
    }

    fn empty(&mut self) {
        (self.size, self.framing, self.trailers) = (0, Framing::Length, Vec::new());
    }

    pub fn body(&self) -> Vec<u8> {
        pattern(self.size)
    }

    /// With the length, if that is what frames it.
    pub fn fields(&self) -> Fields {
        let mut fields = self.headers.clone();
        if self.framing == Framing::Length && self.size > 0 {
            fields.push(("Content-Length".into(), self.size.to_string()));
        }
        fields
    }

    pub fn is_empty(&self) -> bool {
        self.framing == Framing::Length && self.size == 0
    }
}

impl View {
    /// Leaves out what only spells a message: the case of names, and the order of unlike ones.
    pub fn new(start: String, headers: &Headers, body: Option<&[u8]>, trailers: &Headers) -> Self {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
        let sorted = |headers: &Headers| {
            let fields = headers.0.iter().map(|(n, v)| (n.to_lowercase(), v.clone()));
            let mut fields = Vec::from_iter(fields);
            fields.sort_by(|a, b| a.0.cmp(&b.0));
            fields
        };
        let hash = |body| BuildHasherDefault::<DefaultHasher>::default().hash_one(body);
        Self {
            start,
            headers: sorted(headers),
            body: body.map(|body| (body.len(), hash(body))),
            trailers: sorted(trailers),
            is_cut: false,
        }
    }
}

pub fn header_map(fields: &Fields) -> http::HeaderMap {
    let parsed = |(name, value): &(String, String)| {
        (name.parse().unwrap(), value.as_bytes().try_into().unwrap())
    };
    fields
        .iter()
        .map::<(http::HeaderName, _), _>(parsed)
        .collect()
}

fn pick<T: Copy>(rng: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}
