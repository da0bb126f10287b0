//! `upstream_proxy`. The stand-in relays any port to one origin, so these use 80 and 443.

use crate::proxy::fixture::*;
use crate::proxy::upgrades::websocket;
use crate::support::*;

fn behind(url: &str, more: &str) -> Fixture {
    let fixture = Fixture::start(&format!(
        "network.allowed_domains = ['allowed.test', 'pinned.test', 'direct.test:*']
         network.tunnel_domains = ['pinned.test']
         network.upstream_proxy = '{url}'
         {more}"
    ));
    for host in [HOST, "pinned.test", "unlisted.test"] {
        fixture.gate.dns.answer(host, Answer::NoSuchName);
    }
    fixture
}

#[test]
fn every_path_goes_through_it_unresolved_and_with_its_password() {
    for (speaks, port, vias) in [
        (Speaks::Plain, 80, &Via::PLAIN[..]),
        (Speaks::Tls, 443, &Via::SECURE[..]),
    ] {
        let origin = Origin::start(speaks);
        let proxy = UpstreamProxy::to(&origin);
        let fixture = behind(&format!("http://user:p%40ss@{}", proxy.address), "");
        for &via in vias {
            assert_eq!(
                fixture.send(via, &get("/").port(port)).text(),
                "hello",
                "{via:?}"
            );
        }
        let mut socket = websocket(&fixture.gate, vias[0], get("/").port(port));
        socket.send("hi".into()).unwrap();
        assert_eq!(socket.read().unwrap(), "hi".into());
        if port == 443 {
            let wire = fixture.gate.connect("pinned.test:443").unwrap();
            assert!(
                wire.tls("pinned.test", client_config(&origin_ca_pem(), &[]))
                    .is_ok()
            );
            assert_eq!(
                proxy.requests().pop().unwrap().0,
                "CONNECT pinned.test:443 HTTP/1.1"
            );
            assert!(
                origin
                    .requests()
                    .iter()
                    .all(|seen| seen.headers.get("proxy-authorization").is_none())
            );
        }
        for (line, headers) in proxy.requests() {
            assert_eq!(
                headers.all("proxy-authorization"),
                [basic("user", "p@ss")],
                "{line}"
            );
        }
        fixture.gate.dns.assert_untouched();
        let written = fixture.gate.log_text() + &fixture.gate.stderr();
        assert!(!written.contains("p%40ss") && !written.contains("p@ss"));
    }
}

#[test]
fn plain_http_needs_no_connect_which_proxies_forbid_on_port_80() {
    let origin = Origin::start(Speaks::Plain);
    let proxy = UpstreamProxy::to(&origin);
    let fixture = behind(&proxy.url(), "");
    let mut wire = fixture.gate.dial();
    wire.send("GET http://allowed.test/a?b HTTP/1.1\r\nHost: allowed.test\r\n\r\n");
    assert_eq!(wire.response().text(), "hello");
    assert_eq!(
        proxy.requests()[0].0,
        "GET http://allowed.test/a?b HTTP/1.1"
    );
    assert_eq!(origin.last_request().headers.all("host"), [HOST]);
}

#[test]
fn a_name_that_is_not_permitted_never_reaches_it() {
    let origin = Origin::start(Speaks::Plain);
    let proxy = UpstreamProxy::to(&origin);
    let fixture = behind(&proxy.url(), "");
    for via in Via::all() {
        let port = if via.is_secure() { 443 } else { 80 };
        fixture.refuses(
            via,
            &Request::get("unlisted.test", "/").port(port),
            "not_allowed",
        );
    }
    proxy.assert_untouched();
}

#[test]
fn a_bypassed_host_is_dialled_directly_and_vetted() {
    let origin = Origin::start(Speaks::Plain);
    let proxy = UpstreamProxy::to(&origin);
    let bypass = "network.upstream_proxy_bypass = ['direct.test']\n";
    let request = Request::get("direct.test", "/");
    let fixture = behind(&proxy.url(), bypass);
    for via in Via::all() {
        fixture.passes(via, &request);
    }
    let fixture = behind(
        &proxy.url(),
        &format!("{bypass}network.allowed_networks = []"),
    );
    assert_eq!(
        fixture.send(Via::Proxy, &request).reason(),
        Some("private_address")
    );
    proxy.assert_untouched();
}

#[test]
fn certificates_are_verified_behind_it() {
    let origin = Origin::start(Speaks::TlsFromUnknownCa);
    let proxy = UpstreamProxy::to(&origin);
    assert_eq!(
        behind(&proxy.url(), "")
            .send(Via::Tls, &get("/").port(443))
            .status,
        502
    );
    assert!(origin.requests().is_empty());
}

#[test]
fn when_it_refuses_the_gate_says_so_and_does_not_go_direct() {
    let proxy = replying(
        Speaks::Plain,
        "HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n",
    );
    let fixture = behind(&format!("http://{}", proxy.address), "");
    let response = fixture.send(Via::Tls, &Request::get("direct.test", "/"));
    assert_eq!(response.status, 502);
    assert_mentions(&response.text(), &["proxy"]);
    fixture.secure.assert_untouched();
}

#[test]
fn proxy_variables_in_the_gates_environment_are_ignored() {
    let origin = Origin::start(Speaks::Plain);
    let proxy = UpstreamProxy::to(&origin);
    let names = [
        "http_proxy",
        "https_proxy",
        "HTTP_PROXY",
        "HTTPS_PROXY",
        "ALL_PROXY",
    ];
    let fixture = Fixture::with(names.iter().fold(Gate::with(ALLOW), |setup, name| {
        setup.env(name, &proxy.url())
    }));
    fixture.passes(Via::Proxy, &get("/"));
    fixture.passes(Via::Tls, &get("/"));
    proxy.assert_untouched();
}
