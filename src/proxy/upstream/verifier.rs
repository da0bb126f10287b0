//! Verifying an origin's certificate, including one that is itself among the trusted roots.

use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use x509_parser::prelude::{FromDer, X509Certificate};

/// `openssl req -x509` marks its certificate as a CA, and WebPKI takes none such for a server's own.
/// OpenSSL accepts it where that very certificate is trusted, and so does this.
#[derive(Debug)]
pub(super) struct Verifier {
    platform: rustls_platform_verifier::Verifier,
    extra_roots: Vec<CertificateDer<'static>>,
    /// Read only once an origin has shown a self-signed certificate.
    system_roots: OnceLock<Vec<CertificateDer<'static>>>,
}

impl Verifier {
    pub(super) fn new(
        extra_roots: Vec<CertificateDer<'static>>,
        provider: Arc<CryptoProvider>,
    ) -> Result<Self, Error> {
        let roots = extra_roots.clone();
        Ok(Self {
            platform: rustls_platform_verifier::Verifier::new_with_extra_roots(roots, provider)?,
            extra_roots,
            system_roots: OnceLock::new(),
        })
    }

    fn is_root(&self, certificate: &CertificateDer<'_>) -> bool {
        let is_among = |roots: &[CertificateDer<'_>]| roots.iter().any(|root| root == certificate);
        let read = || rustls_native_certs::load_native_certs().certs;
        is_among(&self.extra_roots) || is_among(self.system_roots.get_or_init(read))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verdict = (self.platform).verify_server_cert(der, intermediates, name, ocsp, now);
        verdict.or_else(|error| match X509Certificate::from_der(der) {
            Ok((_, own)) if own.subject() == own.issuer() => match self.is_root(der) {
                true => check_root(der, &own, name, now),
                false => Err(CertificateError::UnknownIssuer.into()),
            },
            _ => Err(error),
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        (self.platform).verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        (self.platform).verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.platform.supported_verify_schemes()
    }
}

/// A trusted certificate needs no chain, but it must be in date and name the host.
fn check_root(
    der: &CertificateDer<'_>,
    certificate: &X509Certificate<'_>,
    name: &ServerName<'_>,
    now: UnixTime,
) -> Result<ServerCertVerified, Error> {
    let (validity, now) = (certificate.validity(), now.as_secs() as i64);
    if now < validity.not_before.timestamp() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now > validity.not_after.timestamp() {
        return Err(CertificateError::Expired.into());
    }
    let usage = certificate.extended_key_usage();
    if !usage.is_ok_and(|usage| usage.is_none_or(|u| u.value.server_auth || u.value.any)) {
        return Err(CertificateError::InvalidPurpose.into());
    }
    let mut common_names = (certificate.subject().iter_common_name()).flat_map(|cn| cn.as_str());
    let is_named_by_cn = matches!(certificate.subject_alternative_name(), Ok(None))
        && common_names.any(|cn| cn.eq_ignore_ascii_case(&name.to_str()));
    if !is_named_by_cn {
        rustls::client::verify_server_name(&ParsedCertificate::try_from(der)?, name)?;
    }
    Ok(ServerCertVerified::assertion())
}
