//! git's smart HTTP protocol, and LFS. See gitprotocol-http(5).

mod access;
mod lfs;
pub(crate) mod push;

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderValue, Response};

pub(super) use access::{Access, Need, denied};
pub(super) use lfs::{IssuedUrls, check_only_downloads};
use push::{BadPush, Push};

use super::json_api::unreadable;
use super::{Denial, Exchange, Finding};
use crate::policy::{Readings, Reason, Refusal, RequestAttrs};

/// A request that git or git-lfs makes of one repository.
pub(super) struct GitRequest {
    /// Without `.git`.
    repository: String,
    endpoint: Endpoint,
}

#[derive(Clone, Copy, PartialEq)]
enum Endpoint {
    Read,
    Push,
    LfsBatch,
}

/// Each as its method, the end of its path, and its query. `*` is any query.
const ENDPOINTS: [(&str, &str, Option<&str>, Endpoint); 7] = [
    (
        "GET",
        "/info/refs",
        Some("service=git-upload-pack"),
        Endpoint::Read,
    ),
    // This only lists refs. If it were refused, git would not say which ones it may not push.
    (
        "GET",
        "/info/refs",
        Some("service=git-receive-pack"),
        Endpoint::Read,
    ),
    ("POST", "/git-upload-pack", None, Endpoint::Read),
    ("POST", "/git-receive-pack", None, Endpoint::Push),
    ("POST", "/info/lfs/objects/batch", None, Endpoint::LfsBatch),
    ("GET", "/info/lfs/locks", Some("*"), Endpoint::Read),
    ("POST", "/info/lfs/locks/verify", None, Endpoint::Read),
];

impl GitRequest {
    pub(super) fn parse(attrs: &RequestAttrs) -> Option<Self> {
        let method = sole_method(attrs)?;
        let query = attrs.path_and_query().query();
        ENDPOINTS
            .iter()
            .find_map(|&(wanted, end, wanted_query, endpoint)| {
                let name = attrs.path().strip_prefix('/')?.strip_suffix(end)?;
                let fits = method == wanted && (query == wanted_query || wanted_query == Some("*"));
                fits.then(|| Self {
                    repository: name.strip_suffix(".git").unwrap_or(name).into(),
                    endpoint,
                })
            })
    }

    pub(super) fn operation(&self) -> String {
        let verb = match self.endpoint {
            Endpoint::Read => "git.read",
            Endpoint::Push => "git.push",
            Endpoint::LfsBatch => "lfs.batch",
        };
        format!("{verb} {}", self.repository)
    }

    /// The verdict on the head. git prints a plain-text refusal, and git-lfs a JSON one.
    pub(super) fn judge(&self, access: &Access<'_>) -> Result<(), Denial> {
        let verdict = access.check(&self.repository, Need::Read);
        verdict.map_err(|refusal| match self.endpoint {
            Endpoint::LfsBatch => Denial::in_json(refusal, Some(self.operation())),
            _ => Denial {
                operation: Some(self.operation()),
                ..refusal.into()
            },
        })
    }

    pub(super) async fn check(
        self,
        mut exchange: Exchange<'_>,
        access: &Access<'_>,
        lfs_urls: &Arc<IssuedUrls>,
    ) -> Result<Finding, Denial> {
        let operation = match self.endpoint {
            Endpoint::Read => self.operation(),
            Endpoint::Push => check_push(&mut exchange, access, &self.repository).await?,
            Endpoint::LfsBatch => {
                return lfs::check_batch(exchange, access, self.repository, lfs_urls).await;
            }
        };
        Ok(Finding::filtered(Some(operation), None))
    }
}

/// The method, unless a server might act on another or on another path, or a GET carries data.
pub(super) fn sole_method(attrs: &RequestAttrs) -> Option<&str> {
    let is_plain = attrs.methods().count() == 1
        && matches!(attrs.readings(), Readings::Known(_))
        && (attrs.only_reads() || !attrs.method().is_safe());
    is_plain.then(|| attrs.method().as_str())
}

async fn check_push(
    exchange: &mut Exchange<'_>,
    access: &Access<'_>,
    repository: &str,
) -> Result<String, Denial> {
    let push = read_commands(exchange).await?;
    if push.is_probe() {
        return Ok(format!("git.read {repository}"));
    }
    let verdicts = push.judge(access, repository);
    let Some(refusal) = verdicts.iter().find_map(|verdict| verdict.clone().err()) else {
        return Ok(push.operation());
    };
    let response = push.report(&verdicts).map(|report| {
        let mut response = Response::new(Bytes::from(report));
        let result = HeaderValue::from_static("application/x-git-receive-pack-result");
        response.headers_mut().insert(CONTENT_TYPE, result);
        Box::new(response)
    });
    // git reads the report only once it has written the whole pack.
    if response.is_some() {
        exchange.body.discard(exchange.limits).await;
    }
    Err(Denial {
        operation: Some(push.operation()),
        response,
        ..refusal.into()
    })
}

/// Reads no more than the commands, so that the pack streams.
async fn read_commands(exchange: &mut Exchange<'_>) -> Result<Push, Refusal> {
    let (headers, limits) = (exchange.head.headers(), exchange.limits);
    let codings = Vec::from_iter(headers.get_all(CONTENT_ENCODING));
    let mut wanted = 1;
    loop {
        let decoded;
        let read = match codings[..] {
            [] => exchange.body.peek(wanted, limits).await,
            // JGit compresses small pushes. A server that does not decode gzip finds no packet in
            // it, which is not true of every coding.
            [coding] if coding == "gzip" => match exchange.body.read_whole(headers, limits).await {
                Ok(whole) => {
                    decoded = whole;
                    Ok(&decoded[..])
                }
                Err(error) => Err(error),
            },
            _ => return Err(unreadable("its Content-Encoding is not gzip")),
        };
        let read = read.map_err(|error| error.refusal(Reason::OperationDenied, "the gate"))?;
        let has_ended = read.len() < wanted || !codings.is_empty();
        match Push::parse(read) {
            Ok(push) if !push.is_probe() || (has_ended && push.length == read.len()) => {
                return Ok(push);
            }
            Ok(push) if push.length < read.len() => {
                return Err(unreadable("it has data and no commands"));
            }
            Err(BadPush::Malformed(clause)) => return Err(unreadable(clause)),
            _ if has_ended => return Err(unreadable("it ends within its commands")),
            // Doubling keeps the work linear, however the client divides its writes.
            _ => wanted = 2 * read.len(),
        }
    }
}
