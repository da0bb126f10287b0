//! Applies the rules, and again whenever the host changes what they protect.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use foldhash::{HashMap, HashSet};
use rustix::fs::{Access, FileType, StatVfsMountFlags, access, statvfs};

use super::super::sys;
use super::walk::{End, Entry, Survey};
use super::{Cover, Layers, Rule};
use crate::util::text::printable;

/// An editor that saves a file leaves it missing for a moment.
const SAVE_PATIENCE: (usize, Duration) = (100, Duration::from_millis(2));

/// A pass that changes nothing shows that all is covered. This many without one is a fight.
const MAX_PASSES: usize = 20;

pub(in super::super) struct Guard {
    pub(in super::super) layers: Layers,
    rules: Vec<Rule>,
    /// The last pass, which found nothing to do.
    survey: Survey,
    /// The positions of the rules whose paths existed then.
    present: HashSet<usize>,
    watched: HashMap<PathBuf, (Option<Entry>, File)>,
    /// Set once the command may be running.
    is_live: bool,
}

impl Guard {
    pub(in super::super) fn raise(layers: Layers, rules: Vec<Rule>) -> anyhow::Result<Self> {
        let (survey, present, watched) = Default::default();
        let mut guard = Self {
            layers,
            rules,
            survey,
            present,
            watched,
            is_live: false,
        };
        guard.enforce()?;
        guard.is_live = true;
        Ok(guard)
    }

    /// Covers what has changed, and says what the user should know. An error must end the run.
    pub(in super::super) fn renew(&mut self) -> anyhow::Result<Vec<String>> {
        if self.survey.is_current() {
            return Ok(Vec::new());
        }
        let was_present = self.present.clone();
        self.await_saves()?;
        let mut notices = Vec::new();
        for position in self.enforce()?.intersection(&was_present) {
            let rule = &self.rules[*position];
            let path = shown(rule.path());
            match rule.cover {
                // The new contents lay open until now, and nothing can tell whether they were read.
                Cover::Hidden(_) => bail!(
                    "the run was stopped: the host replaced {path}, which is hidden from the command. \
                     Keep a file that changes in a folder of [sandbox] hidden_paths"
                ),
                Cover::ReadOnly(_) => {
                    ensure!(
                        !has_nested_sandbox()?,
                        "the run was stopped: the host replaced {path}, which is read-only, and the \
                         new file cannot be protected from a sandbox that the command has made"
                    );
                    notices.push(format!("The host replaced {path}. It was writable for a moment, then protected again."));
                }
                _ => {}
            }
        }
        Ok(notices)
    }

    /// The last look, once nothing runs any more.
    pub(in super::super) fn finish(&self) -> anyhow::Result<()> {
        self.rules
            .iter()
            .try_for_each(|rule| self.check_forbidden(rule))
    }

