//! Which client a connection is.

use super::*;

const NETWORKS: &str = "
    clients.wide = { networks = ['127.0.1.0/24'], policy = 'a.toml' }
    clients.narrow = { networks = ['127.0.1.9'], policy = 'b.toml' }
    clients.both = { networks = ['127.0.2.0/24'], token = { file = 'both.token' } }
";

fn by_network(more: &str) -> Fixture {
    Fixture::with(
        Gate::with(&format!("{ALLOW}{more}{NETWORKS}"))
            .file("a.toml", "network.allowed_domains = ['a.test:*']")
            .file("b.toml", "network.allowed_domains = ['b.test:*']")
            .file("both.token", token("both"))
            .env("GATE_TOKEN", &token("gate")),
    )
}

fn dial_from(gate: &Gate, source: &str) -> Wire {
    let socket = RUNTIME.block_on(async {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(format!("{source}:0").parse().unwrap()).unwrap();
        socket
            .connect(gate.address)
            .await
            .unwrap()
            .into_std()
            .unwrap()
    });
    socket.set_nonblocking(false).unwrap();
    Wire::new(socket)
}

fn send_from(f: &Fixture, source: &str, request: Request) -> Response {
    let request = request.port(f.plain.port).absolute_form();
    dial_from(&f.gate, source).send(request).response()
}

#[test]
fn a_stranger_gets_nothing_not_even_the_shared_hosts() {
    let f = Fixture::with(teams(""));
    for request in [
        get("/"),
        login(get("/"), "not-a-token"),
        login(get("/"), ""),
    ] {
        assert_unknown(&f, || f.send(Via::Proxy, &request));
    }
    assert_unknown(&f, || f.send(Via::Tls, &get("/")));
    f.denial("SOCKS", &["proxy_auth_required"], || {
        assert_eq!(f.gate.dial().send([5, 1, 0]).bytes(2), [5, 0xff]);
    });
}

#[test]
fn a_socks_password_names_the_client() {
    let f = Fixture::with(teams(""));
    let (mut wire, token) = (f.gate.dial(), token("b"));
    assert_eq!(wire.send([5, 2, 0, 2]).bytes(2), [5, 2]);
    wire.send([&[1, 1, b'x', token.len() as u8], token.as_bytes()].concat());
    assert_eq!(wire.bytes(2), [1, 0]);
    wire.send([&[5, 1, 0, 3, 6][..], b"b.test", &f.plain.port.to_be_bytes()].concat());
    assert_eq!(wire.bytes(10)[1], 0);
    wire.send(Request::get("b.test", "/").port(f.plain.port).origin_form());
    assert_eq!(wire.response().status, 200);
    assert_eq!(f.gate.last_decision()["client_name"], "b");
}

#[test]
fn one_connection_cannot_be_two_clients() {
    let f = Fixture::with(teams(""));
    let mut wire = f.gate.dial();
    let mut send = |request: Request| {
        wire.send(request.port(f.plain.port).absolute_form())
            .response()
    };
    assert_eq!(send(from("a", "a.test")).status, 200);
    f.refusal("b's token", &["client_not_allowed"], || {
        send(from("b", "b.test"))
    });
    f.denial("no token", &["proxy_auth_required"], || {
        drop(send(get("/")))
    });
    assert_eq!(send(from("a", "a.test")).status, 200);
}

#[test]
fn the_narrowest_network_names_the_client() {
    let f = by_network("");
    for (source, name, own, other) in [
        ("127.0.1.5", "wide", "a.test", "b.test"),
        ("127.0.1.9", "narrow", "b.test", "a.test"),
    ] {
        assert_eq!(send_from(&f, source, Request::get(own, "/")).status, 200);
        assert_eq!(f.gate.last_decision()["client_name"], name);
        f.refusal(name, &["not_allowed"], || {
            send_from(&f, source, Request::get(other, "/"))
        });
    }
    assert_unknown(&f, || send_from(&f, "127.0.3.1", get("/")));
    assert_unknown(&f, || {
        send_from(&f, "127.0.1.5", login(get("/"), "a-mistyped-token"))
    });
}

#[test]
fn a_client_with_a_token_and_networks_needs_both() {
    let f = by_network("");
    assert_eq!(send_from(&f, "127.0.2.1", from("both", HOST)).status, 200);
    assert_unknown(&f, || send_from(&f, "127.0.2.1", get("/")));
    f.refusal("elsewhere", &["client_not_allowed"], || {
        send_from(&f, "127.0.1.5", from("both", HOST))
    });
}

#[test]
fn the_gates_own_token_is_still_required_and_is_no_way_out_of_a_layer() {
    let f = by_network("serve.proxy_token = { env = 'GATE_TOKEN' }");
    assert_unknown(&f, || send_from(&f, "127.0.1.5", get("/")));
    assert_eq!(send_from(&f, "127.0.1.5", from("gate", HOST)).status, 200);
    assert_eq!(f.gate.last_decision()["client_name"], "wide");
    assert_eq!(send_from(&f, "127.0.3.1", from("gate", HOST)).status, 200);
    assert!(f.gate.last_decision()["client_name"].is_null());
    f.refusal("no layer", &["not_allowed"], || {
        send_from(&f, "127.0.3.1", from("gate", "a.test"))
    });
}

#[test]
fn two_clients_with_one_token_are_both_refused() {
    let f = Fixture::with(teams("").file("b.token", token("a")));
    assert_mentions(&f.gate.stderr(), &["`a` and `b` have the same token"]);
    f.refuses(Via::Proxy, &from("a", HOST), "client_not_allowed");
}

#[test]
fn env_gives_a_client_its_own_token_and_aliases() {
    let gate = teams("").start();
    let exports = gate.home.run(&["env", "--client", "a"]).stdout;
    assert_mentions(&exports, &[&token("a"), &alias("a")]);
    let plain = gate.home.run(&["env"]).stdout;
    for hidden in [token("b"), alias("b"), secret("a")] {
        assert!(
            !exports.contains(&hidden) && !plain.contains(&hidden),
            "{hidden}"
        );
    }
    assert_mentions(
        &gate.home.run(&["env", "--client", "c"]).stderr,
        &["no client `c`"],
    );
}

#[test]
fn each_of_a_thousand_clients_gets_its_own_hosts() {
    let table =
        |n| format!("clients.t{n} = {{ token = {{ env = 'T{n}' }}, policy = 't{n}.toml' }}\n");
    let mut setup = Gate::with(&String::from_iter((0..1000).map(table)));
    for n in 0..1000 {
        let layer = format!("network.allowed_domains = ['h{n}.test:*']");
        setup = (setup.env(&format!("T{n}"), &token(&n.to_string())))
            .file(&format!("t{n}.toml"), layer);
    }
    let f = Fixture::with(setup);
    for (team, own, other) in [
        ("0", "h0.test", "h1.test"),
        ("999", "h999.test", "h99.test"),
    ] {
        f.passes(Via::Proxy, &from(team, own));
        assert_eq!(f.gate.last_decision()["client_name"], format!("t{team}"));
        f.refuses(Via::Proxy, &from(team, other), "not_allowed");
    }
}
