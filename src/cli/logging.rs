//! Warnings and debug traces on standard error. The decision log is `audit`.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(clap::Args)]
#[command(next_help_heading = "Debugging")]
pub(super) struct Options {
    /// Trace each connection and stage on standard error, as EGRESSGATE_LOG=debug does
    #[arg(short, long, global = true)]
    verbose: bool,
    #[arg(
        long,
        env = "EGRESSGATE_LOG",
        default_value = "info",
        global = true,
        hide = true
    )]
    trace_level: LevelFilter,
}

impl Options {
    pub(super) fn install(&self) {
        // `LevelFilter` reads an empty variable as `error`.
        let is_blank = std::env::var_os("EGRESSGATE_LOG").is_some_and(|level| level.is_empty());
        let level = match (self.verbose, is_blank) {
            (true, _) => LevelFilter::DEBUG,
            (false, true) => LevelFilter::INFO,
            (false, false) => self.trace_level,
        };
        // Libraries stay quiet at any level, since their traces can hold a secret.
        let filter = Targets::new()
            .with_default(level.min(LevelFilter::INFO))
            .with_target(env!("CARGO_CRATE_NAME"), level);
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        let lines = match level > LevelFilter::INFO {
            true => lines.boxed(),
            false => lines.without_time().boxed(),
        };
        tracing_subscriber::registry()
            .with(lines)
            .with(filter)
            .init();
    }
}
