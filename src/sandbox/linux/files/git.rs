//! The files of a repository through which git on the host would run the workload's code.

use std::path::{Path, PathBuf};

use super::{Cover, IfMissing, Rule};
use crate::util::text::read_file;

/// Submodules, and the folders in their names, go no deeper than this.
const MAX_DEPTH: usize = 8;

/// The rules for the repository that holds `working_folder`, if there is one.
pub(super) fn rules(working_folder: &Path, home: Option<&Path>) -> Vec<Rule> {
    let Some(top) = working_folder
        .ancestors()
        .find(|folder| folder.join(".git").exists())
    else {
        return Vec::new();
    };
    let mut rules = Vec::new();
    let mut own = top.join(".git");
    // In a linked work tree or a submodule, `.git` is a file that names the folder.
    if let Some(folder) = pointer(&own, "gitdir:") {
        rules.push(Rule::new(
            std::mem::replace(&mut own, folder),
            Cover::ReadOnly(IfMissing::DialAuthority),
        ));
    }
    let common = pointer(&own.join("commondir"), "").filter(|_| top.join(".git").is_file());
    if common.is_some() {
        let files = ["commondir", "config.worktree"];
        rules.extend(
            files.map(|file| Rule::new(own.join(file), Cover::ReadOnly(IfMissing::Placeholder))),
        );
    }
    let common = common.unwrap_or(own);
    add_repositories(&common, MAX_DEPTH, &mut rules);

    let global = home
        .into_iter()
        .flat_map(|home| [".gitconfig", ".config/git/config"].map(|file| home.join(file)));
    for folder in global
        .chain([common.join("config")])
        .filter_map(|config| hooks_path(&config))
    {
        let folder = match (folder.strip_prefix("~/"), home) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => top.join(folder),
        };
        if !top.starts_with(&folder) {
            rules.push(Rule::new(folder, Cover::ReadOnly(IfMissing::Placeholder)));
        }
    }
    rules
}

/// Adds `folder` if it is a git folder, and those of its submodules.
fn add_repositories(folder: &Path, depth: usize, rules: &mut Vec<Rule>) {
    let is_repository = depth == MAX_DEPTH || folder.join("HEAD").is_file();
    if is_repository {
        rules.extend([
            Rule::new(folder.join("hooks"), Cover::ReadOnly(IfMissing::MakeFolder)),
            Rule::new(
                folder.join("config"),
                Cover::ReadOnly(IfMissing::Placeholder),
            ),
            Rule::new(
                folder.join("config.worktree"),
                Cover::ReadOnly(IfMissing::Placeholder),
            ),
            // It would send git elsewhere for both, and git stops at any placeholder.
            Rule::new(folder.join("commondir"), Cover::Forbidden),
        ]);
    }
    let parent = if is_repository {
        folder.join("modules")
    } else {
        folder.into()
    };
    for entry in parent.read_dir().into_iter().flatten().flatten() {
        if depth > 0 && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            add_repositories(&entry.path(), depth - 1, rules);
        }
    }
}

/// The folder that `file` names after `prefix`.
fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = file.is_file().then(|| read_file(file).ok())??;
    Some(file.parent()?.join(text.strip_prefix(prefix)?.trim()))
}

/// The last `hooksPath` in a git configuration file.
fn hooks_path(config: &Path) -> Option<String> {
    let text = config.is_file().then(|| read_file(config).ok())??;
    let mut settings = text.lines().filter_map(|line| line.split_once('='));
    let (_, value) = settings.rfind(|(key, _)| key.trim().eq_ignore_ascii_case("hooksPath"))?;
    let value = match value.trim().strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => value.split(['#', ';']).next().map(str::trim),
    };
    value.map(String::from)
}
