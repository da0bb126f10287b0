//! No lower layer finds a way round the managed policy.

use egressgate::config::{Config, Layer, LayerKind};
use egressgate::policy::{Target, Verdict};

fn beneath(managed: &str, user: &str) -> Config {
    let layers = [(LayerKind::User, user), (LayerKind::Managed, managed)];
    let layers = layers.map(|(kind, text)| Layer::from_text(kind, format!("{kind:?}"), text));
    Config::from_layers(layers.into()).unwrap()
}

fn target(host: &str) -> Target {
    Target::parse(host, Some(443)).unwrap()
}

#[test]
fn only_the_managed_policy_makes_a_tunnel_through_its_limited_mode() {
    let config = beneath(
        "network = { mode = 'limited', tunnel_domains = ['managed.test'] }",
        "network = { allowed_domains = ['*'], tunnel_domains = ['user.test'] }",
    );
    let tunnels = |host| matches!(config.policy.judge_tunnel(&target(host)), Verdict::Allow(_));
    assert!(tunnels("managed.test") && !tunnels("user.test"));
    assert!(config.warnings[0].contains("tunnel_domains"));
}

#[test]
fn only_the_managed_policy_bypasses_its_upstream_proxy() {
    let config = beneath(
        "network = { upstream_proxy = 'http://proxy.test', upstream_proxy_bypass = ['managed.test'] }",
        "network.upstream_proxy_bypass = ['*']",
    );
    let bypasses = |host| egressgate::internals::bypasses_proxy(&config, &target(host)).unwrap();
    assert!(bypasses("managed.test") && !bypasses("user.test"));
}
