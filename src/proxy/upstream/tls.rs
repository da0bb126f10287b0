//! TLS to origins. Certificates are always verified.

use std::sync::{Arc, OnceLock};

use rustls::ClientConfig;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::time::Instant;

use super::UpstreamError;
use crate::http::stream::{PeekableStream, Stream};
use crate::policy::Host;

pub(super) struct TlsConnector {
    extra_roots: Vec<CertificateDer<'static>>,
    /// Made on first use, because reading the system's roots takes longer than the rest of a start.
    configs: OnceLock<Configs>,
}

struct Configs {
    any_version: Arc<ClientConfig>,
    http1_only: Arc<ClientConfig>,
}

const STEP: &str = "the TLS handshake with the origin";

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
        offers_http2: bool,
        deadline: Instant,
    ) -> Result<(Stream, bool), UpstreamError> {
        let configs = self
            .configs()
            .map_err(|error| UpstreamError::during("loading the trusted roots", &error))?;
        let config = if offers_http2 {
            &configs.any_version
        } else {
            &configs.http1_only
        };
        let name = ServerName::try_from(host.bare().into_owned())
            .map_err(|e| UpstreamError::during(STEP, &e))?;
        let handshake =
            tokio_rustls::TlsConnector::from(config.clone()).connect(name, socket.for_tls());
        let tls = super::failure::step(STEP, deadline, handshake).await?;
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
        let verifier = rustls_platform_verifier::Verifier::new_with_extra_roots(
            self.extra_roots.clone(),
            provider.clone(),
        )?;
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
