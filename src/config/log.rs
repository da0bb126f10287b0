//! `[log]`, and the hash by which the log names a policy.

use std::collections::BTreeSet;
use std::path::PathBuf;

use aws_lc_rs::digest::{Context, SHA256};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::Config;
use super::file::Text;
use super::layer::Result;
use super::operation::endpoint;
use super::stack::Stack;

/// Where records go beside the gate's own log.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Log {
    /// A folder that gets a copy of every session's log, whatever `--log` says.
    directory: Option<Text>,
    /// An OpenTelemetry collector that takes OTLP/HTTP, as `https://[user:password@]host[:port]`.
    otlp: Option<Text>,
}

#[derive(Clone, Debug)]
pub(crate) struct LogSettings {
    pub(crate) directory: Option<PathBuf>,
    pub(crate) otlp: Option<Url>,
}

impl Stack<'_> {
    pub(super) fn log(&self) -> Result<LogSettings> {
        let directory = self.top(|file| file.log.directory.as_ref());
        // The URL may hold a password, so the message does not repeat it.
        let otlp = self.top(|file| file.log.otlp.as_ref()).map(|(layer, url)| {
            endpoint(url.trim())
                .map_err(|cause| layer.error(url, format!("`otlp` is not an endpoint: {cause}")))
        });
        Ok(LogSettings {
            directory: directory.map(|(layer, path)| layer.resolve(path)),
            otlp: otlp.transpose()?,
        })
    }
}

impl Config {
    /// The SHA-256 of the settings in force and of the scripts and roots that they name. It does
    /// not depend on comments, order or which layer says what.
    pub(crate) fn digest(&self) -> String {
        let settings = (self.settings().into_iter()).filter(|setting| setting.key != "tests");
        let settings =
            settings.map(|setting| format!("{} = {}", setting.key, setting.for_review()));
        let programs = (self.programs.iter()).flat_map(|(_, program)| program.digests());
        let lines: BTreeSet<String> = settings
            .chain(programs.map(|(_, digest)| digest))
            .chain(self.root_files.iter().map(|(.., roots)| hex::encode(roots)))
            .collect();
        let mut hash = Context::new(&SHA256);
        for line in lines {
            hash.update(line.as_bytes());
            hash.update(b"\0");
        }
        hex::encode(hash.finish())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_follows_what_a_policy_says_and_not_how_it_is_written() {
        let [plain, reworded, wider] = [
            "network.allowed_domains = ['a.test', 'b.test']",
            "# Ours\n[network]\nallowed_domains = [\"b.test\", \"a.test\"]\n",
            "network.allowed_domains = ['a.test', 'b.test', 'c.test']",
        ]
        .map(|text| Config::from_toml(text).unwrap().digest());
        assert_eq!(plain, reworded);
        assert_ne!(plain, wider);
    }
}
