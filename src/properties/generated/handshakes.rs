//! A SOCKS request or a ClientHello, whole or damaged, means one thing in any split.

use std::sync::Arc;

use crate::proxy::tls::Hello;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::seeded;
use crate::properties::invariants::handshakes::{check_hello, check_socks};

/// A ClientHello for `allowed.test`, in records of at most `size` bytes.
fn hello(size: usize) -> Vec<u8> {
    let mut config = rustls::ClientConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    )
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_root_certificates(rustls::RootCertStore::empty())
    .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into()];
    config.max_fragment_size = Some(size);
    let name = "allowed.test".try_into().unwrap();
    let mut client = rustls::ClientConnection::new(Arc::new(config), name).unwrap();
    let mut bytes = Vec::new();
    while client.wants_write() {
        client.write_tls(&mut bytes).unwrap();
    }
    bytes
}

fn damaged(mut bytes: Vec<u8>, damage: &[(Index, u8)]) -> Vec<u8> {
    (damage.iter()).for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
    bytes
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_hello_names_one_host_in_any_records_and_reads(
        record in 32..2000_usize,
        read in 1..300_usize,
        damage in vec(any::<(Index, u8)>(), 1..4),
    ) {
        let hello = hello(record);
        prop_assert_eq!(check_hello(&hello, read), Hello::Complete(Some("allowed.test".into())));
        check_hello(&damaged(hello, &damage), read);
    }

    #[test]
    fn a_socks_message_needs_just_its_own_bytes(damage in vec(any::<(Index, u8)>(), 0..3)) {
        check_socks(&damaged(b"\x05\x01\x00\x03\x0callowed.test\x01\xbbrest".into(), &damage));
    }
}
