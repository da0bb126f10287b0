//! Servers inside, and a browser.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::sandbox::fixture::{Fixture, python};
use crate::support::{Origin, PATIENCE, Speaks};

#[test]
fn a_published_port_carries_any_protocol_and_is_logged() {
    needs!("python3");
    let port = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let fixture = Fixture::new(&format!("sandbox.publish = [{port}]"));
    let server = format!(
        "
server = socket.create_server(('127.0.0.1', {port})); print('paused', flush=True)
client = server.accept()[0]
client.sendall(b'first '); client.sendall(client.makefile('rb').read().upper()); client.close()
sys.stdin.read()"
    );
    fixture.home.write("server.py", python(&server));
    let mut run = fixture.start("out", "python3 server.py");
    let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    client.write_all(b"hello").unwrap();
    client.shutdown(std::net::Shutdown::Write).unwrap();
    let mut said = String::new();
    client.read_to_string(&mut said).unwrap();
    assert_eq!(said, "first HELLO");

    let second = fixture.run(&[], &["echo", "ran"]);
    assert!(
        second.code == Some(125)
            && second.stdout.is_empty()
            && second
                .stderr
                .contains(&format!("cannot publish port {port}")),
        "{second:?}"
    );
    assert!(run.resume().await_exit().success());
    let log = fixture.home.read("log.jsonl");
    assert!(
        log.lines()
            .any(|line| line.contains("\"inbound\"") && line.contains(&format!("\"port\":{port}"))),
        "{log}"
    );
}

#[test]
fn the_commands_own_server_answers_under_each_of_its_names() {
    needs!("python3", "curl");
    let script = "python3 -m http.server 8001 -b 127.0.0.1 2>/dev/null >&2 &
        until curl -so /dev/null localhost:8001; do sleep 0.05; done
        for host in 0.0.0.0 $(uname -n); do curl -so /dev/null -w '%{http_code} ' http://$host:8001; done";
    assert_eq!(Fixture::new("").sh(script), "200 200 ");
}

#[test]
fn chromium_trusts_the_runs_ca() {
    needs!("chromium");
    let origin = Origin::start(Speaks::Tls);
    let fixture = Fixture::new("network.allowed_domains = ['allowed.test:*']");
    let page = fixture.sh(&format!(
        "chromium --headless --no-sandbox --dump-dom https://allowed.test:{}/",
        origin.port
    ));
    assert!(page.contains("hello"), "{page}");
}
