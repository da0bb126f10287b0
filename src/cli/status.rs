//! `egressgate status`

use std::process::ExitCode;

use crate::config::ApprovalPolicy;
use crate::supervisor::control::Status;
use crate::supervisor::control::terminal::{self, Options, count, section};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    options: Options,
}

pub(super) fn run(Args { options }: Args) -> anyhow::Result<ExitCode> {
    let status = options.with_gate(async |gate| gate.status().await)?;
    options.print(&status, describe(&status))?;
    Ok(ExitCode::SUCCESS)
}

fn describe(status: &Status) -> Vec<String> {
    let place = match status.listen {
        Some(listen) => format!("on {listen}"),
        None => format!("in {}", status.folder),
    };
    let approvals = match status.approval_policy {
        ApprovalPolicy::Never => "never".into(),
        ApprovalPolicy::OnRequest => format!("on-request, by {}", status.reviewer.as_str()),
    };
    let connections = count(status.connections, "connection");
    let mut lines = vec![
        format!("Session    {}, since {}", status.session, status.started),
        format!("Gate       {} {place}, pid {}", status.mode, status.pid),
        format!("Policy     {}", status.layers.join(", ")),
        format!("Approvals  {approvals}"),
        format!("Log        {}", status.log),
        format!(
            "Traffic    {} allowed, {} refused, {connections}",
            status.allowed, status.denied
        ),
    ];
    if status.log_failing {
        lines.push("The log cannot be written, so every request is refused.".into());
    }
    if status.circuit_open {
        lines.push(super::pending::CIRCUIT_OPEN.into());
    }
    lines.extend(terminal::transfers(&status.work));
    lines.extend(terminal::questions(&status.work));
    let approved = (status.approvals.iter()).map(|a| format!("{}  ({})", a.covers, a.by.as_str()));
    lines.extend(section("Approved for this session", approved));
    lines
}
