//! Hooks: nothing gets a secret without passing them.

mod bodies;
mod declarative;
mod persistent;
mod programs;
mod reloading;

use crate::proxy::credentials::{ALIAS, SECRET, policy};
use crate::proxy::fixture::*;
use crate::support::*;

const SAY_ALLOW: &str = r#"echo '{"decision":"allow"}'"#;

/// A gate whose credential is guarded by the hook `check`, with these `settings`.
fn guarded(settings: &str) -> Setup {
    Gate::with(&policy(&format!(
        "hooks = ['check']\n[hooks.check]\n{settings}"
    )))
    .env("API_KEY", SECRET)
}

/// Writes a shell script in which `$TEST` is the test's folder.
fn with_script(setup: Setup, name: &str, script: &str) -> Setup {
    let source = format!(
        "#!/bin/sh\nTEST={}\n{script}\n",
        setup.home.root().display()
    );
    setup.program(name, &source)
}

/// The hook `check` runs `script`.
fn scripted(settings: &str, script: &str) -> Fixture {
    // On a loaded machine, a shell can need more than the default.
    let timeout = if settings.contains("timeout") {
        ""
    } else {
        "timeout = '20s'"
    };
    let setup = guarded(&format!("command = ['./check.sh']\n{timeout}\n{settings}"));
    Fixture::with(with_script(setup, "check.sh", script))
}

fn with_alias(path: &str) -> Request {
    get(path).bearer(ALIAS)
}
