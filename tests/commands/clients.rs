//! Who may use the gate: `allowed_clients` and `proxy_token`.

use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use socket2::{Domain, Socket, Type};

use crate::commands::assert_fails;
use crate::support::{Gate, Origin, Request, Response, Speaks, Via, Wire, eventually};

const ALLOW: &str = "network.allowed_domains = ['allowed.test:*']\n";
const TOKEN: &str = "a-proxy:token-0123456789";

fn with_token(more: &str) -> Gate {
    Gate::with(&format!("{ALLOW}serve.proxy_token.file = 'token'\n{more}"))
        .file("token", format!("{TOKEN}\r\n"))
        .start()
}

fn login(password: &str) -> String {
    format!(
        "Basic {}",
        BASE64_STANDARD.encode(format!("anyone:{password}"))
    )
}

fn get(origin: &Origin, password: &str) -> Request {
    Request::get("allowed.test", "/")
        .port(origin.port)
        .header("Proxy-Authorization", &login(password))
}

fn connect(gate: &Gate, origin: &Origin, password: &str) -> Response {
    let target = format!("allowed.test:{}", origin.port);
    let head = format!(
        "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nProxy-Authorization: {}\r\n\r\n",
        login(password)
    );
    gate.dial().send(head).response_head()
}

/// The connection, if the gate accepts the password.
fn socks_login(gate: &Gate, password: &str) -> Option<Wire> {
    let mut wire = gate.dial();
    assert_eq!(wire.send([5, 2, 0, 2]).bytes(2), [5, 2]);
    wire.send([&[1, 1, b'u', password.len() as u8], password.as_bytes()].concat());
    (wire.bytes(2) == [1, 0]).then_some(wire)
}

#[test]
fn a_client_outside_allowed_clients_gets_nothing_by_any_way_in() {
    let origin = Origin::start(Speaks::Plain);
    let gate = Gate::start(&format!(
        "{ALLOW}serve.allowed_clients = ['127.0.0.2', '10.0.0.0/8']"
    ));
    for (earlier, via) in Via::all().enumerate() {
        let response = gate.send(via, &Request::get("allowed.test", "/").port(origin.port));
        assert_eq!(
            response.status,
            if via.is_socks() { 2 } else { 403 },
            "{via:?}"
        );
        eventually("it is recorded", || gate.events("decision").len() > earlier);
        let decision = gate.last_decision();
        assert_eq!(decision["reason"], "client_not_allowed");
        assert!(
            decision["client"]
                .as_str()
                .unwrap()
                .starts_with("127.0.0.1:")
        );
    }
    origin.assert_untouched();
    gate.dns.assert_untouched();
}

#[test]
#[cfg(target_os = "linux")]
fn a_listed_client_is_served_and_named_and_a_token_does_not_stand_in_for_the_list() {
    let origin = Origin::start(Speaks::Plain);
    let gate = with_token("serve.allowed_clients = ['127.0.0.2/31']");
    let send_from = |ip: &str, password| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket
            .bind(&SocketAddr::new(ip.parse().unwrap(), 0).into())
            .unwrap();
        socket.connect(&gate.address.into()).unwrap();
        Wire::new(socket.into())
            .send(get(&origin, password).absolute_form())
            .response()
            .status
    };
    assert_eq!(
        [
            send_from("127.0.0.4", TOKEN),
            send_from("127.0.0.3", "wrong")
        ],
        [403, 407]
    );
    origin.assert_untouched();
    assert_eq!(send_from("127.0.0.3", TOKEN), 200);
    assert!(
        gate.last_decision()["client"]
            .as_str()
            .unwrap()
            .starts_with("127.0.0.3:")
    );
}

#[test]
fn without_the_token_nothing_leaves() {
    let (origin, gate) = (Origin::start(Speaks::Plain), with_token(""));
    for via in [Via::Proxy, Via::Connect] {
        let response = gate.send(via, &Request::get("allowed.test", "/").port(origin.port));
        assert_eq!(
            (response.status, response.reason()),
            (407, Some("proxy_auth_required"))
        );
        assert!(
            response
                .headers
                .get("proxy-authenticate")
                .unwrap()
                .starts_with("Basic ")
        );
    }
    assert_eq!(gate.dial().send([5, 1, 0]).bytes(2), [5, 0xff]);
    for wrong in [
        "",
        &TOKEN[..TOKEN.len() - 1],
        &format!("{TOKEN}0"),
        &TOKEN.to_uppercase(),
    ] {
        assert_eq!(gate.send(Via::Proxy, &get(&origin, wrong)).status, 407);
        assert_eq!(connect(&gate, &origin, wrong).status, 407);
        assert!(socks_login(&gate, wrong).is_none());
    }
    origin.assert_untouched();
    gate.dns.assert_untouched();
}

#[test]
fn the_token_opens_each_way_in_and_goes_no_further() {
    let (origin, gate) = (Origin::start(Speaks::Plain), with_token(""));
    assert_eq!(gate.send(Via::Proxy, &get(&origin, TOKEN)).status, 200);
    assert_eq!(
        origin.last_request().headers.get("proxy-authorization"),
        None
    );
    assert_eq!(connect(&gate, &origin, TOKEN).status, 200);

    let mut wire = socks_login(&gate, TOKEN).unwrap();
    wire.send(
        [
            &[5, 1, 0, 3, 12][..],
            b"allowed.test",
            &origin.port.to_be_bytes(),
        ]
        .concat(),
    );
    assert_eq!(wire.bytes(10)[1], 0);
    let request = Request::get("allowed.test", "/").port(origin.port);
    assert_eq!(wire.send(request.origin_form()).response().status, 200);
    assert!(!(gate.log_text() + &gate.stderr()).contains(TOKEN));
}

#[test]
fn each_request_on_a_connection_needs_the_token() {
    let (origin, gate) = (Origin::start(Speaks::Plain), with_token(""));
    let mut wire = gate.dial();
    let statuses = [TOKEN, "wrong"].map(|password| {
        wire.send(get(&origin, password).absolute_form())
            .response()
            .status
    });
    assert_eq!(statuses, [200, 407]);
}

#[test]
fn a_rotated_token_replaces_the_old_and_a_lost_one_closes_the_gate() {
    const NEXT: &str = "the-next-token-0123456789";
    let (origin, gate) = (Origin::start(Speaks::Plain), with_token(""));
    let statuses =
        || [TOKEN, NEXT].map(|password| gate.send(Via::Proxy, &get(&origin, password)).status);
    assert_eq!(statuses(), [200, 407]);
    gate.home.write("token", NEXT);
    assert_eq!(statuses(), [407, 200]);
    std::fs::remove_file(gate.home.path("token")).unwrap();
    assert_eq!(statuses(), [407, 407]);
}

#[test]
fn an_empty_list_or_token_is_an_error_and_not_an_open_proxy() {
    assert_fails(
        Gate::with("serve.allowed_clients = []").fail_to_start(),
        "cannot be empty",
    );
    assert_fails(
        Gate::with("serve.proxy_token.env = 'T'")
            .env("T", "")
            .fail_to_start(),
        "proxy_token",
    );
}
