//! `egressgate health`.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;

use crate::workload::sidecar::{RunningGate, probe_health_port, probe_proxy_port};

/// Less than the image's HEALTHCHECK allows, so that the cause is shown.
const PATIENCE: Duration = Duration::from_secs(4);

#[derive(clap::Args)]
pub(super) struct Args {
    /// The health port [default: that of the running `serve`, or else its proxy port]
    #[arg(value_name = "ADDR")]
    address: Option<SocketAddr>,
    /// Which gate, when several are running
    #[arg(long, value_name = "ADDR", conflicts_with = "address")]
    listen: Option<SocketAddr>,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async { tokio::time::timeout(PATIENCE, probe(args)).await });
    outcome
        .context("no answer")
        .flatten()
        .context("not ready")?;
    super::generate::print("ready\n")
}

async fn probe(args: Args) -> anyhow::Result<()> {
    if let Some(address) = args.address {
        return probe_health_port(address).await;
    }
    let gate = RunningGate::find(args.listen)?;
    match gate.health {
        Some(address) => probe_health_port(address).await,
        None => probe_proxy_port(gate.offer.listen).await,
    }
}
