//! TLS to origins. Certificates are always verified.

use std::io;
use std::sync::{Arc, OnceLock};

use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{AlertDescription, CertificateError, ClientConfig};
use tokio::time::{Instant, timeout_at};

use super::UpstreamError;
use super::verifier::Verifier;
use crate::http::stream::{PeekableStream, Stream, tls_error};
use crate::policy::Host;
use crate::proxy::credentials::ClientCertificate;

pub(super) struct TlsConnector {
    extra_roots: Vec<CertificateDer<'static>>,
    /// Made on first use, because reading the system's roots takes longer than the rest of a start.
    configs: OnceLock<Configs>,
}

struct Configs {
    any_version: Arc<ClientConfig>,
    http1_only: Arc<ClientConfig>,
}

/// The other end of a handshake.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Peer {
    Origin { offers_http2: bool },
    Proxy,
}

const TRUST_IT: &str = "to trust it, list its CA's certificate, or its own, in [tls] extra_roots";
const TUNNEL_IT: &str = "the origin may need a feature of TLS that the gate lacks, such as a CBC \
    cipher, RSA key exchange or a name only in the CN; to relay it unopened, list the host in \
    tunnel_domains";
pub(super) const NEEDS_CLIENT_CERTIFICATE: &str = "the origin wants a client certificate; give the \
    gate one as a credential, or list the host in tunnel_domains";

impl TlsConnector {
    pub(super) fn new(extra_roots: Vec<CertificateDer<'static>>) -> Self {
        Self {
            extra_roots,
            configs: OnceLock::new(),
        }
    }

    /// The verified stream, and whether it speaks HTTP/2.
    pub(super) async fn secure(
        &self,
        socket: PeekableStream,
        host: &Host,
        peer: Peer,
        certificate: Option<&ClientCertificate>,
        deadline: Instant,
    ) -> Result<(Stream, bool), UpstreamError> {
        let configs = self
            .configs()
            .map_err(|error| UpstreamError::during("loading the trusted roots", &error))?;
        let step = match peer {
            Peer::Origin { .. } => "the TLS handshake with the origin",
            Peer::Proxy => "the TLS handshake",
        };
        let config = if peer == (Peer::Origin { offers_http2: true }) {
            &configs.any_version
        } else {
            &configs.http1_only
        };
        let config = certificate.map_or_else(|| config.clone(), |own| presenting(config, own));
        let name = ServerName::try_from(host.bare().into_owned())
            .map_err(|e| UpstreamError::during(step, &e))?;
        let handshake = tokio_rustls::TlsConnector::from(config).connect(name, socket.for_tls());
        let outcome = timeout_at(deadline, handshake).await;
        let tls = outcome
            .map_err(|_| UpstreamError::timeout(step))?
            .map_err(|error| {
                let failure = UpstreamError::during(step, &error);
                match remedy(&error).filter(|&remedy| peer != Peer::Proxy || remedy == TRUST_IT) {
                    Some(remedy) => failure.with_remedy(remedy),
                    None => failure,
                }
            })?;
        let speaks_http2 = tls.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok((Stream::tls(tls), speaks_http2))
    }

    fn configs(&self) -> Result<&Configs, rustls::Error> {
        if let Some(configs) = self.configs.get() {
            return Ok(configs);
        }
        let mut provider = rustls::crypto::aws_lc_rs::default_provider();
        // Post-quantum first, then those that need no second ClientHello or cost less.
        provider
            .kx_groups
            .sort_by_key(|group| group.name() == rustls::NamedGroup::secp384r1);
        let provider = Arc::new(provider);
        let verifier = Verifier::new(self.extra_roots.clone(), provider.clone())?;
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        let offering = |protocols: &[&str]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
            Arc::new(config)
        };
        let configs = Configs {
            any_version: offering(&["h2", "http/1.1"]),
            http1_only: offering(&["http/1.1"]),
        };
        Ok(self.configs.get_or_init(|| configs))
    }
}

/// Without resumption: a resumed session has the identity of the connection that began it.
fn presenting(config: &ClientConfig, certificate: &ClientCertificate) -> Arc<ClientConfig> {
    let mut config = config.clone();
    config.client_auth_cert_resolver = certificate.resolver();
    config.resumption = rustls::client::Resumption::disabled();
    Arc::new(config)
}

/// For the failures that a client on its own may not have had.
fn remedy(error: &io::Error) -> Option<&'static str> {
    use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext, Revoked};
    match tls_error(error) {
        Some(rustls::Error::InvalidCertificate(problem)) => match problem {
            CertificateError::UnknownIssuer => Some(TRUST_IT),
            CertificateError::NotValidForNameContext { presented, .. } => {
                presented.is_empty().then_some(TUNNEL_IT)
            }
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } | Revoked => {
                None
            }
            _ => Some(TUNNEL_IT),
        },
        Some(rustls::Error::AlertReceived(AlertDescription::CertificateRequired)) => {
            Some(NEEDS_CLIENT_CERTIFICATE)
        }
        // The port does not speak TLS at all.
        Some(rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType)) => None,
        // Some servers just hang up on a hello that they have no answer to.
        Some(_) | None => Some(TUNNEL_IT),
    }
}
