use std::os::unix::fs::MetadataExt;

use crate::commands::{assert_fails, assert_verdicts, succeeded};
use crate::support::{Home, Outcome};

const CODEX: &str = r#"
model = "some-model"
approval_policy = "on-failure"
default_permissions = "work"

[mcp_servers.docs.env]
KEY = "a-secret-in-the-settings"

[permissions.base.network.domains]
"**.example.com" = "allow"
"ads*.example.com" = "allow"
"old.example.org" = "deny"

[permissions.work]
extends = "base"

[permissions.work.network]
mode = "limited"
allow_local_binding = true
domains = { "Old.Example.org" = "allow", "bad.example.com:8443" = "deny" }

[permissions.other.network.domains]
"other.example" = "allow"
"#;

const SRT: &str = r#"{
  "network": {
    "allowedDomains": ["example.com", "*.example.org", "api.example.net"],
    "deniedDomains": ["track-*.cdn.example.org"],
    "allowUnixSockets": ["/var/run/app.sock"],
    "allowLocalBinding": true
  },
  "filesystem": { "denyRead": ["~/.ssh", "**/*.pem"], "allowWrite": ["."], "denyWrite": [".env"] },
  "credentials": { "envVars": [{ "name": "API_TOKEN", "mode": "mask", "injectHosts": ["api.example.net"] }] }
}"#;

fn import(tool: &str, settings: impl AsRef<[u8]>, flags: &[&str]) -> (Home, Outcome) {
    let home = Home::new();
    home.write("settings", settings);
    let outcome = home.run(&[&["import", tool, "settings", "--out", "p.toml"], flags].concat());
    (home, outcome)
}

#[test]
fn codexs_default_profile_keeps_its_meaning() {
    let (home, outcome) = import("codex", CODEX, &[]);
    let notes = succeeded(outcome).stderr;
    let cases = [
        "allow example.com",
        "allow a.b.example.com",
        "deny POST example.com",
        "deny bad.example.com",
        "deny old.example.org",
        "ask other.example",
    ];
    assert_verdicts(&home, "p.toml", &cases);
    for lost in [
        "model has no",
        "mcp_servers has no",
        "permissions.work.network.allow_local_binding",
        "ads*.example.com is left out",
    ] {
        assert!(
            notes.contains(lost) && home.read("p.toml").contains(lost),
            "{lost}: {notes}"
        );
    }
    assert!(!(notes + &home.read("p.toml")).contains("a-secret"));
}

#[test]
fn a_profile_can_be_chosen_and_is_never_guessed() {
    let (home, _) = import("codex", CODEX, &["--profile", "other"]);
    assert_verdicts(
        &home,
        "p.toml",
        &["allow POST other.example", "ask example.com"],
    );
    assert_fails(
        import("codex", CODEX, &["--profile", "none"]).1,
        "no [permissions.none]",
    );
    assert_fails(
        import("codex", CODEX.replace("default_permissions", "#"), &[]).1,
        "--profile",
    );
}

#[test]
fn a_profile_that_extends_itself_ends() {
    let (home, outcome) = import(
        "codex",
        "[permissions.a]\nextends = 'a'\nnetwork.domains.'example.com' = 'allow'",
        &[],
    );
    succeeded(outcome);
    assert_verdicts(&home, "p.toml", &["allow example.com"]);
}

#[test]
fn a_denial_holds_in_every_table_that_codex_reads() {
    let profile = "[permissions.a.network.domains]\n'**.example.com' = 'allow'\n";
    for table in [
        "features.network_proxy",
        "network_proxy",
        "permissions.network",
        "experimental_network",
    ] {
        let domains = "domains = { 'bad.example.com' = 'deny', 'example.org' = 'allow' }";
        let (home, outcome) = import("codex", format!("{profile}[{table}]\n{domains}"), &[]);
        let notes = succeeded(outcome).stderr;
        assert!(!notes.contains("no equivalent"), "{table}: {notes}");
        let cases = [
            "deny bad.example.com",
            "allow example.com",
            "allow example.org",
        ];
        assert_verdicts(&home, "p.toml", &cases);
    }
}

#[test]
fn the_proxy_features_switch_does_not_close_the_network() {
    for switch in ["network_proxy = true", "network_proxy.enabled = false"] {
        let settings = format!(
            "[features]\n{switch}\n[permissions.network.network.domains]\n'example.com' = 'allow'"
        );
        let (home, _) = import("codex", settings, &[]);
        assert_verdicts(&home, "p.toml", &["allow example.com"]);
    }
}

#[test]
fn requirements_keep_their_own_allowlist_and_unreadable_files() {
    let settings = "
        network_proxy = { managed_allowed_domains_only = true, allowed_domains = ['example.com'] }
        permissions.filesystem.deny_read = ['/srv/secrets']
        permissions.a.network.domains.'example.org' = 'allow'";
    let (home, _) = import("codex", settings, &[]);
    assert_verdicts(&home, "p.toml", &["allow example.com", "deny example.org"]);
    let policy: toml::Table = home.read("p.toml").parse().unwrap();
    assert_eq!(
        policy["sandbox"]["hidden_paths"][0].as_str(),
        Some("/srv/secrets")
    );
}

