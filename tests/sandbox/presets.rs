//! The presets, with a stand-in behind an upstream proxy in place of the real hosts.

use crate::sandbox::fixture::{Fixture, succeeded};
use crate::support::{Origin, Speaks, UpstreamProxy};

const SECRET: &str = "key_0123456789abcdefghij";

/// The status of each request, which is curl's arguments.
fn statuses(preset: &str, variable: Option<&str>, requests: &[&str]) -> (String, Origin) {
    let origin = Origin::start(Speaks::Tls);
    let proxy = UpstreamProxy::to(&origin);
    let fixture = Fixture::new(&format!("network.upstream_proxy = '{}'", proxy.url()));
    let fixture = variable
        .into_iter()
        .fold(fixture, |fixture, name| fixture.env(name, SECRET));
    let script: String = requests
        .iter()
        .map(|request| format!("curl -so /dev/null -w '%{{http_code}} ' {request}\n"))
        .collect();
    (
        succeeded(fixture.run(&["--preset", preset], &["sh", "-c", &script])),
        origin,
    )
}

#[test]
fn github_can_be_read_and_cloned_but_not_written() {
    needs!("curl");
    let requests = [
        "-d x https://github.com/acme/app.git/git-receive-pack",
        "-d x https://api.github.com/gists",
        "-u x:strangers-token https://github.com/acme/app",
        "-d x https://github.com/acme/app.git/git-upload-pack",
        "-H \"Authorization: Bearer $GITHUB_TOKEN\" https://api.github.com/repos/acme/app",
    ];
    let (statuses, origin) = statuses("github", Some("GITHUB_TOKEN"), &requests);
    assert_eq!(statuses, "403 403 403 200 200 ");
    assert_eq!(
        origin.last_request().headers.get("authorization").unwrap(),
        format!("Bearer {SECRET}")
    );
}

#[test]
fn claude_takes_only_its_own_key_and_only_for_messages() {
    needs!("curl");
    let requests = [
        "-d {} -H \"x-api-key: $ANTHROPIC_API_KEY\" https://api.anthropic.com/v1/files",
        "-d {} -H 'x-api-key: strangers-key' https://api.anthropic.com/v1/messages",
        "-d {} -H \"x-api-key: $ANTHROPIC_API_KEY\" 'https://api.anthropic.com/v1/messages?beta=true'",
    ];
    let (statuses, origin) = statuses("claude", Some("ANTHROPIC_API_KEY"), &requests);
    assert_eq!(statuses, "403 403 200 ");
    assert_eq!(origin.last_request().headers.get("x-api-key"), Some(SECRET));
}

#[test]
fn a_chatgpt_token_that_is_not_the_users_is_refused_with_or_without_a_key() {
    needs!("curl");
    let requests = [
        "-d {} -H 'Authorization: Bearer login-token' https://chatgpt.com/backend-api/codex/responses",
    ];
    assert_eq!(statuses("codex", None, &requests).0, "403 ");
    assert_eq!(
        statuses("codex", Some("CODEX_API_KEY"), &requests).0,
        "403 "
    );
}
