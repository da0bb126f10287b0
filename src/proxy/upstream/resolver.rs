//! Names into addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use arc_swap::ArcSwapOption;
use hickory_proto::rr::RecordType;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::net::runtime::TokioRuntimeProvider;

use super::UpstreamError;
use super::dial::DialAuthority;
use crate::policy::Host;

/// Nothing is set up before the first lookup, so a gate that needs no DNS needs no `resolv.conf`.
pub(super) struct Resolver {
    servers: Vec<SocketAddr>,
    current: ArcSwapOption<Current>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Family {
    V4,
    V6,
}

struct Current {
    hickory: TokioResolver,
    checked: Instant,
    /// When the system's files last changed. They do when a laptop joins another network.
    stamps: [Option<SystemTime>; 2],
}

const STEP: &str = "the DNS lookup";
const RECHECK_FILES: Duration = Duration::from_secs(1);
/// Without an SOA record, "no such address" would be asked again for every connection.
const MIN_NEGATIVE_TTL: Duration = Duration::from_secs(2);

impl Resolver {
    pub(super) fn new(servers: Vec<SocketAddr>) -> Self {
        Self {
            servers,
            current: ArcSwapOption::empty(),
        }
    }

    /// The addresses of one family. It is empty if the name has none of that family.
    pub(super) async fn lookup(
        &self,
        dial_authority: DialAuthority<'_>,
        family: Family,
    ) -> Result<Vec<IpAddr>, UpstreamError> {
        let host = &dial_authority.target().host;
        let mut addresses = match host {
            Host::Ip(ip) => vec![*ip],
            _ if host.is_localhost() => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            // The user's own short names, such as `proxy`, may need the search list.
            Host::Name(name)
                if self.servers.is_empty()
                    && matches!(dial_authority, DialAuthority::Configured(_)) =>
            {
                ask_system(name.as_str()).await?
            }
            // Only the system's resolver follows a VPN's split DNS there.
            Host::Name(name) if self.servers.is_empty() && cfg!(target_os = "macos") => {
                ask_system(&format!("{}.", name.as_str())).await?
            }
            Host::Name(name) => Box::pin(self.ask_servers(name.as_str(), family)).await?,
        };
        addresses.retain(|ip| ip.is_ipv4() == (family == Family::V4));
        Ok(addresses)
    }

    async fn ask_servers(&self, name: &str, family: Family) -> Result<Vec<IpAddr>, UpstreamError> {
        let failed = |error: &(dyn std::error::Error + 'static)| UpstreamError::during(STEP, error);
        // The final dot keeps search domains off.
        let name =
            hickory_proto::rr::Name::from_ascii(format!("{name}.")).map_err(|e| failed(&e))?;
        let kind = if family == Family::V4 {
            RecordType::A
        } else {
            RecordType::AAAA
        };
        match self.current()?.hickory.lookup(name, kind).await {
            Ok(found) => Ok(found
                .answers()
                .iter()
                .filter_map(|record| record.data.ip_addr())
                .collect()),
            Err(error) if error.is_nx_domain() => {
                Err(UpstreamError::new(format!("{STEP} found no such name")))
            }
            Err(error) if error.is_no_records_found() => Ok(Vec::new()),
            Err(hickory_resolver::net::NetError::Timeout) => Err(UpstreamError::timeout(STEP)),
            Err(error) => Err(failed(&error)),
        }
    }

    fn current(&self) -> Result<Arc<Current>, UpstreamError> {
        let last = self.current.load_full();
        if let Some(last) = &last
            && (!self.servers.is_empty() || last.checked.elapsed() < RECHECK_FILES)
        {
            return Ok(last.clone());
        }
        let stamps = ["/etc/resolv.conf", "/etc/hosts"]
            .map(|file| std::fs::metadata(file).ok()?.modified().ok());
        let hickory = match last.filter(|last| last.stamps == stamps) {
            Some(last) => last.hickory.clone(),
            None => self.build()?,
        };
        let current = Arc::new(Current {
            hickory,
            checked: Instant::now(),
            stamps,
        });
        self.current.store(Some(current.clone()));
        Ok(current)
    }

    fn build(&self) -> Result<TokioResolver, UpstreamError> {
        let listed =
            ResolverConfig::from_parts(None, Vec::new(), self.servers.iter().map(server).collect());
        let mut own_options = ResolverOpts::default();
        let (config, mut options) = if self.servers.is_empty() {
            // The hosts file still answers where no server is configured.
            hickory_resolver::system_conf::read_system_conf().unwrap_or((listed, own_options))
        } else {
            own_options.use_hosts_file = ResolveHosts::Never;
            (listed, own_options)
        };
        options.negative_min_ttl = Some(MIN_NEGATIVE_TTL);
        let builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
        builder
            .with_options(options)
            .build()
            .map_err(|error| UpstreamError::during(STEP, &error))
    }
}

fn server(address: &SocketAddr) -> NameServerConfig {
    let mut server = NameServerConfig::udp_and_tcp(address.ip());
    server
        .connections
        .iter_mut()
        .for_each(|connection| connection.port = address.port());
    server
}

#[expect(clippy::disallowed_methods, reason = "the resolver")]
async fn ask_system(name: &str) -> Result<Vec<IpAddr>, UpstreamError> {
    let found = tokio::net::lookup_host((name, 0))
        .await
        .map_err(|error| UpstreamError::during(STEP, &error))?;
    Ok(found.map(|address| address.ip()).collect())
}