#[test]
fn a_disabled_network_stays_closed() {
    let settings = "[permissions.a.network]\nenabled = false\ndomains.'example.com' = 'allow'";
    assert_verdicts(
        &import("codex", settings, &[]).0,
        "p.toml",
        &["deny example.com"],
    );
}

#[test]
fn sandbox_runtimes_settings_keep_their_meaning_and_a_denial_only_widens() {
    let (home, outcome) = import("srt", SRT, &[]);
    let notes = succeeded(outcome).stderr;
    let cases = [
        "allow POST example.com",
        "allow a.example.org",
        "deny example.org",
        "deny track-1.cdn.example.org",
    ];
    assert_verdicts(&home, "p.toml", &cases);
    let policy: toml::Table = home.read("p.toml").parse().unwrap();
    assert_eq!(
        policy["sandbox"]["hidden_paths"].to_string(),
        r#"["~/.ssh", "**/*.pem"]"#
    );
    assert_eq!(
        policy["credentials"]["api-token"]["env"].as_str(),
        Some("API_TOKEN")
    );
    for lost in [
        "network.allowLocalBinding",
        ".env does not exist",
        "widened to *.cdn.example.org",
    ] {
        assert!(notes.contains(lost), "{lost}: {notes}");
    }
}

#[test]
fn a_policy_with_a_proxys_password_is_for_its_owner_alone() {
    let settings =
        r#"{"network": {"parentProxy": {"https": "http://me:hunter2@proxy.example:3128"}}}"#;
    let (home, outcome) = import("srt", settings, &[]);
    assert!(succeeded(outcome).stderr.contains("do not commit"));
    assert_eq!(
        home.path("p.toml").metadata().unwrap().mode() & 0o777,
        0o600
    );
}

#[test]
fn settings_saved_on_windows_give_the_same_policy() {
    for (tool, settings) in [("codex", CODEX), ("srt", SRT)] {
        let saved = format!("\u{feff}{}", settings.replace('\n', "\r\n"));
        let [clean, saved] =
            [settings, &saved].map(|text| import(tool, text, &[]).0.read("p.toml"));
        assert!(clean.contains("example.com"));
        assert_eq!(clean, saved);
    }
}

#[test]
fn each_tools_own_file_is_the_default() {
    let home = Home::new();
    assert_fails(home.run(&["import", "codex"]), ".codex/config.toml");
    home.write(".codex/config.toml", CODEX);
    home.write(".srt-settings.json", SRT);
    assert!(
        succeeded(home.run(&["import", "codex"]))
            .stdout
            .contains("**.example.com")
    );
    assert!(
        succeeded(home.run(&["import", "srt"]))
            .stdout
            .contains("*.example.org")
    );
}

#[test]
fn broken_settings_name_the_cause_and_write_nothing() {
    for (tool, settings, cause) in [
        ("srt", "{\n\"network\": {,}}", "line 2"),
        (
            "srt",
            r#"{"network": {"deniedDomains": "example.com"}}"#,
            "network.deniedDomains",
        ),
        (
            "codex",
            "[permissions.a.network.domains]\n'example.com' = 'block'",
            "block",
        ),
        ("codex", "\nkey = a-secret-in-the-settings", "line 2"),
    ] {
        let (home, outcome) = import(tool, settings, &[]);
        assert!(!outcome.stderr.contains("a-secret"), "{outcome:?}");
        assert_fails(outcome, cause);
        assert!(!home.path("p.toml").exists());
    }
}

/// Imports these `filesystem` settings, and says which files a run under them can read and write.
#[cfg(target_os = "linux")]
fn access_under(filesystem: &str) -> Option<String> {
    use crate::sandbox::fixture::{Fixture, can_run};

    let fixture = can_run(&[]).then(|| Fixture::new(""))?;
    let settings = format!(r#"{{"filesystem": {filesystem}}}"#);
    fixture.home.write(".srt-settings.json", settings);
    Some(fixture.host(
        r#"
        mkdir -p project/src notes out
        for file in private notes/a out/a project/a project/key.pem project/locked project/src/a; do echo text >$file; done
        cd project
        egressgate import srt --out ../imported.toml
        egressgate run --config ../imported.toml -- sh -c '
            for file in ../private ../notes/a ../out/a a key.pem locked src/a; do
                if grep -qs text $file; then
                    (echo more >>$file) 2>/dev/null && printf "$file:rw " || printf "$file:r "
                fi
            done'"#,
    ))
}

#[cfg(target_os = "linux")]
#[test]
fn sandbox_runtimes_view_of_the_files_is_kept() {
    for (filesystem, wanted) in [
        (
            r#"{"denyRead": ["~/", "**/*.pem"], "allowRead": [".", "~/notes", "~/absent"],
                "allowWrite": [".", "~/out", "/tmp"], "denyWrite": ["locked", ".env"]}"#,
            "../notes/a:r ../out/a:rw a:rw locked:r src/a:rw ",
        ),
        (
            r#"{"denyRead": ["~/"], "allowRead": ["."]}"#,
            "a:r key.pem:r locked:r src/a:r ",
        ),
        // Nothing can be writable below a read-only path, and a denial only widens.
        (
            r#"{"allowWrite": ["src/"]}"#,
            "a:r key.pem:r locked:r src/a:r ",
        ),
    ] {
        let Some(access) = access_under(filesystem) else {
            return;
        };
        assert_eq!(access, wanted, "{filesystem}");
    }
}
