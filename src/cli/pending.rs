//! `egressgate pending`

use std::process::ExitCode;

use crate::supervisor::control::terminal::{self, Options};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    options: Options,
}

pub(super) fn run(Args { options }: Args) -> anyhow::Result<ExitCode> {
    let status = options.with_gate(async |gate| gate.status().await)?;
    let mut lines = terminal::questions(&status.work);
    if lines.is_empty() {
        lines.push("Nothing is waiting.".into());
    }
    lines.extend(terminal::refusals(&status.refusals));
    lines.extend(terminal::review_notices(&status));
    options.print(&status.work.pending, lines)?;
    Ok(ExitCode::SUCCESS)
}
