//! What `codex-hooks` does to Codex's config.toml. A script stands in for Codex's `--version`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::{Home, Outcome};
use crate::tools::{BINARY, expect};

const CONFIG: &str = ".codex/config.toml";
const THEIRS: &str =
    "[[hooks.PostToolUse]]\n[[hooks.PostToolUse.hooks]]\ntype = 'command'\ncommand = 'theirs'\n";

fn home_with(version: &str) -> Home {
    let home = Home::new();
    home.program("codex", &format!("#!/bin/sh\necho codex-cli {version}\n"));
    home
}

fn hooks(home: &Home, action: &str) -> Outcome {
    home.run(&["codex-hooks", action, "--codex", "./codex"])
}

fn parsed(home: &Home) -> toml::Table {
    home.read(CONFIG)
        .trim_start_matches('\u{feff}')
        .parse()
        .unwrap()
}

#[test]
fn installing_twice_and_removing_gives_back_the_very_same_file() {
    let home = home_with("0.177.4");
    let plain = "# mine\nmodel = 'm'  # why\n\n[tui]\nx = 1\n# y = 2\n";
    for before in [
        "",
        plain,
        &format!("\u{feff}{}", plain.replace('\n', "\r\n")),
        &format!("# above\n{THEIRS}\n# below\n{plain}\n\n"),
        "[hooks] # empty\n",
        "hooks.PostToolUse = [{ hooks = [{ type = 'command', command = 'theirs' }] }] # inline\n",
        "hooks = { Stop = [] }\n",
    ] {
        home.write(CONFIG, before);
        expect(hooks(&home, "install"), 0, &["Updated", "/hooks"]);
        let after = home.read(CONFIG);
        for event in ["SessionStart", "PostToolUse"] {
            let groups = parsed(&home)["hooks"][event].as_array().unwrap().clone();
            let command = groups.last().unwrap()["hooks"][0]["command"]
                .as_str()
                .unwrap()
                .to_owned();
            assert_eq!(
                shlex::split(&command).unwrap(),
                [BINARY, "codex-hooks", "hook"]
            );
        }
        assert!(
            after.starts_with(before) || before.starts_with("hooks"),
            "{after}"
        );
        expect(hooks(&home, "install"), 0, &["No change"]);
        assert_eq!(home.read(CONFIG), after);
        expect(hooks(&home, "remove"), 0, &["Removed"]);
        assert_eq!(home.read(CONFIG), before);
        expect(hooks(&home, "remove"), 0, &["not installed"]);
    }
}

#[test]
fn removal_keeps_later_entries_and_codexs_trust_in_them() {
    let home = home_with("0.177.4");
    expect(hooks(&home, "install"), 0, &[]);
    let state = |file: &str, group, hash| {
        let key = format!("{}:post_tool_use:{group}:0", home.path(file).display());
        format!("\n# {hash}\n[hooks.state.\"{key}\"]\ntrusted_hash = '{hash}'\n")
    };
    let states = [
        state(CONFIG, 0, "ours"),
        state(CONFIG, 1, "theirs"),
        state("p/config.toml", 1, "other"),
    ];
    home.write(
        CONFIG,
        format!(
            "{}\n# later\n{THEIRS}{}",
            home.read(CONFIG),
            states.concat()
        ),
    );
    expect(hooks(&home, "remove"), 0, &[]);
    let states = [
        state(CONFIG, 0, "theirs"),
        state("p/config.toml", 1, "other"),
    ];
    assert_eq!(
        home.read(CONFIG),
        format!("\n# later\n{THEIRS}\n# ours\n{}", states.concat())
    );
}

#[test]
fn a_moved_binary_is_replaced_and_a_shared_group_keeps_its_other_hooks() {
    let home = home_with("0.177.4");
    let old = "[[hooks.PostToolUse.hooks]]\ntype = 'command'\ncommand = '/old/egressgate codex-hooks hook'\n";
    home.write(CONFIG, format!("{THEIRS}{old}"));
    expect(hooks(&home, "install"), 0, &[]);
    assert!(!home.read(CONFIG).contains("/old/"));
    assert_eq!(home.read(CONFIG).matches("codex-hooks hook").count(), 2);
    expect(hooks(&home, "remove"), 0, &[]);
    assert_eq!(home.read(CONFIG), THEIRS);
}

#[test]
fn codex_home_a_link_and_the_files_mode_are_respected() {
    let home = home_with("0.178.0-alpha.2");
    let real = home.write("dotfiles/codex.toml", "");
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    fs::create_dir(home.path("elsewhere")).unwrap();
    symlink(&real, home.path("elsewhere/config.toml")).unwrap();
    let mut command = home.command();
    command
        .env("CODEX_HOME", home.path("elsewhere"))
        .env("PATH", home.root());
    expect(
        Outcome::of(command.args(["codex-hooks", "install"])),
        0,
        &[],
    );
    assert!(home.path("elsewhere/config.toml").is_symlink() && !home.path(".codex").exists());
    assert!(home.read("dotfiles/codex.toml").contains("PostToolUse"));
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn nothing_is_installed_for_a_codex_that_is_too_old_or_missing() {
    let home = home_with("0.123.9");
    expect(hooks(&home, "install"), 1, &["0.123.9", "0.124.0 or later"]);
    expect(
        home.run(&["codex-hooks", "install", "--codex", "./none"]),
        1,
        &["install Codex"],
    );
    assert!(!home.path(CONFIG).exists());
    expect(hooks(&home, "status"), 0, &["PostToolUse: not installed"]);
}

#[test]
fn a_config_that_is_not_understood_is_left_alone() {
    let home = home_with("0.177.4");
    for (before, cause) in [
        ("a = 1\nkey = hunter2\n", "config.toml:2"),
        ("hooks = 1\n", "not in the form"),
        ("[hooks.PostToolUse]\n", "not in the form"),
    ] {
        home.write(CONFIG, before);
        assert!(!expect(hooks(&home, "install"), 1, &[cause]).contains("hunter2"));
        assert_eq!(home.read(CONFIG), before);
    }
}
