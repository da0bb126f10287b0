//! The address guard, as a pure function: nothing here opens a socket.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use crate::config::Config;
use crate::policy::{Reason, Target, Verdict};
use ipnet::IpNet;
use proptest::prelude::*;
use proptest::sample::select;

use super::seeded;

const INTERNAL: &[&str] = &[
    "127.0.0.0/8",
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "169.254.0.0/16",
    "100.64.0.0/10",
    "0.0.0.0/32",
    "224.0.0.0/4",
    "255.255.255.255/32",
    "169.254.169.254/32",
    "::/128",
    "::1/128",
    "fc00::/7",
    "fe80::/10",
    "fec0::/10",
    "ff00::/8",
    "64:ff9b:1::/48",
];
const PUBLIC: &[&str] = &["8.0.0.0/7", "172.32.0.0/11", "100.128.0.0/9", "2600::/12"];

static CLOSED: LazyLock<Config> = LazyLock::new(|| config("[]"));
static WIDE_OPEN: LazyLock<Config> = LazyLock::new(|| config("['0.0.0.0/0', '::/0']"));

fn config(networks: &str) -> Config {
    let lists = "network.allowed_domains = ['a.test']\nnetwork.tunnel_domains = ['a.test']";
    Config::from_toml(&format!("{lists}\nnetwork.allowed_networks = {networks}")).unwrap()
}

/// The verdict when an allowed name resolves to `ip`.
fn vet(config: &Config, ip: IpAddr, is_own: bool) -> Result<(), Reason> {
    let target = Target::parse("a.test:443", None).unwrap();
    let Verdict::Allow(permit) = config.policy.judge_tunnel(&target) else {
        panic!("the name is allowed");
    };
    let verdict = config.policy.vet(&permit, ip, is_own);
    verdict.map_err(|refusal| refusal.reason)
}

/// An address in `range`: itself, and then as mapped, NAT64 and 6to4 addresses carry it.
fn forms(range: &str, noise: u128) -> Vec<IpAddr> {
    let v6 = |bits| IpAddr::V6(Ipv6Addr::from_bits(bits));
    match range.parse().unwrap() {
        IpNet::V6(net) => vec![v6(net.addr().to_bits() | (noise & net.hostmask().to_bits()))],
        IpNet::V4(net) => {
            let bits = net.addr().to_bits() | (noise as u32 & net.hostmask().to_bits());
            let wide = u128::from(bits);
            vec![
                Ipv4Addr::from_bits(bits).into(),
                v6((0xffff << 32) | wide),
                v6((0x64_ff9b << 96) | wide),
                v6((0x2002 << 112) | (wide << 80) | (noise >> 48)),
            ]
        }
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn an_internal_address_is_refused_in_every_wrapping(range in select(INTERNAL), noise: u128) {
        let mut forms = forms(range, noise);
        if let IpAddr::V4(ip) = forms[0] {
            let teredo = (0x2001_0000 << 96) | (noise >> 64 << 32) | u128::from(!ip.to_bits());
            forms.extend([Ipv6Addr::from_bits(teredo), ip.to_ipv6_compatible()].map(IpAddr::V6));
        }
        for ip in forms {
            prop_assert_eq!(vet(&CLOSED, ip, false), Err(Reason::PrivateAddress), "{}", ip);
        }
    }

    #[test]
    fn a_public_address_passes_unless_it_is_this_machines(range in select(PUBLIC), noise: u128) {
        for ip in forms(range, noise) {
            prop_assert_eq!(vet(&CLOSED, ip, false), Ok(()), "{}", ip);
            prop_assert_eq!(vet(&CLOSED, ip, true), Err(Reason::PrivateAddress), "{}", ip);
        }
    }

    #[test]
    fn no_range_opens_a_metadata_address(
        address in select(&["169.254.169.254/32", "168.63.129.16/32", "fd00:ec2::254/128"][..]),
        noise: u128,
    ) {
        for ip in forms(address, noise) {
            prop_assert_eq!(vet(&WIDE_OPEN, ip, false), Err(Reason::PrivateAddress), "{}", ip);
        }
        prop_assert_eq!(vet(&WIDE_OPEN, forms("10.0.0.0/8", noise)[0], false), Ok(()));
    }
}
