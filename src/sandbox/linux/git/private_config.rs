//! A repository's config as the command has it: without secrets, and with only its safe changes
//! carried to the host's.

use std::collections::{BTreeMap, BTreeSet};

use super::settings::is_safe;
use crate::util::git_config::{GitConfig, Key, Value};

type Settings = BTreeMap<Key, Vec<Value>>;

/// Each side's settings after the last exchange.
#[derive(Clone, Default)]
pub(super) struct PrivateConfig {
    inside: Settings,
    host: Settings,
    /// The keys of the command's changes that the host does not get.
    pub(super) withheld: BTreeSet<Key>,
    /// The URLs that the command has changed.
    pub(super) new_urls: BTreeSet<Key>,
    /// The host's `core.worktree`, which git moves from one config file to the other.
    pub(super) work_tree: Value,
}

impl PrivateConfig {
    pub(super) fn has_begun(&self) -> bool {
        !self.inside.is_empty()
    }

    /// Gives each side the other's changes, and says for each whether there were any.
    pub(super) fn exchange(&mut self, inside: &mut GitConfig, host: &mut GitConfig) -> [bool; 2] {
        let shown = |config: &GitConfig| config.redacted(|_| None);
        let (host_now, inside_now) = (shown(host).to_map(), inside.to_map());
        let host_changes = changed(&self.host, &host_now);
        let mut is_host_changed = false;
        for key in changed(&self.inside, &inside_now).difference(&host_changes) {
            let values = values(&inside_now, key);
            let is_allowed = |value: &Value| {
                is_safe(key, value)
                    || (*key == Key::plain("core.worktree")
                        && value.is_some()
                        && *value == self.work_tree)
            };
            if values
                .iter()
                .chain(self::values(&host_now, key))
                .all(is_allowed)
            {
                is_host_changed |= values != self::values(&host_now, key);
                host.set(key, values);
                self.withheld.remove(key);
                let is_remote = key.section == "remote" && key.name.ends_with("url");
                self.new_urls
                    .extend((is_remote && !values.is_empty()).then(|| key.clone()));
            } else {
                self.withheld.insert(key.clone());
            }
        }
        if self.host.is_empty() && inside_now.is_empty() {
            // The order matters where a file is included.
            *inside = shown(host);
        } else {
            host_changes
                .iter()
                .for_each(|key| inside.set(key, values(&host_now, key)));
        }
        (self.inside, self.host) = (inside.to_map(), shown(host).to_map());
        [!host_changes.is_empty(), is_host_changed]
    }
}

fn values<'a>(settings: &'a Settings, key: &Key) -> &'a [Value] {
    settings.get(key).map_or(&[], Vec::as_slice)
}

fn changed(before: &Settings, now: &Settings) -> BTreeSet<Key> {
    let keys = before.keys().chain(now.keys());
    keys.filter(|key| before.get(key) != now.get(key))
        .cloned()
        .collect()
}
