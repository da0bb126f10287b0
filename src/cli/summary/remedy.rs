//! The change to a policy that would allow a refused request.

use crate::policy::{AddressClass, Host, Policy, Target};
use crate::tools::report::Refusal;

pub(super) enum Remedy {
    /// A sentence, and the TOML that it introduces.
    Lines(&'static str, Vec<String>),
    /// No one line would do it.
    Advice(&'static str),
}

pub(super) fn remedy(refusal: &Refusal, policy: &Policy) -> Remedy {
    let place = destination(&refusal.host, refusal.port);
    let Ok(target) = Target::parse(&place, Some(refusal.port)) else {
        return Remedy::Advice("No setting allows this.");
    };
    let list = |key: &str, item: &str| format!("{key} = [{}]", serde_json::Value::from(item));
    let network = |lead, key: &str, item: &str| Remedy::Lines(lead, vec![list(key, item)]);
    let has_rules = policy
        .rules()
        .iter()
        .flat_map(|rule| &rule.hosts)
        .any(|host| host.matches(&target));
    let is_metadata =
        matches!(target.host, Host::Ip(ip) if AddressClass::of(ip) == AddressClass::Metadata);
    // A path that was clipped, or has a star in it, would make a rule that means something else.
    let fits_a_rule = refusal.path.starts_with('/') && !refusal.path.contains(['*', '…']);
    let rule = || {
        let keys = [
            ("hosts", &place),
            ("methods", &refusal.method),
            ("paths", &refusal.path),
        ];
        let keys = keys.map(|(key, item)| list(key, item));
        let lines = ["[[rules]]".into()]
            .into_iter()
            .chain(keys)
            .chain(["action = \"allow\"".into()]);
        Remedy::Lines("To allow it:", lines.collect())
    };
    match refusal.reason.as_str() {
        _ if is_metadata => Remedy::Advice(
            "This is a cloud metadata service, which hands out the machine's credentials.",
        ),
        "method_not_allowed" if fits_a_rule => rule(),
        "not_allowed" | "approval_denied" | "approval_timeout" | "circuit_open" => {
            match has_rules {
                true if fits_a_rule => rule(),
                _ if refusal.method.is_empty() && !matches!(target.port, 80 | 443) => {
                    Remedy::Lines(
                        "To allow it, in [network], with the second line only if it is not HTTP:",
                        vec![
                            list("allowed_domains", &place),
                            list("tunnel_domains", &place),
                        ],
                    )
                }
                _ => network("To allow it, in [network]:", "allowed_domains", &place),
            }
        }
        "method_not_allowed" => {
            Remedy::Lines("To allow it, in [network]:", vec!["mode = \"full\"".into()])
        }
        "unknown_protocol" => network(
            "To relay it unopened, in [network]:",
            "tunnel_domains",
            &place,
        ),
        "certificate_rejected" => network(
            "Make the client trust the CA in $SSL_CERT_FILE or, to relay it unopened, in [network]:",
            "tunnel_domains",
            &place,
        ),
        "private_address" => match target.host {
            Host::Ip(_) => network("To allow it, in [network]:", "allowed_domains", &place),
            Host::Name(_) => network(
                "To allow it, name its network in [network], as in:",
                "allowed_networks",
                "10.20.0.0/16",
            ),
        },
        "denied" => Remedy::Advice("To allow it, remove the entry that the log names as its rule."),
        "hook_denied" | "hook_failed" => {
            Remedy::Advice("To allow it, change the hook that the log names.")
        }
        "credential_misuse" => {
            Remedy::Advice("An alias works only over HTTPS, at the hosts of its credential.")
        }
        "foreign_credential" => Remedy::Advice("This host takes only the alias of its credential."),
        _ => Remedy::Advice("No setting allows this; the log has the detail."),
    }
}

/// As a policy spells it.
pub(super) fn destination(host: &str, port: u16) -> String {
    let host = if host.contains(':') && !host.starts_with('[') {
        format!("[{host}]")
    } else {
        host.into()
    };
    if matches!(port, 80 | 443) {
        host
    } else {
        format!("{host}:{port}")
    }
}
