//! The CA of the test origins, and TLS settings for both sides.

use std::sync::{Arc, LazyLock};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::Speaks;

type Ca = CertifiedIssuer<'static, KeyPair>;

static ORIGIN_CA: LazyLock<Ca> = LazyLock::new(|| new_ca("Test origin CA"));
static UNKNOWN_CA: LazyLock<Ca> = LazyLock::new(|| new_ca("Unknown CA"));

/// The certificate that signs for the test origins.
pub fn origin_ca_pem() -> String {
    ORIGIN_CA.pem()
}

/// A client that trusts only `ca_pem` and offers the `alpn` protocols.
pub fn client_config(ca_pem: &str, alpn: &[&str]) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    let certificate = CertificateDer::from_pem_slice(ca_pem.as_bytes()).unwrap();
    roots.add(certificate).unwrap();
    let mut config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = alpn.iter().map(|&name| name.into()).collect();
    config
}

/// A server's side of TLS, unless it speaks none.
pub fn server_config(speaks: Speaks) -> Option<Arc<ServerConfig>> {
    let alpn: &[&str] = match speaks {
        Speaks::Plain => return None,
        Speaks::Tls => &["h2", "http/1.1"],
        _ => &["http/1.1"],
    };
    let mut config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(AnyName(speaks)));
    config.alpn_protocols = alpn.iter().map(|&name| name.into()).collect();
    Some(Arc::new(config))
}

fn new_ca(name: &str) -> Ca {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// Issues a certificate for whatever name the client asks for, and for the loopback addresses.
#[derive(Debug)]
struct AnyName(Speaks);

impl ResolvesServerCert for AnyName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = match self.0 {
            Speaks::TlsForAnotherName => "another.test",
            _ => hello.server_name().unwrap_or("localhost"),
        };
        let mut params = CertificateParams::new([name, "127.0.0.1", "::1"].map(Into::into)).ok()?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        if self.0 == Speaks::TlsExpired {
            params.not_after = rcgen::date_time_ymd(2001, 1, 1);
        }
        let issuer: &Ca = match self.0 {
            Speaks::TlsFromUnknownCa => &UNKNOWN_CA,
            _ => &ORIGIN_CA,
        };
        let key = KeyPair::generate().ok()?;
        let chain = vec![params.signed_by(&key, issuer).ok()?.der().clone()];
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let certified = CertifiedKey::from_der(chain, key, &default_provider());
        certified.ok().map(Arc::new)
    }
}
