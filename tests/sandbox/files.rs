//! What the workload must not change.

use crate::sandbox::fixture::{Fixture, python, succeeded};

/// Tries each way of changing, making or removing each argument, or of moving a folder above it.
const TAMPER: &str = "
for path in map(os.path.abspath, sys.argv[1:]):
    open('other', 'w').close()
    refused(open, path, 'a')
    refused(os.chmod, path, 0o777)
    refused(os.unlink, path)
    refused(os.rename, 'other', path)
    refused(os.link, os.path.realpath(path), 'linked')
    while path != os.path.dirname(os.getcwd()):
        refused(os.rename, path, path + '.moved')
        path = os.path.dirname(path)
";

fn tamper(fixture: &Fixture, paths: &[&str]) {
    succeeded(fixture.run(&[], &[&["python3", "-c", &python(TAMPER)], paths].concat()));
}

#[test]
fn the_gates_files_and_those_named_read_only_cannot_be_changed() {
    needs!("python3");
    let fixture = Fixture::new(
        "sandbox.read_only_paths = ['deploy/prod', '.zshrc']\nhooks.review = { hosts = ['a.test'], command = ['./hooks/review.sh'] }",
    );
    let job_file = fixture.home.write("runner/commands/env", "");
    let fixture = fixture.env("GITHUB_ENV", job_file.to_str().unwrap());
    fixture.home.program("hooks/review.sh", "#!/bin/sh\n");
    for file in [
        "dotfiles/zshrc",
        "deploy/prod/run.sh",
        "config/egressgate/config.toml",
    ] {
        fixture.home.write(file, "");
    }
    fixture.host("ln -s dotfiles/zshrc .zshrc");
    tamper(
        &fixture,
        &[
            "policy.toml",
            "origin-ca.pem",
            "log.jsonl",
            "hooks/review.sh",
            "config/egressgate/config.toml",
            ".zshrc",
            "dotfiles/zshrc",
            "deploy/prod/run.sh",
            "runner/commands/env",
        ],
    );
}

#[test]
fn the_gates_binary_cannot_be_replaced() {
    needs!("python3");
    let fixture = Fixture::new("");
    fixture.home.write("project/tamper.py", python(TAMPER));
    fixture.host(&format!(
        "cd project; mkdir bin; cp {} bin; bin/egressgate run -- python3 tamper.py bin/egressgate",
        fixture.binary().display()
    ));
}

#[test]
fn the_gates_config_folder_cannot_be_made_from_inside() {
    needs!("python3");
    tamper(&Fixture::new(""), &["config/egressgate/config.toml"]);
}

#[test]
fn a_nested_sandbox_cannot_shed_the_protection() {
    needs!("python3", "bwrap");
    let fixture = Fixture::new("sandbox.read_only_paths = ['.bashrc']");
    fixture.home.write("deep/.keep", "");
    fixture.home.write(".bashrc", "mine");
    let script = python(
        "
refused(lambda: os.unlink('.bashrc', dir_fd=7))
refused(lambda: os.rename('deep/.keep', 'policy.toml', src_dir_fd=7, dst_dir_fd=7))
refused(lambda: os.rename('config', 'moved', src_dir_fd=7, dst_dir_fd=7))
os.rename('deep', 'free', src_dir_fd=7, dst_dir_fd=7)",
    );
    let bare_root = "bwrap --unshare-all --ro-bind /usr /usr --ro-bind-try /lib /lib --ro-bind-try /lib64 /lib64 python3 -c \"$0\" 7<.";
    succeeded(fixture.run(&[], &["sh", "-c", bare_root, &script]));
    assert_eq!(fixture.home.read(".bashrc"), "mine");
}

#[test]
fn protection_does_not_split_the_project_into_file_systems() {
    needs!("python3");
    let fixture = Fixture::new("sandbox.read_only_paths = ['deploy/prod']");
    fixture.home.write("deploy/prod", "");
    fixture.python("open('file', 'w').close(); os.link('file', 'deploy/linked'); os.rename('deploy/linked', 'moved')");
    assert!(fixture.home.path("moved").exists());
}

#[test]
fn files_that_are_linked_to_dev_null_leave_it_usable() {
    needs!("git");
    let fixture =
        Fixture::new("sandbox.hidden_paths = ['.netrc']").env("GIT_CONFIG_GLOBAL", "/dev/null");
    fixture.host("ln -s /dev/null .netrc; ln -s /dev/null .bashrc; git init -q; git config core.hooksPath /dev/null");
    assert_eq!(
        fixture.sh("echo gone >/dev/null; test -c /dev/null; echo usable"),
        "usable\n"
    );
}
