//! Starting and stopping `serve`, and the files that it keeps.

use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::proxy::fixture::*;
use crate::proxy::streaming::{echoing, expect_chunks, open_transfer};
use crate::support::*;

#[test]
fn help_and_version_work() {
    let home = Home::new();
    let help = home.run(&["--help"]);
    assert_eq!(help.code, Some(0));
    assert_mentions(&help.stdout, &["serve", "env", "check"]);
    assert_mentions(
        &home.run(&["serve", "--help"]).stdout,
        &["--config", "--allow", "--listen", "--log"],
    );
    assert_mentions(
        &home.run(&["--version"]).stdout,
        &[env!("CARGO_PKG_VERSION")],
    );
    assert_eq!(home.run(&["serve", "--no-such-flag"]).code, Some(2));
}

#[test]
fn sigterm_lets_transfers_finish_and_does_not_wait_for_idle_clients() {
    let mut fixture = Fixture::allowing("limits.drain_timeout = '10m'");
    let origin = echoing(Speaks::Tls);
    let mut transfer = open_transfer(&fixture.gate, Via::Tls, &origin);
    let _idle = [Via::Proxy, Via::Connect, Via::Tls]
        .map(|via| fixture.gate.open(via, HOST, origin.port).unwrap());
    let idle_http2 = fixture
        .gate
        .open_http2(Via::Http2, HOST, fixture.secure.port)
        .unwrap();
    assert_eq!(
        idle_http2.send(&get("/").port(fixture.secure.port)).status,
        200
    );

    fixture.gate.signal(Signal::TERM);
    eventually("the port closes", || {
        TcpStream::connect(fixture.gate.address).is_err()
    });
    expect_chunks(transfer.send_chunk("still here"), "still here");
    assert_eq!(transfer.send_chunk("").chunk(), Some(Vec::new()));

    assert_eq!(fixture.gate.await_exit().code(), Some(0));
    assert_eq!(fixture.gate.events("done").len(), 2);
    assert_eq!(fixture.gate.records().pop().unwrap()["event"], "stop");
}

#[test]
fn a_transfer_that_outlasts_the_drain_is_cut_and_recorded() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut gate = Gate::start(&format!("{ALLOW}limits.drain_timeout = '100ms'"));
        let origin = echoing(Speaks::Plain);
        let mut transfer = open_transfer(&gate, Via::Proxy, &origin);
        gate.signal(signal);
        assert_eq!(gate.await_exit().code(), Some(0));
        assert_eq!(transfer.chunk(), None);
        assert!(gate.events("done")[0]["error"].is_string());
        assert_eq!(gate.records().pop().unwrap()["event"], "stop");
    }
}

#[test]
fn sighup_reopens_the_log() {
    let fixture = Fixture::start(ALLOW);
    fixture.passes(Via::Proxy, &get("/before"));
    std::fs::rename(fixture.gate.log_path(), fixture.gate.home.path("rotated")).unwrap();
    fixture.gate.signal(Signal::HUP);
    eventually("requests are logged in a new file", || {
        fixture.passes(Via::Proxy, &get("/after"));
        fixture.gate.log_text().contains("/after")
    });
    assert!(fixture.gate.home.read("rotated").contains("/before"));
}

#[test]
fn the_ca_is_made_once_and_its_key_is_private() {
    let mut fixture = Fixture::start(ALLOW);
    let first = fixture.gate.ca_pem();
    assert!(!first.contains("PRIVATE KEY"));
    fixture.gate.restart();
    assert_eq!(fixture.gate.ca_pem(), first);
    fixture.passes(Via::Tls, &get("/"));

    let files = fixture
        .gate
        .ca_path()
        .parent()
        .unwrap()
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let keys = files.filter(|file| {
        std::fs::read_to_string(file).is_ok_and(|text| text.contains("PRIVATE KEY"))
    });
    let modes: Vec<_> = keys
        .map(|key| key.metadata().unwrap().permissions().mode() & 0o777)
        .collect();
    assert_eq!(modes, [0o600]);
}

#[test]
fn a_listener_off_loopback_needs_client_authentication() {
    if !crate::support::namespace::enter() {
        return;
    }
    for address in ["0.0.0.0:0", "[::]:0"] {
        let outcome = Gate::with(ALLOW).listen(address).fail_to_start();
        assert_eq!(outcome.code, Some(2), "{outcome:?}");
        assert_mentions(&outcome.stderr, &["allowed_clients", "proxy_token"]);
    }
}

#[test]
fn a_taken_port_or_an_unwritable_log_stops_it_with_the_cause() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let log_is_a_folder = Gate::with(ALLOW).file("log.jsonl/x", "");
    for (setup, cause) in [
        (Gate::with(ALLOW).listen(&address), &*address),
        (log_is_a_folder, "log.jsonl"),
    ] {
        let outcome = setup.fail_to_start();
        assert!(matches!(outcome.code, Some(1 | 2)), "{outcome:?}");
        assert_mentions(&outcome.stderr, &[cause]);
    }
}
