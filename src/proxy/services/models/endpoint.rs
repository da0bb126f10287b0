//! What a request to a model API's host is for, as far as its head shows.

use http::Method;

use crate::policy::{Readings, RequestAttrs};

/// The shape of a call's body. The path decides, since one host can serve several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Responses,
    ChatCompletions,
    Messages,
    Gemini,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Endpoint<'a> {
    /// A request that sends nothing, such as for the list of models.
    Read,
    Call(Call<'a>),
    /// A WebSocket whose messages are calls of the Responses API.
    Socket,
    /// Codex's `web.run` tool, which has an endpoint of its own.
    WebSearch,
    /// One whose body the gate cannot judge, such as for files or batches.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Call<'a> {
    pub(super) format: Format,
    /// Gemini names the model in the path.
    pub(super) model: Option<&'a str>,
    /// A query, such as for a count of tokens, uses none.
    pub(super) uses_tokens: bool,
}

/// The ends of paths, since a gateway or a login puts its own prefix before them.
const CALLS: [(&str, Format, bool); 16] = [
    ("/responses", Format::Responses, true),
    ("/responses/compact", Format::Responses, true),
    ("/responses/input_tokens", Format::Responses, false),
    ("/completions", Format::ChatCompletions, true),
    ("/embeddings", Format::ChatCompletions, true),
    ("/v1/messages", Format::Messages, true),
    ("/v1/messages/count_tokens", Format::Messages, false),
    (":generateContent", Format::Gemini, true),
    (":streamGenerateContent", Format::Gemini, true),
    (":embedContent", Format::Gemini, true),
    (":batchEmbedContents", Format::Gemini, true),
    (":countTokens", Format::Gemini, false),
    // Gemini CLI asks these about a Google login.
    (":loadCodeAssist", Format::Gemini, false),
    (":retrieveUserQuota", Format::Gemini, false),
    (":listExperiments", Format::Gemini, false),
    (":fetchAdminControls", Format::Gemini, false),
];

impl<'a> Endpoint<'a> {
    pub(super) fn of(attrs: &'a RequestAttrs) -> Self {
        let path = attrs.path();
        let is_only = |method: Method| attrs.methods().all(|other| other == method);
        match Call::at(path) {
            _ if has_system_parameter(attrs) => Self::Other,
            None if may_be_gemini_call(attrs) => Self::Other,
            None if attrs.only_reads() => Self::Read,
            _ if !is_unambiguous(attrs) => Self::Other,
            None if path.ends_with("/alpha/search") => Self::WebSearch,
            Some(call) if is_only(Method::POST) => Self::Call(call),
            // Google's front end can fill a call's fields from the query of a GET.
            Some(call) if attrs.only_reads() && call.format != Format::Gemini => Self::Read,
            Some(_) if is_only(Method::GET) && path.ends_with("/responses") => Self::Socket,
            _ => Self::Other,
        }
    }
}

impl<'a> Call<'a> {
    pub(crate) fn at(path: &'a str) -> Option<Self> {
        (CALLS.iter()).find_map(|&(end, format, uses_tokens)| {
            let start = path.strip_suffix(end)?;
            let model = start.split_once("/models/").map(|(_, model)| model);
            Some(Call {
                format,
                model: model.filter(|_| format == Format::Gemini),
                uses_tokens,
            })
        })
    }
}

/// Whether every server takes the path for the same endpoint.
pub(super) fn is_unambiguous(attrs: &RequestAttrs) -> bool {
    matches!(attrs.readings(), Readings::Known(all) if all.len() == 1)
        && !attrs.path().contains('%')
}

/// Whether some server would take the path for a call that a GET can make, such as with `%3A`.
fn may_be_gemini_call(attrs: &RequestAttrs) -> bool {
    let Readings::Known(all) = attrs.readings() else {
        return true;
    };
    all.iter().flatten().any(|segment| {
        Call::at(&String::from_utf8_lossy(segment))
            .is_some_and(|call| call.format == Format::Gemini)
    })
}

/// Google's APIs take another method, headers or a body from parameters such as `$httpMethod`.
fn has_system_parameter(attrs: &RequestAttrs) -> bool {
    let query = attrs.path_and_query().query().unwrap_or_default();
    url::form_urlencoded::parse(query.as_bytes())
        .any(|(key, _)| key.starts_with('$') && key != "$alt")
}
