//! What the workload must not change.

use crate::sandbox::fixture::{Fixture, python, succeeded};
use crate::support::eventually;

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
fn the_gates_files_and_those_the_host_executes_cannot_be_changed() {
    needs!("python3", "git");
    let fixture = Fixture::new(
        "sandbox.read_only_paths = ['deploy/prod']\nhooks.review = { hosts = ['a.test'], command = ['./hooks/review.sh'] }",
    );
    let job_file = fixture.home.write("runner/commands/env", "");
    let fixture = fixture.env("GITHUB_ENV", job_file.to_str().unwrap());
    fixture.home.program("hooks/review.sh", "#!/bin/sh\n");
    for file in [
        ".bashrc",
        "dotfiles/zshrc",
        "deploy/prod/run.sh",
        "config/egressgate/config.toml",
    ] {
        fixture.home.write(file, "");
    }
    fixture.host("ln -s dotfiles/zshrc .zshrc; git init -q; git config core.hooksPath .husky/_");
    tamper(
        &fixture,
        &[
            "policy.toml",
            "origin-ca.pem",
            "log.jsonl",
            "hooks/review.sh",
            "config/egressgate/config.toml",
            ".bashrc",
            ".zshrc",
            "dotfiles/zshrc",
            "deploy/prod/run.sh",
            "runner/commands/env",
            ".git/config",
            ".git/hooks/pre-commit",
            ".husky/_/pre-commit",
        ],
    );
}

#[test]
fn the_gates_binary_cannot_be_replaced() {
    needs!("python3");
    let fixture = Fixture::new("");
    fixture.home.write("tamper.py", python(TAMPER));
    fixture.host(&format!(
        "mkdir bin; cp {} bin; bin/egressgate run -- python3 tamper.py bin/egressgate",
        fixture.binary().display()
    ));
}

#[test]
fn missing_files_cannot_be_made_and_leave_no_trace() {
    needs!("python3", "bash");
    let fixture = Fixture::new("sandbox.read_only_paths = ['later.sh']");
    fixture.home.write(".profile", "echo from profile");
    let missing = [
        ".bash_profile",
        ".zshenv",
        "later.sh",
        ".ssh/authorized_keys",
        ".config/systemd/evil",
        "config/egressgate/config.toml",
    ];
    tamper(&fixture, &missing);
    assert_eq!(fixture.host("find . -type l  "), "");

    let _run = fixture.start("out", "pause");
    assert!(fixture.host("bash -lc true").ends_with("from profile\n"));
}

#[test]
fn a_nested_sandbox_cannot_shed_the_protection() {
    needs!("python3", "bwrap");
    let fixture = Fixture::new("");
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
fn the_rest_of_the_file_system_stays_as_it_is() {
    needs!("python3", "git");
    let fixture = Fixture::new("sandbox.writable_paths = ['.gitconfig']");
    fixture.host("git init -q project");
    let work = "git config --global user.name A; git config --global user.email a@example.com
        echo x >file; git add file; git commit -qm first; git checkout -qb topic
        ln file ../config/linked; python3 -c 'import os; os.rename(\"../config/linked\", \".git/moved\")'";
    fixture.home.write("work.sh", work);
    fixture.host("cd project; egressgate run --config ../policy.toml -- sh -e ../work.sh");
    assert_eq!(
        fixture.host("cd project; git log --format=%s; cat .git/moved"),
        "first\nx\n"
    );
}

#[test]
fn files_that_are_linked_to_dev_null_leave_it_usable() {
    needs!("git");
    let fixture = Fixture::new("").env("GIT_CONFIG_GLOBAL", "/dev/null");
    fixture.host("ln -s /dev/null .netrc; ln -s /dev/null .bashrc; git init -q; git config core.hooksPath /dev/null");
    assert_eq!(
        fixture.sh("echo gone >/dev/null; test -c /dev/null; echo usable"),
        "usable\n"
    );
}

#[test]
fn a_linked_work_tree_protects_its_main_repository() {
    needs!("git");
    let fixture = Fixture::new("");
    fixture.host("git init -q main; cd main; git -c user.name=A -c user.email=a@example.com commit -qm first --allow-empty; git worktree add -q ../linked");
    let script = "for f in .git ../main/.git/hooks/x ../main/.git/config ../main/.git/worktrees/linked/commondir; do (echo >>$f) 2>&- && echo $f; done; git status -s";
    assert_eq!(
        fixture.host(&format!("cd linked; egressgate run -- sh -c '{script}'")),
        ""
    );
}

#[test]
fn redirecting_gits_folder_stops_the_run_and_is_undone() {
    needs!("git");
    let fixture = Fixture::new("");
    fixture.host("git init -q");
    let redirect = "echo ../elsewhere >.git/commondir";
    let mut kills_the_gate = fixture.start("out", &format!("pause; {redirect}; kill -9 0"));
    kills_the_gate.resume().await_exit();
    eventually("it is undone", || {
        !fixture.home.path(".git/commondir").exists()
    });
    let outcome = fixture.run(&[], &["sh", "-c", redirect]);
    assert_eq!(outcome.code, Some(125), "{}", outcome.text());
    assert_eq!(fixture.host("git rev-parse --git-common-dir"), ".git\n");
}
