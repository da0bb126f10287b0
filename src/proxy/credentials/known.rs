//! Every secret that the gate has held, so that one stays hidden after a rotation or a reload.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use anyhow::ensure;
use arc_swap::ArcSwapOption;
use secrecy::{ExposeSecret, SecretString};

use super::SecretMatcher;
use crate::config::MIN_SECRET_LEN;

#[derive(Default)]
pub(super) struct KnownSecrets {
    history: parking_lot::Mutex<History>,
    /// Built on first use, so that a start with many secrets builds it once.
    latest: ArcSwapOption<Snapshot>,
}

#[derive(Default)]
struct History {
    /// The values that have served one purpose of one credential, oldest first.
    by_purpose: BTreeMap<String, VecDeque<Pair>>,
    bytes: usize,
}

type Pair = (Arc<SecretString>, Arc<str>);

struct Snapshot {
    pairs: Vec<Pair>,
    /// The alias that `matcher` gives each secret.
    usual: HashMap<String, Arc<str>>,
    matcher: Arc<SecretMatcher>,
    /// Matchers that put one request's own forms first, by those forms.
    tailored: quick_cache::sync::Cache<Vec<(String, String)>, Arc<SecretMatcher>>,
}

/// Rotated or issued values that are remembered for each purpose.
pub(super) const MAX_HISTORY: usize = 256;
/// Far below the size at which a matcher could no longer be built.
const MAX_BYTES: usize = 8 << 20;
const MAX_TAILORED: usize = 16;

impl KnownSecrets {
    pub(super) fn matcher(&self) -> Arc<SecretMatcher> {
        match &*self.latest.load() {
            Some(snapshot) => snapshot.matcher.clone(),
            None => self.snapshot().matcher.clone(),
        }
    }

    pub(super) fn learn(&self, purpose: String, secret: &str, alias: &str) -> anyhow::Result<()> {
        let (secret, alias) = distinctive(secret, alias);
        let History { by_purpose, bytes } = &mut *self.history.lock();
        let values = by_purpose.entry(purpose).or_default();
        if (values.iter()).any(|(known, its)| known.expose_secret() == secret && **its == *alias) {
            return Ok(());
        }
        ensure!(
            *bytes + secret.len() <= MAX_BYTES,
            "the gate holds over 8 MiB of secrets"
        );
        if values.len() >= MAX_HISTORY {
            *bytes -= (values.pop_front()).map_or(0, |(oldest, _)| oldest.expose_secret().len());
        }
        *bytes += secret.len();
        values.push_back((Arc::new(secret.into()), alias.into()));
        self.latest.store(None);
        Ok(())
    }

    /// A matcher that turns what the gate sent back into exactly what the workload showed.
    pub(super) fn reversing(
        &self,
        swaps: &[(String, String)],
    ) -> anyhow::Result<Arc<SecretMatcher>> {
        let snapshot = self.snapshot();
        let is_usual = |(sent, showed): &(String, String)| {
            (snapshot.usual.get(sent)).is_some_and(|alias| **alias == **showed)
        };
        if swaps.iter().all(is_usual) {
            return Ok(snapshot.matcher.clone());
        }
        snapshot.tailored.get_or_insert_with(swaps, || {
            let own = swaps.iter().map(|(sent, showed)| (&**sent, &**showed));
            let pairs = own.chain(exposed(&snapshot.pairs));
            Ok(Arc::new(SecretMatcher::new(pairs)?))
        })
    }

    fn snapshot(&self) -> Arc<Snapshot> {
        self.latest.load_full().unwrap_or_else(|| {
            let history = self.history.lock();
            self.latest.load_full().unwrap_or_else(|| {
                let pairs = history.by_purpose.values().flatten().cloned().collect();
                let snapshot = Arc::new(Snapshot::new(pairs));
                self.latest.store(Some(snapshot.clone()));
                snapshot
            })
        })
    }
}

impl Snapshot {
    fn new(pairs: Vec<Pair>) -> Self {
        let matcher = SecretMatcher::new(exposed(&pairs)).expect("`learn` keeps within MAX_BYTES");
        let first_wins = pairs.iter().rev();
        Self {
            usual: first_wins
                .map(|(secret, alias)| (secret.expose_secret().into(), alias.clone()))
                .collect(),
            matcher: Arc::new(matcher),
            tailored: quick_cache::sync::Cache::new(MAX_TAILORED),
            pairs,
        }
    }
}

/// What to search for, and what to put in its place. Of a JWT whose alias has its claims, that is
/// the signature, which would be enough to rebuild it.
pub(super) fn distinctive<'a>(secret: &'a str, alias: &'a str) -> (&'a str, &'a str) {
    match (secret.rsplit_once('.'), alias.rsplit_once('.')) {
        (Some((claims, signature)), Some((same, other)))
            if claims == same && claims.contains('.') && signature.len() >= MIN_SECRET_LEN =>
        {
            (signature, other)
        }
        _ => (secret, alias),
    }
}

fn exposed(pairs: &[Pair]) -> impl Iterator<Item = (&str, &str)> {
    (pairs.iter()).map(|(secret, alias)| (secret.expose_secret(), &**alias))
}
