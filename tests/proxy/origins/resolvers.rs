//! Several DNS servers are asked in their order.

use crate::proxy::fixture::*;
use crate::support::*;

#[test]
fn the_second_server_is_asked_only_if_the_first_fails_or_is_silent() {
    let (company, public) = (Dns::start(), Dns::start());
    let fixture = Fixture::start(&format!(
        "network.allowed_domains = ['*.test:*']\ndns.servers = ['{}', '{}']",
        company.address, public.address
    ));
    company.answer("missing.test", Answer::NoSuchName);
    for host in (0..20).map(|number| format!("internal-{number}.test")) {
        public.answer(&host, Answer::NoSuchName);
        fixture.passes(Via::Proxy, &Request::get(&host, "/"));
    }
    let missing = fixture.send(Via::Proxy, &Request::get("missing.test", "/"));
    assert_mentions(&missing.text(), &["no such name"]);
    public.assert_untouched();

    for (host, answer) in [
        ("failing.test", Answer::ServerFailure),
        ("silent.test", Answer::Silence),
    ] {
        company.answer(host, answer);
        fixture.passes(Via::Proxy, &Request::get(host, "/"));
        assert!(company.lookups(host) > 0 && public.lookups(host) > 0);
    }
}
