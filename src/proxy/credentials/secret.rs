//! Fetching a secret from its source, and again when it is rotated.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use arc_swap::ArcSwap;
use secrecy::SecretString;
use tokio::io::AsyncReadExt;

use crate::config::{MIN_SECRET_LEN, SecretSource};
use crate::util::program::{Process, Program};

/// A secret that follows its source.
pub(super) struct LiveSecret {
    source: Source,
    latest: ArcSwap<Fetched>,
    /// Held while fetching, so that a burst of requests runs the command once.
    fetching: tokio::sync::Mutex<()>,
}

struct Source {
    spec: SecretSource,
    program: Option<Program>,
}

struct Fetched {
    value: Arc<SecretString>,
    /// By the wall clock, which goes on while a laptop sleeps.
    at: SystemTime,
    file: Option<FileStamp>,
}

type FileStamp = (u64, u64, i64, i64);

const MAX_SECRET_LEN: u64 = 16 << 10;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

impl LiveSecret {
    /// Fetches the secret for the first time. The error names the source.
    pub(super) async fn open(spec: &SecretSource) -> anyhow::Result<Self> {
        let program = match spec {
            SecretSource::Command { program, .. } => Some(Program::install(program)?),
            _ => None,
        };
        let source = Source {
            spec: spec.clone(),
            program,
        };
        let latest = ArcSwap::from_pointee(source.fetch().await?);
        Ok(Self {
            source,
            latest,
            fetching: Default::default(),
        })
    }

    /// The secret as it is now. A source that has stopped working is an error.
    pub(super) async fn current(&self) -> anyhow::Result<Arc<SecretString>> {
        if self.is_stale() {
            let _only_one = self.fetching.lock().await;
            if self.is_stale() {
                self.latest
                    .store(Arc::new(Box::pin(self.source.fetch()).await?));
            }
        }
        Ok(self.latest.load().value.clone())
    }

    fn is_stale(&self) -> bool {
        match &self.source.spec {
            SecretSource::File(_) => self.source.stamp() != self.latest.load().file,
            SecretSource::Command { ttl: Some(ttl), .. } => {
                !self.latest.load().at.elapsed().is_ok_and(|age| age < *ttl)
            }
            _ => false,
        }
    }
}

impl Source {
    async fn fetch(&self) -> anyhow::Result<Fetched> {
        let (at, file) = (SystemTime::now(), self.stamp());
        let value = self.read().await.and_then(|text| validated(&text));
        let value = value.with_context(|| match &self.spec {
            SecretSource::Env(variable) => format!("no secret in the variable {variable}"),
            SecretSource::File(path) => format!("no secret in the file {}", path.display()),
            SecretSource::Command { program, .. } => {
                format!(
                    "no secret from the command `{}`",
                    program.command().join(" ")
                )
            }
        })?;
        Ok(Fetched {
            value: Arc::new(value),
            at,
            file,
        })
    }

    async fn read(&self) -> anyhow::Result<String> {
        match (&self.spec, &self.program) {
            (SecretSource::Env(variable), _) => match std::env::var(variable) {
                Ok(value) => Ok(value),
                Err(std::env::VarError::NotPresent) => bail!("it is not set"),
                Err(_) => bail!("it is not UTF-8 text"),
            },
            (SecretSource::File(path), _) => {
                Ok(crate::util::text::read_file_within(path, MAX_SECRET_LEN)?)
            }
            (_, program) => {
                let output = output_of(program.as_ref().context("it was not installed")?);
                tokio::time::timeout(COMMAND_TIMEOUT, output)
                    .await
                    .context("it took over 30 s")?
            }
        }
    }

    fn stamp(&self) -> Option<FileStamp> {
        let SecretSource::File(path) = &self.spec else {
            return None;
        };
        let file = path.metadata().ok()?;
        Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    }
}

async fn output_of(program: &Program) -> anyhow::Result<String> {
    let mut command = program.command()?;
    command.stdin(Stdio::null());
    let mut process = Process::spawn(command)?;
    let stdout = process.child.stdout.take().context("it has no output")?;
    let mut output = String::new();
    stdout
        .take(MAX_SECRET_LEN + 1)
        .read_to_string(&mut output)
        .await?;
    ensure!(
        output.len() as u64 <= MAX_SECRET_LEN,
        "it printed more than 16 KiB"
    );
    let status = process.child.wait().await?;
    ensure!(status.success(), "it ended with {status}");
    Ok(output)
}

fn validated(text: &str) -> anyhow::Result<SecretString> {
    // `$(cat file)` keeps the file's byte order mark.
    let secret =
        text.trim_matches(|c: char| c.is_whitespace() || crate::util::text::has_no_width(c));
    let is_in = |quote| secret.starts_with(quote) && secret.ends_with(quote);
    ensure!(!is_in('"') && !is_in('\''), "it is in quotes; remove them");
    ensure!(!secret.is_empty(), "it is empty");
    ensure!(!secret.contains(['\n', '\r']), "it has more than one line");
    ensure!(
        !secret.contains(char::is_control),
        "it has a control character"
    );
    ensure!(
        secret.len() as u64 <= MAX_SECRET_LEN,
        "it is over the limit of 16 KiB"
    );
    ensure!(
        secret.len() >= MIN_SECRET_LEN,
        "it has under {MIN_SECRET_LEN} characters, too few to tell from ordinary text"
    );
    Ok(secret.into())
}
