//! An upstream proxy that is reached over TLS, or that wants a login that the gate cannot give.

use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::proxy::fixture::*;
use crate::support::*;

/// Puts TLS in front of `proxy`, and gives its URL.
fn behind_tls(proxy: &UpstreamProxy, speaks: Speaks) -> (String, AbortOnDropHandle<()>) {
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!(
        "https://user:pw@proxy.test:{}",
        listener.local_addr().unwrap().port()
    );
    let acceptor = tokio_rustls::TlsAcceptor::from(server_config(speaks).unwrap());
    let address = proxy.address;
    let task = RUNTIME.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let handshake = acceptor.accept(socket);
            tokio::spawn(async move {
                let mut tls = handshake.await?;
                tokio::io::copy_bidirectional(&mut tls, &mut TcpStream::connect(address).await?)
                    .await
            });
        }
    });
    (url, AbortOnDropHandle::new(task))
}

#[test]
fn requests_and_tunnels_go_through_an_https_proxy() {
    let body = pattern(3 << 20);
    for (speaks, via, is_tunnel) in [
        (Speaks::Plain, Via::Proxy, false),
        (Speaks::Tls, Via::Http2, false),
        (Speaks::TlsHttp1, Via::Tls, false),
        (Speaks::Plain, Via::Connect, true),
    ] {
        let origin = Origin::answering(speaks, async |request| {
            let body = http_body_util::BodyExt::collect(request.into_body()).await;
            http::Response::new(full(body.unwrap().to_bytes()))
        });
        let proxy = UpstreamProxy::to(&origin);
        let (url, _front) = behind_tls(&proxy, Speaks::TlsHttp1);
        let tunnels = if is_tunnel { "'allowed.test:*'" } else { "" };
        let gate = Gate::start(&format!(
            "{ALLOW}network.upstream_proxy = '{url}'\nnetwork.tunnel_domains = [{tunnels}]"
        ));
        let response = gate.send(via, &Request::post(HOST, "/", &body).port(8443));
        assert!(response.body == body, "{via:?}: {response:?}");
        let (_, headers) = &proxy.requests()[0];
        assert_eq!(
            headers.get("proxy-authorization"),
            Some(&*basic("user", "pw"))
        );
        assert_eq!(gate.dns.lookups(HOST), 0);
    }
}

#[test]
fn a_proxy_with_a_bad_certificate_gets_neither_the_login_nor_the_name() {
    let origin = Origin::start(Speaks::Tls);
    let proxy = UpstreamProxy::to(&origin);
    for speaks in [Speaks::TlsFromUnknownCa, Speaks::TlsForAnotherName] {
        let (url, _front) = behind_tls(&proxy, speaks);
        let gate = Gate::start(&format!("{ALLOW}network.upstream_proxy = '{url}'"));
        let response = gate.send(Via::Tls, &get("/").port(443));
        assert_eq!(response.status, 502);
        assert_mentions(&response.text(), &["upstream proxy", "certificate"]);
    }
    proxy.assert_untouched();
}

#[test]
fn a_proxy_that_wants_ntlm_is_explained() {
    let challenge = "HTTP/1.1 407 Who\r\nProxy-Authenticate: Negotiate\r\n\
        Proxy-Authenticate: NTLM\r\nContent-Length: 0\r\n\r\n";
    let proxy = replying(Speaks::Plain, challenge);
    let gate = Gate::start(&format!(
        "{ALLOW}network.upstream_proxy = 'http://{}'",
        proxy.address
    ));
    for via in [Via::Proxy, Via::Tls] {
        let response = gate.send(via, &get("/").port(443));
        assert_eq!(response.status, 502);
        assert_mentions(&response.text(), &["NTLM", "local relay", "Cntlm"]);
    }
}
