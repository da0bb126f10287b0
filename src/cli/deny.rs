//! `egressgate deny`

use std::process::ExitCode;

use crate::supervisor::control::terminal::{Options, count};

#[derive(clap::Args)]
pub(super) struct Args {
    /// An id from `egressgate pending`
    id: String,
    /// Tell the workload why
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    options: Options,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args {
        id,
        reason,
        options,
    } = args;
    let answered = options.with_gate(async |gate| gate.deny(&id, reason.as_deref()).await)?;
    let requests = count(answered.requests, "request");
    options.print(
        &answered,
        [format!("Refused {} for {requests}.", answered.covers)],
    )?;
    Ok(ExitCode::SUCCESS)
}
