use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, KeyUsagePurpose};

use crate::commands::{assert_fails, succeeded};
use crate::support::{Gate, Home, Setup, client_config};

fn is_trusted(gate: &Gate, ca: &str) -> bool {
    let wire = gate.connect("any.test:443").unwrap();
    wire.tls("any.test", client_config(ca, &["http/1.1"]))
        .is_ok()
}

/// A certificate and its key.
fn own_ca(is_ca: IsCa) -> [String; 2] {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.is_ca = is_ca;
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    [params.self_signed(&key).unwrap().pem(), key.serialize_pem()]
}

fn replica(certificate: &str, key: &str) -> Setup {
    Gate::with("tls = { ca_cert = 'tls.crt', ca_key = 'tls.key' }")
        .file("tls.crt", certificate)
        .file("tls.key", key)
}

const CA: IsCa = IsCa::Ca(BasicConstraints::Unconstrained);

#[test]
fn the_certificate_can_be_had_before_the_first_start() {
    let setup = Gate::with("");
    let printed = succeeded(setup.home.run(&["ca"])).stdout;
    assert!(!printed.contains("PRIVATE"));
    assert!(is_trusted(&setup.start(), &printed));
}

#[test]
fn a_rotation_takes_effect_at_the_restart_that_it_asks_for() {
    let mut gate = Gate::start("");
    let old = gate.ca_pem();
    let rotated = succeeded(gate.home.run(&["ca", "--rotate"]));
    assert!(rotated.stderr.contains("Restart"), "{rotated:?}");
    assert!(is_trusted(&gate, &old));
    gate.restart();
    assert!(is_trusted(&gate, &rotated.stdout) && !is_trusted(&gate, &old));
    assert_eq!(succeeded(gate.home.run(&["ca"])).text(), rotated.stdout);
}

#[test]
fn a_rotation_mends_a_damaged_ca() {
    let home = Home::new();
    home.write("state/egressgate/ca-key.pem", "half a fi");
    assert_fails(home.run(&["ca"]), "--rotate");
    assert_eq!(
        succeeded(home.run(&["ca", "--rotate"])).stdout,
        home.run(&["ca"]).stdout
    );
}

#[test]
fn replicas_share_the_ca_that_the_policy_names() {
    let [certificate, key] = own_ca(CA);
    let from_windows = |pem: &str| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    for setup in [
        replica(&certificate, &key),
        replica(&from_windows(&certificate), &from_windows(&key)),
    ] {
        let gate = setup.start();
        assert!(is_trusted(&gate, &certificate));
        assert_eq!(
            gate.home.run(&["ca", "--config", "policy.toml"]).text(),
            certificate
        );
        assert_fails(
            gate.home
                .run(&["ca", "--config", "policy.toml", "--rotate"]),
            "tls.crt",
        );
        assert!(!gate.ca_path().exists());
    }
}

#[test]
fn a_ca_that_cannot_sign_stops_the_gate() {
    let ([certificate, _], [_, other_key]) = (own_ca(CA), own_ca(CA));
    assert_fails(
        replica(&certificate, &other_key).fail_to_start(),
        "cannot sign",
    );
    assert_fails(replica(&certificate, "").fail_to_start(), "no CA key");
    let [leaf, key] = own_ca(IsCa::ExplicitNoCa);
    assert_fails(replica(&leaf, &key).fail_to_start(), "cannot sign");
}
