//! What is particular to SOCKS5.

use crate::proxy::fixture::*;
use crate::support::*;

const CONNECT: u8 = 1;
const NOT_ALLOWED: u8 = 2;

#[test]
fn an_unlisted_name_or_address_gets_the_ruleset_reply() {
    let fixture = Fixture::start(ALLOW);
    for host in ["unlisted.test", "127.0.0.1"] {
        let reply = fixture.refuses(Via::Socks, &Request::get(host, "/"), "not_allowed");
        assert_eq!(reply.status, u16::from(NOT_ALLOWED));
    }
}

#[test]
fn bind_and_udp_are_unsupported_commands() {
    let fixture = Fixture::start(ALLOW);
    for command in [2, 3, 9] {
        fixture.denial("command", &["bad_request", "unknown_protocol"], || {
            let target = SocksTarget::Name(HOST.as_bytes(), fixture.plain.port);
            assert_eq!(fixture.gate.socks(command, target).err(), Some(7));
        });
    }
}

#[test]
fn an_unknown_address_type_gets_its_own_reply() {
    let fixture = Fixture::start(ALLOW);
    fixture.denial("address type", &["bad_request"], || {
        let reply = fixture
            .gate
            .dial()
            .send([5, 1, 0, 5, CONNECT, 0, 9, 0, 0, 0, 0, 0, 0])
            .rest();
        assert_eq!(reply[..4], [5, 0, 5, 8]);
    });
}

#[test]
fn a_client_with_no_method_in_common_is_told_so() {
    let fixture = Fixture::start(ALLOW);
    fixture.denial("GSSAPI only", &["bad_request"], || {
        assert_eq!(fixture.gate.dial().send([5, 1, 1]).rest(), [5, 0xff]);
    });
}

#[test]
fn socks4_is_refused() {
    let fixture = Fixture::start("network.allowed_domains = ['127.0.0.1:*']");
    let [high, low] = fixture.plain.port.to_be_bytes();
    fixture.denial("SOCKS4", &["bad_request", "unknown_protocol"], || {
        fixture
            .gate
            .dial()
            .send([4, CONNECT, high, low, 127, 0, 0, 1, 0])
            .rest();
    });
}

#[test]
fn a_name_with_a_separator_before_an_allowed_suffix_is_refused() {
    let fixture = Fixture::start("network.allowed_domains = ['**.allowed.test:*']");
    let separators: [&[u8]; 12] = [
        b"\0", b"\r", b"\n", b"/", b"@", b"\\", b"#", b"?", b":", b" ", b"\t", b"\xff",
    ];
    let names = separators.map(|byte| [b"other.test", byte, b".allowed.test"].concat());
    let odd = [
        &b""[..],
        b".",
        b".allowed.test",
        b"a..allowed.test",
        b"allowed.test..",
    ];
    for name in names.iter().map(Vec::as_slice).chain(odd) {
        fixture.denial(
            &name.escape_ascii().to_string(),
            &["bad_request", "not_allowed"],
            || {
                assert!(
                    fixture
                        .gate
                        .socks(CONNECT, SocksTarget::Name(name, fixture.plain.port))
                        .is_err()
                );
            },
        );
    }
}

#[test]
fn the_handshake_may_come_all_at_once_or_byte_by_byte() {
    let fixture = Fixture::start(ALLOW);
    let bytes = [
        &[5, 2, 1, 0, 5, CONNECT, 0, 3, HOST.len() as u8][..],
        HOST.as_bytes(),
        &fixture.plain.port.to_be_bytes(),
        &get("/").port(fixture.plain.port).origin_form(),
    ]
    .concat();
    for size in [bytes.len(), 1] {
        let mut wire = fixture.gate.dial();
        for piece in bytes.chunks(size) {
            wire.send(piece);
            std::thread::sleep(std::time::Duration::from_micros(500));
        }
        assert_eq!(wire.bytes(12)[..6], [5, 0, 5, 0, 0, 1]);
        assert_eq!(wire.response().text(), "hello");
    }
}
