//! The differences that the gate may make. docs/clients.md lists the same ones.
//!
//! One more needs no allowance here: interim (1xx) responses, which the test's client skips.

use super::case::{Behaviour, Case, Observed, View};

/// What the gate should have given, and what it gave.
pub fn allow_for(case: &Case, mut direct: Observed, mut gated: Observed) -> (Observed, Observed) {
    for observed in [&mut direct, &mut gated] {
        observed.by_origin.iter_mut().for_each(without_framing);
        without_framing(&mut observed.by_client);
    }
    direct.by_origin.iter_mut().for_each(as_the_gate_sends_it);

    // Where the origin gave no answer, the gate's own says why.
    let is_unanswered = matches!(
        case.behaviour,
        Behaviour::CloseUnanswered | Behaviour::ResetUnanswered
    );
    if is_unanswered && gated.by_client.start == "502" {
        gated.by_client = View::default();
    }
    // A safe request is sent again if a reused connection loses it.
    let is_safe = matches!(case.method, "GET" | "HEAD" | "OPTIONS") && case.request.is_empty();
    if is_unanswered && is_safe && gated.by_origin.len() == 2 {
        gated.by_origin.dedup();
    }
    (direct, gated)
}

/// Each hop frames a message for itself. A length that is given must be the same.
fn without_framing(view: &mut View) {
    let has_trailers = !view.trailers.is_empty();
    view.headers.retain(|(name, value)| {
        !matches!(name.as_str(), "connection" | "transfer-encoding" | "te")
            && (name != "trailer" || has_trailers)
            && (name.as_str(), value.as_str()) != ("content-length", "0")
    });
}

fn as_the_gate_sends_it(request: &mut View) {
    // The gate answers `Expect` itself, and lets no header name another host.
    (request.headers).retain(|(name, _)| !matches!(name.as_str(), "expect" | "x-forwarded-host"));
    // Cookies are joined into one line.
    request.headers.dedup_by(|next, first| {
        let are_cookies = next.0 == "cookie" && first.0 == "cookie";
        if are_cookies {
            first.1 = format!("{}; {}", first.1, next.1);
        }
        are_cookies
    });
    // A few bytes of a target are percent-encoded.
    let start = request.start.replace('<', "%3C").replace('>', "%3E");
    request.start = match start.split_once('?') {
        Some((path, query)) => format!("{path}?{}", query.replace('"', "%22")),
        None => start,
    };
}
