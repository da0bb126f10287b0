//! Joins the sandbox and the gate.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::task::{JoinSet, spawn_blocking};

use super::environment::{environment, trust_files};
use super::signals::Relay;
use super::{Job, listeners};
use crate::config::Config;
use crate::proxy::pipeline::Gate;
use crate::sandbox::{Outcome, Paths, Role, Sandbox};
use crate::workload::env::{BUNDLE_FILE, JAVA_STORE_FILE, SYSTEM_BUNDLES};

const APT_SETTINGS: &str = "apt.conf";

const SYSTEM_JAVA_STORES: [&str; 2] = [
    "/etc/ssl/certs/java/cacerts",
    "/etc/pki/ca-trust/extracted/java/cacerts",
];

const NO_NAT: &str = "The kernel offers no nftables NAT, so a program that ignores the proxy variables \
    can reach only ports 80, 443 and those that the policy names.";

pub(super) struct Isolated(Sandbox);

impl Isolated {
    pub(super) fn new(user: Option<&str>, config: &Config) -> anyhow::Result<Self> {
        Sandbox::fork(user, listeners::network(&config.policy)).map(Self)
    }

    pub(super) async fn run(
        &mut self,
        gate: &Arc<Gate>,
        job: &Job,
        gate_files: &[PathBuf],
    ) -> anyhow::Result<Outcome> {
        let mut relay = Relay::listen()?;
        let trust_folder = self.0.trust_folder()?;
        let (sockets, mut serving) = (self.0.listeners()?, JoinSet::new());
        let lacks_nat = sockets.iter().any(|(role, _)| *role == Role::Port);
        let notices = Vec::from_iter(lacks_nat.then(|| NO_NAT.to_owned()));
        let proxy = listeners::serve(gate, sockets, &mut serving)?;
        let (command, mut variables) = environment(gate, job, proxy, &trust_folder).await?;

        let mut paths = paths(&gate.config(), job);
        let mut files = Vec::from(
            trust_files(gate)
                .files()
                .map(|(name, bytes)| (name.to_owned(), bytes.to_vec())),
        );
        if self.0.is_root() {
            variables.push(("APT_CONFIG".into(), trust_folder.join(APT_SETTINGS).into()));
            files.push((APT_SETTINGS.into(), apt_settings_for_root().into()));
        }
        for (number, file) in job
            .files
            .iter()
            .filter(|file| !file.keep_existing)
            .enumerate()
        {
            paths.replaced.push((file.path.clone(), number.to_string()));
            files.push((number.to_string(), file.contents.clone()));
        }
        self.0
            .start(command, variables, &paths, gate_files, &files)?;

        let mut outcome = spawn_blocking(self.0.waiter(notices));
        loop {
            tokio::select! {
                outcome = &mut outcome => return outcome?,
                signal = relay.next(gate) => self.0.signal(signal),
            }
        }
    }
}

fn paths(config: &Config, job: &Job) -> Paths {
    let settings = config.sandbox.clone();
    let bases = |globs: Vec<crate::config::PathGlob>| {
        Vec::from_iter(globs.into_iter().map(|glob| glob.base))
    };
    let (mut hidden, mut read_only) = (
        bases(settings.hidden_paths),
        bases(settings.read_only_paths),
    );
    hidden.extend(config.secret_files().map(Into::into));
    if (config.upstream.proxy.as_ref()).is_some_and(|proxy| proxy.authorization.is_some()) {
        let with_password =
            (config.layers.iter()).filter(|layer| layer.text.contains("upstream_proxy"));
        hidden.extend(with_password.filter_map(|layer| layer.path.clone()));
    }
    read_only.extend(config.trusted_files().map(Into::into));
    let bundles = SYSTEM_BUNDLES.map(|path| (path.into(), BUNDLE_FILE.into()));
    let stores = SYSTEM_JAVA_STORES.map(|path| (path.into(), JAVA_STORE_FILE.into()));
    Paths {
        hidden,
        read_only,
        visible: settings.visible_paths,
        writable: settings.writable_paths,
        sockets: [settings.allowed_unix_sockets, job.sockets.clone()].concat(),
        replaced: bundles.into_iter().chain(stores).collect(),
    }
}

/// As root, apt would change to a user of its own, which the sandbox does not have.
fn apt_settings_for_root() -> String {
    let own = std::env::var_os("APT_CONFIG")
        .and_then(|path| crate::util::text::read_file(path.as_ref()).ok());
    format!(
        "{}\nAPT::Sandbox::User \"root\";\n",
        own.unwrap_or_default()
    )
}
