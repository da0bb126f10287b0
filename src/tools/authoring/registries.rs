//! The registries that the installed package managers use. They are asked, so that mirrors come out right.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use url::Url;

use crate::policy::Host;
use crate::util::text::read_file;

/// A tool that takes longer than this to print its settings is waiting for something.
const PATIENCE: Duration = Duration::from_secs(20);

/// pip's settings name no index unless one was chosen, and its own downloads from a second host.
const PIP_DEFAULTS: &str = "from pip._internal.models.index import PyPI; \
                            print(PyPI.simple_url, 'https://' + PyPI.file_storage_domain)";

/// What one package manager downloads from.
pub struct Registries {
    /// The package manager's name.
    pub manager: &'static str,
    /// Host patterns, with a port where it is not the usual one. Never empty.
    pub hosts: BTreeSet<String>,
}

/// Asks the package managers on `PATH`, and reads the settings of those that cannot be asked.
pub async fn registries() -> Vec<Registries> {
    let printed = [
        ("yarn", "yarn config get registry"),
        ("yarn", "yarn config get npmRegistryServer"),
        ("gem", "gem sources --list"),
        (
            "apt",
            "apt-get indextargets --no-release-info --format $(REPO_URI)",
        ),
    ];
    let printed = join_all(printed.map(|(manager, command)| async move {
        // Not in the project, whose settings can make yarn run its code.
        (
            manager,
            output(&Vec::from_iter(command.split(' ')), "/")
                .await
                .unwrap_or_default(),
        )
    }));
    let (npm, pip, go, printed) = tokio::join!(npm(), pip(), go(), printed);
    let read = [
        ("npm", npm),
        ("pip", pip),
        ("go", go),
        ("uv", uv()),
        ("cargo", cargo()),
        ("maven", maven()),
    ];

    let mut found: Vec<Registries> = Vec::new();
    for (manager, text) in read
        .map(|(manager, text)| (manager, text.unwrap_or_default()))
        .into_iter()
        .chain(printed)
    {
        match found.last_mut() {
            Some(last) if last.manager == manager => last.hosts.extend(hosts_in(&text)),
            _ => found.push(Registries {
                manager,
                hosts: hosts_in(&text).collect(),
            }),
        }
    }
    found.retain(|registries| !registries.hosts.is_empty());
    found
}

/// The host of each web URL in `text`. A mirror's URL may hold a password, which is left behind.
fn hosts_in(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| c.is_whitespace() || ",|'\"<>".contains(c))
        .filter_map(|word| {
            let start = ["http://", "https://"]
                .iter()
                .filter_map(|scheme| word.find(scheme))
                .min()?;
            let url = Url::parse(&word[start..]).ok()?;
            let host = Host::parse(url.host_str()?).ok()?;
            Some(
                url.port()
                    .map_or_else(|| host.to_string(), |port| format!("{host}:{port}")),
            )
        })
}

async fn output(command: &[&str], folder: &str) -> Option<String> {
    let running = tokio::process::Command::new(command[0])
        .args(&command[1..])
        .current_dir(folder)
        // None of them may download anything just to answer.
        .envs([
            ("GOTOOLCHAIN", "local"),
            ("COREPACK_ENABLE_NETWORK", "0"),
            ("npm_config_update_notifier", "false"),
        ])
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output();
    let output = tokio::time::timeout(PATIENCE, running).await.ok()?.ok()?;
    output
        .status
        .success()
        .then(|| String::from_utf8_lossy(&output.stdout).into())
}

async fn npm() -> Option<String> {
    let settings = output(&["npm", "config", "list", "--json"], ".").await?;
    let settings: serde_json::Map<_, _> = serde_json::from_str(&settings).ok()?;
    let registries = settings
        .iter()
        .filter(|(key, _)| *key == "registry" || key.ends_with(":registry"));
    Some(Vec::from_iter(registries.filter_map(|(_, url)| url.as_str())).join(" "))
}

