//! Other spellings of a name or an address.

use crate::proxy::fixture::*;
use crate::support::*;

#[test]
fn case_and_a_final_dot_change_no_verdict() {
    let fixture = Fixture::start(
        "network.allowed_domains = ['*:*']\nnetwork.denied_domains = ['denied.example']",
    );
    for via in Via::all() {
        for host in ["Denied.Example.", "DENIED.EXAMPLE", "denied.example."] {
            fixture.refuses(via, &Request::get(host, "/"), "denied");
        }
    }
    let fixture = Fixture::start(ALLOW);
    for via in Via::all() {
        fixture.passes(via, &Request::get("Allowed.TEST.", "/"));
        assert_eq!(fixture.gate.last_decision()["host"], HOST);
    }
}

#[test]
fn an_odd_spelling_of_a_denied_name_is_denied_or_malformed() {
    let fixture = Fixture::start(
        "network.allowed_domains = ['*:*']\nnetwork.denied_domains = ['denied.example']",
    );
    for host in [
        "[denied.example]",
        "ｄｅｎｉｅｄ.example",
        "denied。example",
        "de\u{ad}nied.example",
        "de\u{200b}nied.example",
        "%64enied.example",
        "denied%2eexample",
        "%2564enied.example",
        "denied.example..",
        ".denied.example",
        "denied.example%00",
        "allowed.test@denied.example",
    ] {
        for via in Via::PLAIN {
            let reasons = ["denied", "bad_request"];
            fixture.denial(&format!("{via:?} {host}"), &reasons, || {
                let status = fixture.send(via, &Request::get(host, "/")).status;
                assert!(
                    matches!(status, 1..=8 | 400 | 403),
                    "{via:?} {host}: {status}"
                );
            });
        }
    }
}

#[test]
fn an_international_name_matches_its_ascii_form() {
    let fixture = Fixture::start(
        "network.allowed_domains = ['*.BÜCHER.test:*']
         network.denied_domains = ['werbung.xn--bcher-kva.test', 'böse.bücher.test']",
    );
    for host in ["werbung.bücher.test", "xn--bse-sna.xn--bcher-kva.test"] {
        fixture.refuses_for_any(
            Via::Socks,
            &Request::get(host, "/"),
            &["denied", "bad_request"],
        );
    }
    for via in Via::all() {
        fixture.passes(via, &Request::get("www.xn--bcher-kva.test", "/"));
    }
}

const LOOPBACK: [&str; 7] = [
    "0x7f.1",
    "2130706433",
    "0177.0.0.1",
    "127.1",
    "127.0.0.1.",
    "[::ffff:127.0.0.1]",
    "[::ffff:7f00:1]",
];

#[test]
fn an_address_in_disguise_is_not_a_name_that_a_wildcard_admits() {
    let fixture =
        Fixture::start("network.allowed_domains = ['*:*']\nnetwork.allowed_networks = []");
    for host in LOOPBACK {
        for via in Via::PLAIN {
            fixture.refuses_for_any(
                via,
                &Request::get(host, "/"),
                &["not_allowed", "private_address"],
            );
        }
    }
}

#[test]
fn an_address_in_disguise_gets_the_verdict_of_that_address() {
    let allow = "network.allowed_domains = ['*:*', '127.0.0.1:*']\n";
    let allowing = Fixture::start(allow);
    let denying = Fixture::start(&format!("{allow}network.denied_domains = ['127.0.0.1']"));
    for host in LOOPBACK {
        for via in Via::PLAIN {
            denying.refuses(via, &Request::get(host, "/"), "denied");
            allowing.passes(via, &Request::get(host, "/"));
            assert_eq!(allowing.gate.last_decision()["host"], "127.0.0.1");
        }
    }
    allowing.gate.dns.assert_untouched();
}
