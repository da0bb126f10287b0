//! The end of the CA's validity, after which every client rejects the gate's certificates.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

#[derive(Clone, Copy)]
pub(crate) struct CaExpiry(pub(crate) SystemTime);

const DAY: Duration = Duration::from_secs(24 * 3600);
const NOTICE: Duration = Duration::from_secs(30 * 24 * 3600);

impl CaExpiry {
    pub(crate) fn of(certificate_pem: &str) -> anyhow::Result<Self> {
        let der = pem::parse(certificate_pem)?;
        let (_, certificate) = x509_parser::parse_x509_certificate(der.contents())?;
        let seconds = certificate.validity().not_after.timestamp().try_into()?;
        Ok(Self(UNIX_EPOCH + Duration::from_secs(seconds)))
    }

    pub(crate) fn has_passed(self) -> bool {
        SystemTime::now() > self.0
    }

    /// What to tell the user, once the end is near.
    pub(crate) fn warning(self) -> Option<String> {
        let tense = if self.has_passed() {
            "expired"
        } else {
            "expires"
        };
        (SystemTime::now() + NOTICE > self.0).then(|| {
            format!(
                "the CA {tense} at {}: replace `ca_cert`, or run `egressgate ca --rotate`, and \
                 restart the gate",
                humantime::format_rfc3339_seconds(self.0)
            )
        })
    }

    /// Warns once a day, and when the end comes.
    pub(crate) async fn keep_warning(self) {
        loop {
            if let Some(warning) = self.warning() {
                tracing::warn!("{warning}");
            }
            let left = self.0.duration_since(SystemTime::now());
            tokio::time::sleep(left.map_or(DAY, |left| left.min(DAY))).await;
        }
    }
}
