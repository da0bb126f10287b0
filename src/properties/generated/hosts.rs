//! Every spelling of a host gets one verdict, and the index agrees with a plain reading.

use std::net::Ipv4Addr;

use crate::policy::{Host, HostIndex, HostPattern, Ports, Target};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{joined, seeded};
use crate::properties::invariants::hosts::{check_host, check_pattern};

const DEBRIS: &[&str] = &[
    "a", "B", "0", "0x", "1", "255", ".", ".", "。", "%2e", "%", "%00", "-", "_", "xn--", "ü", "ß",
    "\u{ad}", "\u{200d}", "[", "]", "::", ":", "ffff:", "*", "*.", "**.", "@", "/", " ",
    "https://",
];

/// Few labels, so that names often end alike, with or without a dot before the likeness.
fn name() -> impl Strategy<Value = String> {
    vec(select(&["a", "b", "ab", "a-b", "bü"][..]), 1..4).prop_map(|labels| labels.join("."))
}

fn respell(name: &str, choices: &[u8]) -> String {
    let spell = |(letter, choice): (char, &u8)| match (choice % 6, letter) {
        (0, _) => letter.to_uppercase().collect(),
        (1, _) => (letter.to_string().bytes().map(|b| format!("%{b:02x}"))).collect(),
        (2, '.') => "。".into(),
        (2, 'ü') => "u\u{308}".into(),
        (2, _) => char::from_u32(u32::from(letter) + 0xfee0).unwrap().into(),
        (3, _) => format!("{letter}\u{ad}"),
        _ => String::from(letter),
    };
    let spelled: String = name
        .chars()
        .zip(choices.iter().cycle())
        .map(spell)
        .collect();
    spelled + if choices[0] > 127 { "." } else { "" }
}

/// What the manual says that an entry covers, in terms of text alone.
fn covers((wildcard, top, ports): &(&str, String, &str), name: &str, port: u16) -> bool {
    let is_below = name.ends_with(&format!(".{top}"));
    let has_name = match *wildcard {
        "" => name == top,
        "*." => is_below,
        "**." => is_below || name == top,
        _ => true,
    };
    has_name
        && match *ports {
            "" => port == 80 || port == 443,
            ports => ports == ":*" || ports == format!(":{port}"),
        }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn every_spelling_of_a_name_is_one_host(name in name(), choices in vec(any::<u8>(), 1..12)) {
        let (host, spelled) = (Host::parse(&name).unwrap(), respell(&name, &choices));
        prop_assert_eq!(Host::parse(&spelled), Ok(host.clone()));
        prop_assert_eq!(Host::parse(&host.to_string().to_uppercase()), Ok(host));
        for wildcard in ["", "*.", "**."] {
            let entry = |name| HostPattern::parse(&format!("{wildcard}{name}"), Ports::Web);
            prop_assert_eq!(entry(&spelled), Ok(entry(&name).unwrap()));
        }
    }

    #[test]
    fn every_spelling_of_an_address_is_one_host(number: u32) {
        let ip = Ipv4Addr::from(number);
        let [a, b, c, d] = ip.octets();
        for spelled in [
            format!("{ip}."),
            format!("{number}"),
            format!("0X{number:X}"),
            format!("0{a:o}.0x{b:x}.{c}.0{d:o}"),
            format!("{a}.{}", number & 0xff_ffff),
            format!("[::ffff:{ip}]"),
            format!("[0:0::FFFF:{:x}:{:x}]", number >> 16, number & 0xffff),
            respell(&ip.to_string(), &[a, b, c, d]),
        ] {
            prop_assert_eq!(Host::parse(&spelled), Ok(Host::Ip(ip.into())), "{}", spelled);
        }
    }

    #[test]
    fn whatever_parses_has_one_safe_form(pattern in joined(DEBRIS, 5), host in joined(DEBRIS, 5)) {
        check_host(&host);
        check_pattern(&pattern, &host);
    }

    #[test]
    fn the_index_agrees_with_a_naive_matcher(
        entries in vec(
            (select(&["", "*.", "**.", "*"][..]), name(), select(&["", ":*", ":22", ":443"][..])),
            0..30,
        ),
        name in name(),
        port in select(&[22, 80, 443, 8443][..]),
    ) {
        let mut index = HostIndex::default();
        for (position, (wildcard, top, ports)) in entries.iter().enumerate() {
            let top = if *wildcard == "*" { "" } else { top };
            let pattern = HostPattern::parse(&format!("{wildcard}{top}{ports}"), Ports::Web);
            index.insert(&pattern.unwrap(), position);
        }
        let target = Target::parse(&name, Some(port)).unwrap();
        let mut found: Vec<_> = index.matches(&target).copied().collect();
        found.sort_unstable();
        let naive = (0..entries.len()).filter(|&position| covers(&entries[position], &name, port));
        prop_assert_eq!(found, naive.collect::<Vec<_>>());
    }
}
