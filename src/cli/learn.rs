//! `egressgate learn`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use super::launch;
use super::run::Workload;
use crate::config::Layer;
use crate::sandbox::{Ending, Outcome};
use crate::tools::authoring::{self, Learner};
use crate::util::text::printable;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    options: launch::Options,
    /// Where to write the policy. It may be the policy that is being extended
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Replace that file even if it is some other one
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    workload: Workload,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (sources, out) = (&args.options.sources, &args.out);
    let base = sources.load()?;
    let is_out = |layer: &Layer| {
        layer
            .path
            .as_ref()
            .is_some_and(|path| authoring::is_same_file(path, out))
    };
    let replace = args.force || base.layers.iter().any(is_out);
    authoring::check_free(out, replace)?;
    let config = Learner::config(sources)?;

    eprintln!(
        "egressgate: learning. Every public host that the policy does not deny is let through, \
         so run only a command that you trust."
    );
    let learner = Arc::new(Learner::default());
    let finished = args.workload.execute(
        &args.options,
        config,
        Some(learner.clone()),
        learner.clone(),
    )?;
    let code = finished.exit_code(&args.workload);
    let Ok(Outcome {
        ending: Ending::Ended(_),
        notices,
    }) = &finished.outcome
    else {
        return Ok(code.into());
    };

    let observed = learner.finish();
    match observed.hosts().as_slice() {
        [] => eprintln!("egressgate: the command reached nothing that the policy lacks."),
        hosts => eprintln!("egressgate: learned {}.", hosts.join(", ")),
    }
    for note in notices.iter().cloned().chain(observed.notes()) {
        eprintln!("{}", printable(&note));
    }
    if code != 0 {
        eprintln!("The command failed, so it may need more than was seen.");
    }
    let policy = authoring::learned_policy(sources, &base, &observed, out)?;
    if let Err(error) = authoring::save(out, &policy, replace) {
        // The run may have taken long.
        super::generate::print(policy)?;
        return Err(error.context("the policy went to standard output"));
    }
    eprintln!("{}", authoring::how_to_use(out));
    Ok(code.into())
}