    /// Returns the positions of the rules that had to be applied.
    fn enforce(&mut self) -> anyhow::Result<HashSet<usize>> {
        let (mut applied, mut failure) = (HashSet::default(), None);
        for _ in 0..MAX_PASSES {
            self.survey = Survey::default();
            self.rules
                .iter()
                .try_for_each(|rule| self.check_forbidden(rule))?;
            match self.pass(&mut applied) {
                Ok(false) => {
                    self.watch();
                    return Ok(applied);
                }
                Ok(true) => {}
                // A name may have changed under the pass.
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.unwrap_or_else(|| anyhow::anyhow!("the protected files keep changing")))
    }

    /// Says whether it changed anything.
    fn pass(&mut self, applied: &mut HashSet<usize>) -> anyhow::Result<bool> {
        let (mut changed, mut passed, mut found) = (false, HashSet::default(), Vec::new());
        self.present.clear();
        for (position, rule) in self.rules.iter().enumerate() {
            let walk = self.survey.walk(rule.path());
            let is_missing = matches!(walk.end, End::Missing(_));
            if !is_missing {
                self.present.insert(position);
            } else if let Some(folder) = walk.steps.last().filter(|step| is_closed_but_own(step)) {
                bail!(
                    "cannot protect {}: {} may not be entered",
                    shown(rule.path()),
                    shown(folder)
                );
            }
            for step in walk
                .steps
                .into_iter()
                .filter(|_| !is_missing || rule.cover == Cover::Forbidden)
            {
                if passed.insert(step.clone()) && step.parent().is_some_and(may_change) {
                    changed |= self
                        .layers
                        .pin(&step)
                        .with_context(|| cannot_protect(&step))?;
                }
            }
            if let End::Found(target) = walk.end {
                found.push((position, target));
            }
        }
        // An outer read-only folder spares the inner ones a mount. An outer mask must come last.
        found.sort_by_cached_key(|(position, target)| match self.rules[*position].cover {
            Cover::Hidden(_) => (1, Reverse(target.as_os_str().len()), 0),
            _ => (0, Reverse(0), target.as_os_str().len()),
        });
        for (position, target) in found {
            if self
                .cover(position, &target)
                .with_context(|| cannot_protect(&target))?
            {
                applied.insert(position);
                changed = true;
            }
        }
        Ok(changed)
    }

    /// False if there was no need.
    fn cover(&mut self, position: usize, target: &Path) -> io::Result<bool> {
        let Some(entry) =
            Entry::at(target).filter(|entry| entry.device != self.layers.store_device)
        else {
            return Ok(false);
        };
        match &self.rules[position].cover {
            Cover::ReadOnly(_) => {
                let is_open = match entry.kind {
                    FileType::Directory => !is_on_read_only_mount(target),
                    FileType::RegularFile => may_change(target),
                    _ => false,
                };
                if !is_open {
                    return Ok(false);
                }
                self.layers.make_read_only(target)?;
            }
            Cover::Pinned | Cover::Forbidden => return Ok(false),
            Cover::Replaced(by) => self.layers.replace(target, by.as_ref())?,
            // People empty a file by linking it here.
            Cover::Hidden(_) if target == Path::new("/dev/null") => return Ok(false),
            Cover::Hidden(_) if target.parent().is_none() => {
                return Err(io::Error::other("the root cannot be hidden"));
            }
            Cover::Hidden(kept) => {
                let kept = kept.iter().filter_map(|path| fs::canonicalize(path).ok());
                self.layers
                    .hide(target, &Vec::from_iter(kept.filter(|path| path != target)))?;
            }
        }
        Ok(true)
    }

    /// Where a folder cannot be watched, the caller's regular look has to do.
    fn watch(&mut self) {
        for folder in self.survey.folders() {
            let entry = Entry::at(folder);
            if self
                .watched
                .get(folder)
                .is_none_or(|(known, _)| *known != entry)
                && entry.is_some_and(|entry| entry.kind == FileType::Directory)
                && let Ok(file) = File::open(folder)
                && sys::watch_names(&file).is_ok()
            {
                self.watched.insert(folder.into(), (entry, file));
            }
        }
    }

    /// A read-only path that has gone could be made anew from inside.
    fn await_saves(&self) -> anyhow::Result<()> {
        let (tries, pause) = SAVE_PATIENCE;
        let rules = self.present.iter().map(|&position| &self.rules[position]);
        for rule in rules.filter(|rule| matches!(rule.cover, Cover::ReadOnly(_))) {
            let is_back = |_| {
                let is_missing = matches!(Survey::default().walk(rule.path()).end, End::Missing(_));
                is_missing.then(|| std::thread::sleep(pause)).is_none()
            };
            let path = shown(rule.path());
            ensure!(
                (0..tries).any(is_back),
                "the run was stopped: the host removed {path}, which is read-only"
            );
        }
        Ok(())
    }

    fn check_forbidden(&self, rule: &Rule) -> anyhow::Result<()> {
        let path = rule.path();
        if rule.cover != Cover::Forbidden || path.symlink_metadata().is_err() {
            return Ok(());
        }
        ensure!(
            self.is_live,
            "{} redirects git's hooks, and git does not make it; remove it",
            shown(path)
        );
        // Otherwise the workload could put it back.
        sys::end_all_others();
        let aside = path.with_extension(format!("refused-{}", crate::util::random_tag(6)));
        fs::rename(path, &aside)
            .with_context(|| format!("the command made {}; remove it", shown(path)))?;
        bail!(
            "the run was stopped: the command made {}, which would redirect git's hooks. It is now {}",
            shown(path),
            shown(&aside)
        )
    }
}

/// Whether the workload could write to `path`, if need be after a `chmod`.
fn may_change(path: &Path) -> bool {
    let is_own =
        || Entry::at(path).is_some_and(|entry| entry.owner == rustix::process::geteuid().as_raw());
    access(path, Access::WRITE_OK).is_ok() || (is_own() && !is_on_read_only_mount(path))
}

/// Whether the workload could `chmod` its way into a folder that this process cannot look into.
fn is_closed_but_own(path: &Path) -> bool {
    // To `nobody`, the folders of all other users look like its own.
    const NOBODY: u32 = 65534;
    let uid = rustix::process::geteuid().as_raw();
    let is_closed = path
        .join(".")
        .metadata()
        .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
    is_closed && uid != NOBODY && Entry::at(path).is_some_and(|entry| entry.owner == uid)
}

fn is_on_read_only_mount(path: &Path) -> bool {
    statvfs(path).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
}

/// Whether any thread inside has a mount namespace of its own, which new mounts do not reach.
fn has_nested_sandbox() -> io::Result<bool> {
    let ours = fs::read_link("/proc/self/ns/mnt")?;
    let processes = fs::read_dir("/proc")?.flatten();
    let mut threads = processes
        .filter_map(|process| process.path().join("task").read_dir().ok())
        .flatten()
        .flatten();
    Ok(threads.any(|thread| {
        thread
            .path()
            .join("ns/mnt")
            .read_link()
            .is_ok_and(|theirs| theirs != ours)
    }))
}

fn cannot_protect(path: &Path) -> String {
    format!("cannot protect {}", shown(path))
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}
