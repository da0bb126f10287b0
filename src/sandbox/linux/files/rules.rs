//! Which paths are protected.

use std::path::{Path, PathBuf};

use super::layers::{GROUP, HOSTS, PASSWD, RESOLV_CONF, TRUST};
use super::{Cover, IfMissing, Rule, git};
use crate::util::paths;

/// Under the home folder.
const CREDENTIAL_STORES: [&str; 23] = [
    ".aws",
    ".azure",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".config/containers/auth.json",
    ".config/doctl",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".config/glab-cli",
    ".config/hub",
    ".docker/config.json",
    ".gem/credentials",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".local/share/keyrings",
    ".netrc",
    ".oci",
    ".pypirc",
    ".ssh",
    ".terraform.d/credentials.tfrc.json",
    ".vault-token",
];

/// Variables that move such a store, or name one.
const CREDENTIAL_VARIABLES: [&str; 11] = [
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_CONFIG_DIR",
    "AZURE_FEDERATED_TOKEN_FILE",
    "CLOUDSDK_CONFIG",
    "GH_CONFIG_DIR",
    "GNUPGHOME",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "KUBECONFIG",
    "NETRC",
    "REGISTRY_AUTH_FILE",
];

/// ssh needs these, and they hold no secret.
const SSH_SETTINGS: [&str; 2] = [".ssh/config", ".ssh/known_hosts"];

/// Under the home folder: what a shell, git or a login executes.
const START_UP_FILES: [&str; 14] = [
    ".bash_aliases",
    ".bash_login",
    ".bash_logout",
    ".bash_profile",
    ".bashrc",
    ".bashrc.d",
    ".config/autostart",
    ".config/environment.d",
    ".config/fish",
    ".config/git",
    ".config/systemd",
    ".gitconfig",
    ".local/share/systemd",
    ".profile",
];
const ZSH_FILES: [&str; 5] = [".zlogin", ".zlogout", ".zprofile", ".zshenv", ".zshrc"];

/// Variables that name a file which the host executes or believes afterwards.
const START_UP_VARIABLES: [&str; 7] = [
    "BASH_ENV",
    "GIT_CONFIG_GLOBAL",
    "GITHUB_ENV",
    "GITHUB_OUTPUT",
    "GITHUB_PATH",
    "GITHUB_STATE",
    "GITHUB_STEP_SUMMARY",
];

/// The paths that a policy names.
pub(crate) struct Paths {
    pub(crate) hidden: Vec<PathBuf>,
    pub(crate) visible: Vec<PathBuf>,
    pub(crate) read_only: Vec<PathBuf>,
    pub(crate) writable: Vec<PathBuf>,
    pub(crate) sockets: Vec<PathBuf>,
    /// Each with the name of the file that is seen in its place.
    pub(crate) replaced: Vec<(PathBuf, String)>,
}

/// The places of one run.
pub(in super::super) struct Places<'a> {
    pub(in super::super) working_folder: &'a Path,
    /// The workload's, which need not be the gate's.
    pub(in super::super) home: Option<PathBuf>,
    /// Where the workload finds the trust files.
    pub(in super::super) trust_folder: &'a Path,
    /// The log and the control socket.
    pub(in super::super) gate_files: &'a [PathBuf],
    /// The host's sockets that may be reached.
    pub(in super::super) sockets: &'a [PathBuf],
    pub(in super::super) needs_account: bool,
}

pub(in super::super) fn rules(settings: &Paths, places: &Places) -> Vec<Rule> {
    let hide = |path: &Path| Rule::new(path, Cover::Hidden(vec![places.trust_folder.into()]));
    let keep = |path: &Path| Rule::new(path, Cover::ReadOnly(IfMissing::Placeholder));
    let is_under = |rule: &Rule, paths: &[PathBuf]| {
        paths
            .iter()
            .any(|path| plain(rule.path()).starts_with(plain(path)))
    };

    let mut rules = read_only_by_default(places);
    rules.retain(|rule| !is_under(rule, &settings.writable));
    let mut visible = [&settings.visible[..], places.sockets].concat();
    visible.extend(
        places
            .home
            .iter()
            .flat_map(|home| SSH_SETTINGS.map(|file| home.join(file))),
    );
    let visible: Vec<_> = visible.iter().map(|path| plain(path)).collect();
    let hidden = hidden_by_default(places).into_iter().map(|path| {
        let outer = plain(&path);
        let inside = visible.iter().filter(|inner| inner.starts_with(&outer));
        Rule::new(path, Cover::Hidden(inside.map(Into::into).collect()))
    });
    rules.extend(hidden.filter(|rule| !is_under(rule, &settings.visible)));

    rules.extend(settings.hidden.iter().map(|path| hide(path)));
    rules.extend(
        settings
            .replaced
            .iter()
            .map(|(path, by)| Rule::new(path, Cover::Replaced(format!("{TRUST}/{by}")))),
    );
    rules.extend(
        places
            .sockets
            .iter()
            .map(|path| Rule::new(path, Cover::Pinned)),
    );
    rules.extend(settings.read_only.iter().map(|path| keep(path)));
    rules.extend(std::env::current_exe().map(|binary| keep(&binary)));
    rules.push(Rule::new(
        paths::MANAGED_POLICY,
        Cover::ReadOnly(IfMissing::DialAuthority),
    ));
    for path in places.gate_files {
        // A log may be a stream, such as /dev/stderr.
        match path.canonicalize() {
            Ok(real)
                if real.is_file() && (path.starts_with("/dev") || path.starts_with("/proc")) =>
            {
                rules.push(keep(&real))
            }
            Ok(real) if real.is_file() => rules.push(keep(path)),
            _ => rules.push(Rule::new(path, Cover::Pinned)),
        }
    }
    // A gate that is started without this one's variables uses the usual folders.
    let usual = |under_home: &str| {
        places
            .home
            .as_ref()
            .map(|home| home.join(under_home).join("egressgate"))
    };
    let config_folders = paths::config_dir().into_iter().chain(usual(".config"));
    rules.extend(
        config_folders.map(|folder| Rule::new(folder, Cover::ReadOnly(IfMissing::MakeFolder))),
    );

    let private_folders = paths::state_dir().into_iter().chain(usual(".local/state"));
    for folder in private_folders {
        rules.extend([
            Rule::new(&folder, Cover::ReadOnly(IfMissing::MakeFolder)),
            hide(&folder),
        ]);
    }
    rules.extend(replacements(places));
    rules
}

