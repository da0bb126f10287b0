//! The harness itself: a witness that could not see would let every refusal test pass.

use std::net::UdpSocket;

use hickory_proto::op::{Message, Query};
use hickory_proto::rr::RecordType;

use crate::support::*;

#[test]
fn an_origin_remembers_requests_in_each_protocol() {
    let origin = Origin::start(Speaks::Tls);
    let request = Request::post("any.test", "/path?query", "data").port(origin.port);

    let config = client_config(&origin_ca_pem(), &["http/1.1"]);
    let mut wire = Wire::dial(origin.address).tls("any.test", config).unwrap();
    assert_eq!(wire.send(request.origin_form()).response().text(), "hello");
    let http2 = Http2::over(Wire::dial(origin.address), "any.test", &origin_ca_pem());
    assert_eq!(http2.send(&request).text(), "hello");

    assert_eq!((origin.connections(), origin.requests().len()), (2, 2));
    for seen in origin.requests() {
        assert_eq!((&*seen.path, &*seen.body), ("/path?query", &b"data"[..]));
    }
}

#[test]
fn the_dns_server_remembers_queries() {
    let dns = Dns::start();
    let mut query = Message::query();
    query.add_query(Query::query("Any.Test.".parse().unwrap(), RecordType::A));
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
        .send_to(&query.to_vec().unwrap(), dns.address)
        .unwrap();

    let mut packet = [0; 512];
    let length = socket.recv(&mut packet).unwrap();
    let reply = Message::from_vec(&packet[..length]).unwrap();
    assert_eq!(reply.answers[0].data.to_string(), "127.0.0.1");
    assert_eq!(dns.queries(), ["any.test"]);
}

#[test]
fn the_upstream_proxy_remembers_what_it_relays() {
    let origin = Origin::start(Speaks::Plain);
    let proxy = UpstreamProxy::to(&origin);
    let mut wire = Wire::dial(proxy.address);
    wire.send("CONNECT any.test:80 HTTP/1.1\r\n\r\n");
    assert_eq!(wire.response_head().status, 200);
    wire.send(Request::get("any.test", "/").port(80).origin_form());
    assert_eq!(wire.response().text(), "hello");
    assert_eq!(proxy.requests()[0].0, "CONNECT any.test:80 HTTP/1.1");
}
