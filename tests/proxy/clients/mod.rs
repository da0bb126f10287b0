//! Named clients on one gate.

mod identity;
mod isolation;
mod reloading;
mod services;

use crate::proxy::fixture::*;
use crate::support::*;

const TWO_TEAMS: &str = "
    [clients.a]
    token = { file = 'a.token' }
    policy = 'a.toml'
    [clients.b]
    token = { file = 'b.token' }
    policy = 'b.toml'
";

fn token(team: &str) -> String {
    format!("TokenOfTeam{team}")
}

fn secret(team: &str) -> String {
    format!("sk-real-secret-of-{team}-0123456789")
}

fn alias(team: &str) -> String {
    format!("sk-alias-of-{team}-000000")
}

/// A host of the team's own, and a credential for the shared host. `more` goes first.
fn layer(team: &str, more: &str) -> String {
    format!(
        "{more}
        network.allowed_domains = ['{team}.test:*']
        hooks.any.paths = ['/**']
        [credentials.api]
        env = 'API_KEY'
        alias = '{}'
        secret = {{ file = '{team}.secret' }}
        hosts = ['{HOST}:*']
        hooks = ['any']",
        alias(team)
    )
}

/// Teams `a` and `b`, which may both reach [`HOST`]. `more` is for the whole gate.
fn teams(more: &str) -> Setup {
    let setup = Gate::with(&format!("{ALLOW}{more}\n{TWO_TEAMS}"));
    ["a", "b"].into_iter().fold(setup, |setup, team| {
        setup
            .file(&format!("{team}.token"), token(team) + "\n")
            .file(&format!("{team}.secret"), secret(team))
            .file(&format!("{team}.toml"), layer(team, ""))
    })
}

fn login(request: Request, password: &str) -> Request {
    request.header("proxy-authorization", &basic("anyone", password))
}

/// A plain GET of `/` by `team`.
fn from(team: &str, host: &str) -> Request {
    login(Request::get(host, "/"), &token(team))
}

/// An inspected HTTPS connection of `team`'s.
fn open(gate: &Gate, team: &str, host: &str, port: u16) -> Wire {
    let (mut wire, login) = (gate.dial(), basic("anyone", &token(team)));
    wire.send(format!(
        "CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\nProxy-Authorization: {login}\r\n\r\n"
    ));
    assert_eq!(wire.response_head().status, 200);
    let config = client_config(&gate.ca_pem(), &["http/1.1"]);
    wire.tls(host, config).unwrap()
}

fn send_secure(f: &Fixture, team: &str, request: Request) -> Response {
    let request = request.port(f.secure.port);
    let mut wire = open(&f.gate, team, &request.host, request.port);
    wire.send(request.origin_form()).response()
}

/// The request gets 407, is recorded as nobody's, and nothing leaves the gate.
#[track_caller]
fn assert_unknown(f: &Fixture, attempt: impl FnOnce() -> Response) {
    let record = f.denial("a stranger", &["proxy_auth_required"], || {
        assert_eq!(attempt().status, 407);
    });
    assert!(record["client_name"].is_null(), "{record}");
}

fn reload(gate: &Gate) -> String {
    let outcome = gate.home.run(&["reload"]);
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
    outcome.text()
}