fn hidden_by_default(places: &Places) -> Vec<PathBuf> {
    let mut hidden = under_home(places, &CREDENTIAL_STORES);
    let named = CREDENTIAL_VARIABLES.iter().filter_map(std::env::var_os);
    hidden.extend(
        named
            .flat_map(|paths| Vec::from_iter(std::env::split_paths(&paths)))
            .filter(|path| path.is_file() || path.is_dir()),
    );
    hidden.push("/run/secrets/kubernetes.io".into());
    // Without a login in it, this file only says where packages come from.
    let has_login = |path: &PathBuf| {
        crate::util::text::read_file(path)
            .is_ok_and(|text| text.contains("_auth") || text.contains("_password"))
    };
    hidden.extend(
        under_home(places, &[".npmrc"])
            .into_iter()
            .filter(has_login),
    );
    hidden
}

fn read_only_by_default(places: &Places) -> Vec<Rule> {
    let mut files = under_home(places, &START_UP_FILES);
    files.extend(under_home(places, &ZSH_FILES));
    files.extend(
        variable("ZDOTDIR")
            .iter()
            .flat_map(|folder| ZSH_FILES.map(|file| folder.join(file))),
    );
    files.extend(
        START_UP_VARIABLES
            .into_iter()
            .filter_map(variable)
            .filter(|path| path.is_absolute()),
    );
    let mut rules = git::rules(places.working_folder, places.home.as_deref());
    rules.extend(
        files
            .into_iter()
            .map(|file| Rule::new(file, Cover::ReadOnly(IfMissing::Placeholder))),
    );
    let folders = under_home(places, &[".ssh"]).into_iter();
    rules.extend(folders.map(|folder| Rule::new(folder, Cover::ReadOnly(IfMissing::MakeFolder))));
    // The code of a GitHub job's other steps.
    let actions =
        variable("RUNNER_WORKSPACE").and_then(|folder| Some(folder.parent()?.join("_actions")));
    rules
        .extend(actions.map(|folder| Rule::new(folder, Cover::ReadOnly(IfMissing::DialAuthority))));
    rules
}

fn replacements(places: &Places) -> Vec<Rule> {
    let replace = |path: &str, by: &str| Rule::new(path, Cover::Replaced(by.into()));
    let mut rules = vec![
        Rule::new(places.trust_folder, Cover::Replaced(TRUST.into())),
        replace("/etc/resolv.conf", RESOLV_CONF),
        replace("/etc/hosts", HOSTS),
    ];
    if places.needs_account {
        rules.extend([replace("/etc/passwd", PASSWD), replace("/etc/group", GROUP)]);
    }
    rules
}

/// Each of `names` in the home folder, and those in `.config` in `$XDG_CONFIG_HOME` as well.
fn under_home(places: &Places, names: &[&str]) -> Vec<PathBuf> {
    let config_home = variable("XDG_CONFIG_HOME");
    let locate = |name: &&str| {
        let moved = name
            .strip_prefix(".config/")
            .and_then(|name| Some(config_home.as_ref()?.join(name)));
        places
            .home
            .as_ref()
            .map(|home| home.join(name))
            .into_iter()
            .chain(moved)
    };
    names.iter().flat_map(locate).collect()
}

/// Without `..` and links in its folder, so that two spellings of a name can be compared.
fn plain(path: &Path) -> PathBuf {
    let resolved =
        path.parent()
            .zip(path.file_name())
            .map(|(folder, name)| match folder.canonicalize() {
                Ok(folder) => folder.join(name),
                Err(_) => plain(folder).join(name),
            });
    resolved
        .or_else(|| path.canonicalize().ok())
        .unwrap_or(path.into())
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}