async fn pip() -> Option<String> {
    let settings = match output(&["pip", "config", "list"], "/").await {
        Some(settings) => settings,
        None => output(&["pip3", "config", "list"], "/").await?,
    };
    let setting = |key: &str| {
        settings.lines().find_map(|line| {
            Some(
                line.strip_prefix(key)?
                    .strip_prefix('=')?
                    .replace("\\n", " "),
            )
        })
    };
    let strongest = |name: &str| {
        [":env:", "install", "global"]
            .iter()
            .find_map(|section| setting(&format!("{section}.{name}")))
    };
    let defaults = output(&["python3", "-I", "-c", PIP_DEFAULTS], "/")
        .await
        .unwrap_or_default();
    let index =
        strongest("index-url").filter(|index| hosts_in(index).next() != hosts_in(&defaults).next());
    Some(format!(
        "{} {}",
        index.unwrap_or(defaults),
        strongest("extra-index-url").unwrap_or_default()
    ))
}

async fn go() -> Option<String> {
    let settings = output(&["go", "env", "GOPROXY", "GOSUMDB"], "/").await?;
    let (proxies, checksums) = settings.split_once('\n')?;
    // The checksum database is `off`, or `NAME[+KEY] [URL]`.
    let database = match checksums.trim().split_once(' ') {
        Some((_, url)) => url.into(),
        None if checksums.contains('.') => format!("https://{}", checksums.split('+').next()?),
        None => String::new(),
    };
    Some(format!("{proxies} {database}"))
}

fn uv() -> Option<String> {
    let variables = [
        "UV_DEFAULT_INDEX",
        "UV_INDEX",
        "UV_INDEX_URL",
        "UV_EXTRA_INDEX_URL",
    ];
    let mut urls: Vec<String> = variables
        .iter()
        .filter_map(|name| env::var(name).ok())
        .collect();
    let user_file = crate::util::paths::config_dir()
        .ok()?
        .with_file_name("uv/uv.toml");
    for settings in [Path::new("uv.toml"), &user_file]
        .into_iter()
        .filter_map(read_toml)
    {
        let indexes = settings
            .get("index")
            .and_then(toml::Value::as_array)
            .into_iter()
            .flatten();
        let values = indexes
            .map(|index| index.get("url"))
            .chain([settings.get("index-url"), settings.get("extra-index-url")]);
        urls.extend(values.flatten().map(toml::Value::to_string));
    }
    Some(urls.join(" "))
}

fn cargo() -> Option<String> {
    let home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")))?;
    let here = env::current_dir().ok()?;
    let folders = here
        .ancestors()
        .map(|folder| folder.join(".cargo"))
        .chain([home.clone()]);
    let mut indexes = String::new();
    let mut is_replaced = false;
    for settings in folders.filter_map(|folder| read_toml(&folder.join("config.toml"))) {
        for (table, key) in [("source", "registry"), ("registries", "index")] {
            for (_, entry) in settings
                .get(table)
                .and_then(toml::Value::as_table)
                .into_iter()
                .flatten()
            {
                is_replaced |= entry.get("replace-with").is_some();
                indexes.extend(entry.get(key).map(toml::Value::to_string));
            }
        }
    }
    // Cargo keeps each index that it has used in a folder named HOST-HASH, with the host of its downloads.
    let mut urls = indexes.clone();
    for used in home
        .join("registry/index")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
    {
        let name = used.file_name();
        if let Some((host, _)) = name.to_string_lossy().rsplit_once('-')
            && let Ok(config) = read_file(&used.path().join("config.json"))
            && let Ok(config) = serde_json::from_str::<serde_json::Value>(&config)
        {
            if indexes.contains(host) {
                urls += &format!(" {}", config["dl"]);
            } else if !is_replaced {
                urls += &format!(" https://{host} {}", config["dl"]);
            }
        }
    }
    Some(urls)
}

fn maven() -> Option<String> {
    let settings = read_file(&env::home_dir()?.join(".m2/settings.xml")).ok()?;
    // The stock file is mostly examples in comments.
    let live: String = settings
        .split("-->")
        .filter_map(|part| part.split("<!--").next())
        .collect();
    Some(
        Vec::from_iter(
            live.split("<url>")
                .skip(1)
                .filter_map(|rest| rest.split('<').next()),
        )
        .join(" "),
    )
}

fn read_toml(path: &Path) -> Option<toml::Table> {
    read_file(path).ok()?.parse().ok()
}
