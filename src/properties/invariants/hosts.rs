//! What must hold for any text that claims to name a host.

use crate::policy::{Host, HostIndex, HostPattern, Ports, Target};

/// A host has one form, which a URL parser agrees with and which is safe in a header.
pub(crate) fn check_host(text: &str) {
    let Ok(host) = Host::parse(text) else { return };
    let canonical = host.to_string();
    assert_eq!(Host::parse(&canonical).as_ref(), Ok(&host));
    let is_safe = |b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.');
    match (&host, url::Host::parse(text).unwrap()) {
        (Host::Name(_), url::Host::Domain(name)) => {
            assert_eq!(canonical, name.strip_suffix('.').unwrap_or(&name));
            assert!(canonical.len() <= 253 && canonical.bytes().all(is_safe));
        }
        (_, url::Host::Ipv4(ip)) => assert_eq!(host, Host::Ip(ip.into())),
        (_, url::Host::Ipv6(ip)) => assert_eq!(host, Host::Ip(ip.to_canonical())),
        (Host::Ip(_), name) => panic!("{name} was taken for an address"),
    }
}

/// A pattern reads back as itself, and matches the same in an index as alone.
pub(crate) fn check_pattern(pattern: &str, authority: &str) {
    let Ok(pattern) = HostPattern::parse(pattern, Ports::Web) else {
        return;
    };
    let reread = HostPattern::parse(&pattern.to_string(), Ports::Web);
    assert_eq!(reread.as_ref(), Ok(&pattern));
    if let Ok(target) = Target::parse(authority, Some(443)) {
        let reread = Target::parse(&target.to_string(), None);
        assert_eq!(reread.as_ref(), Ok(&target));
        let mut index = HostIndex::default();
        index.insert(&pattern, ());
        assert_eq!(index.covers(&target), pattern.matches(&target));
    }
}
