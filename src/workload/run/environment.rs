//! The command's arguments, variables and roots, with no real secret among them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use secrecy::ExposeSecret;

use super::Job;
use crate::config::SecretSource;
use crate::proxy::pipeline::Gate;
use crate::workload::env::{self as workload_env, JAVA_OPTIONS, TrustFiles, own_root_files};

type Variables = Vec<(OsString, OsString)>;

/// A tunnelled host shows its own certificate, so the workload needs the policy's roots too.
pub(super) fn trust_files(gate: &Gate) -> TrustFiles {
    let mut roots = own_root_files();
    roots.extend_from_slice(&gate.config().upstream.extra_root_files);
    TrustFiles::new(&gate.ca_pem(), &roots)
}

pub(super) async fn environment(
    gate: &Gate,
    job: &Job,
    proxy: SocketAddr,
    trust_folder: &Path,
) -> anyhow::Result<(Vec<OsString>, Variables)> {
    let matcher = gate.matcher();
    let scrub = |text: &OsStr| OsString::from_vec(matcher.scrub(text.as_bytes()).into_owned());
    let mut variables: BTreeMap<_, _> = std::env::vars_os().collect();

    // The gate's own secrets have no alias, so what holds one is left out.
    let config = gate.config();
    if let Some(SecretSource::Env(name)) = &config.serve.proxy_token {
        variables.remove(OsStr::new(name));
    }
    variables
        .values_mut()
        .for_each(|value| *value = scrub(value));
    if let Some(key) = gate.reviewer_key().await? {
        variables.retain(|_, value| {
            memchr::memmem::find(value.as_bytes(), key.expose_secret().as_bytes()).is_none()
        });
    }

    let java_options = variables
        .get(OsStr::new(JAVA_OPTIONS))
        .and_then(|options| options.to_str());
    let ours = workload_env::variables(Some(&proxy.into()), trust_folder, java_options);
    variables.extend(
        ours.into_iter()
            .chain(gate.aliases())
            .map(|(name, value)| (name.into(), value.into())),
    );
    variables.extend(job.variables.iter().cloned());
    Ok((
        job.command.iter().map(|word| scrub(word)).collect(),
        variables.into_iter().collect(),
    ))
}
