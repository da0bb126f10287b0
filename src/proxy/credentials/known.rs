//! Every secret that the gate has held, so that one stays hidden after a rotation or a reload.

use std::sync::Arc;

use arc_swap::ArcSwap;
use secrecy::{ExposeSecret, SecretString};

use super::SecretMatcher;

pub(super) struct KnownSecrets {
    latest: ArcSwap<Snapshot>,
    learning: parking_lot::Mutex<()>,
}

struct Snapshot {
    /// Secrets with their aliases, oldest first.
    pairs: Vec<(Arc<SecretString>, Arc<str>)>,
    matcher: Arc<SecretMatcher>,
    /// Needles that put one request's own forms first, by the forms that it showed.
    tailored: quick_cache::sync::Cache<Vec<String>, Arc<SecretMatcher>>,
}

/// Rotated values that are remembered for each alias.
const MAX_HISTORY: usize = 8;
const MAX_TAILORED: usize = 16;

impl KnownSecrets {
    pub(super) fn new() -> anyhow::Result<Self> {
        Ok(Self {
            latest: ArcSwap::from_pointee(Snapshot::new(Vec::new())?),
            learning: Default::default(),
        })
    }

    pub(super) fn matcher(&self) -> Arc<SecretMatcher> {
        self.latest.load().matcher.clone()
    }

    pub(super) fn learn(&self, secret: &Arc<SecretString>, alias: &Arc<str>) -> anyhow::Result<()> {
        let is_known = |(known, its_alias): &(Arc<SecretString>, Arc<str>)| {
            its_alias == alias && known.expose_secret() == secret.expose_secret()
        };
        if self.latest.load().pairs.iter().any(is_known) {
            return Ok(());
        }
        let _only_one = self.learning.lock();
        let mut pairs = self.latest.load().pairs.clone();
        pairs.retain(|pair| !is_known(pair));
        let history: Vec<_> = (0..pairs.len()).filter(|&i| pairs[i].1 == *alias).collect();
        if history.len() >= MAX_HISTORY {
            pairs.remove(history[0]);
        }
        pairs.push((secret.clone(), alias.clone()));
        self.latest.store(Arc::new(Snapshot::new(pairs)?));
        Ok(())
    }

    /// Needles that turn what the gate `sent` back into exactly what the workload `showed`.
    pub(super) fn reversing(
        &self,
        swaps: &[(String, String)],
    ) -> anyhow::Result<Arc<SecretMatcher>> {
        let snapshot = self.latest.load();
        let is_usual = |(sent, showed): &(String, String)| {
            snapshot
                .exposed()
                .find(|(secret, _)| secret == sent)
                .is_some_and(|(_, a)| a == showed)
        };
        if swaps.iter().all(is_usual) {
            return Ok(snapshot.matcher.clone());
        }
        let key: Vec<_> = swaps
            .iter()
            .flat_map(|(sent, showed)| [sent.clone(), showed.clone()])
            .collect();
        snapshot.tailored.get_or_insert_with(&key, || {
            let own = swaps
                .iter()
                .map(|(sent, showed)| (sent.as_str(), showed.as_str()));
            Ok(Arc::new(SecretMatcher::new(own.chain(snapshot.exposed()))?))
        })
    }
}

impl Snapshot {
    fn new(pairs: Vec<(Arc<SecretString>, Arc<str>)>) -> anyhow::Result<Self> {
        let matcher = SecretMatcher::new(
            pairs
                .iter()
                .map(|(secret, alias)| (secret.expose_secret(), &**alias)),
        )?;
        Ok(Self {
            pairs,
            matcher: Arc::new(matcher),
            tailored: quick_cache::sync::Cache::new(MAX_TAILORED),
        })
    }

    fn exposed(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs
            .iter()
            .map(|(secret, alias)| (secret.expose_secret(), &**alias))
    }
}
