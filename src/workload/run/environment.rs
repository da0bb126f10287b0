//! The command's arguments, variables and roots, with no real secret among them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use super::{Job, withheld};
use crate::config::{SandboxSettings, SecretSource};
use crate::proxy::pipeline::Gate;
use crate::workload::env::{self as workload_env, JAVA_OPTIONS, TrustFiles, own_root_files};

/// These would make an AWS client pass over its alias.
const AWS_OVERRIDES: [&str; 3] = [
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_CREDENTIAL_EXPIRATION",
];

pub(super) struct Environment {
    pub(super) command: Vec<OsString>,
    pub(super) variables: Vec<(OsString, OsString)>,
    /// The names of the variables that were left out for looking secret.
    pub(super) withheld: Vec<String>,
}

/// A tunnelled host shows its own certificate, so the workload needs the policy's roots too.
pub(super) fn trust_files(gate: &Gate) -> TrustFiles {
    let mut roots = own_root_files();
    roots.extend_from_slice(&gate.config().upstream.extra_root_files);
    TrustFiles::new(&gate.ca_pem(), &roots)
}

/// Without a sandbox, and so without `settings`, withholding variables would protect nothing.
pub(super) fn environment(
    gate: &Gate,
    job: &Job,
    proxy: SocketAddr,
    trust_folder: &Path,
    settings: Option<&SandboxSettings>,
) -> Environment {
    let matcher = gate.matcher();
    let scrub = |text: &OsStr| OsString::from_vec(matcher.scrub(text.as_bytes()).into_owned());
    let mut variables: BTreeMap<_, _> = std::env::vars_os().collect();

    let mut aliased = BTreeSet::new();
    for (name, value) in &mut variables {
        let scrubbed = scrub(value);
        aliased.extend((scrubbed != *value).then(|| name.clone()));
        *value = scrubbed;
    }
    // Some secrets, such as the gate's own, have no alias, so what holds one is left out.
    let config = gate.config();
    for source in config.secret_sources() {
        if let SecretSource::Env(name) = source
            && !aliased.contains(OsStr::new(name))
        {
            variables.remove(OsStr::new(name));
        }
    }
    let aliases = gate.aliases();
    if aliases.iter().any(|(name, _)| name == "AWS_ACCESS_KEY_ID") {
        variables.retain(|name, _| !AWS_OVERRIDES.iter().any(|other| name == other));
    }

    let mut withheld = settings.map_or_else(Vec::new, |settings| {
        withheld::filter(&mut variables, settings, &|name| aliased.contains(name))
    });

    let java_options = variables
        .get(OsStr::new(JAVA_OPTIONS))
        .and_then(|options| options.to_str());
    let ours = workload_env::variables(Some(&proxy.into()), trust_folder, java_options);
    variables.extend(
        ours.into_iter()
            .chain(aliases)
            .map(|(name, value)| (name.into(), value.into())),
    );
    variables.extend(job.variables.iter().cloned());
    // What the gate has set anew, such as a proxy variable, is not missed.
    withheld.retain(|name| {
        name.starts_with("GIT_CONFIG_") || !variables.contains_key(OsStr::new(name))
    });
    Environment {
        command: job.command.iter().map(|word| scrub(word)).collect(),
        variables: variables.into_iter().collect(),
        withheld,
    }
}
