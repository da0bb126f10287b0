//! The host changes a protected file during a run.

use crate::sandbox::fixture::Fixture;

#[test]
fn a_read_only_file_that_the_host_replaces_is_protected_again() {
    needs!();
    let fixture = Fixture::new("");
    fixture.home.write(".bashrc", "old");
    let script = "pause; while test -w .bashrc; do sleep 0.01; done; cat .bashrc; ! rm -f .bashrc";
    let mut run = fixture.start("out", script);
    fixture.host("echo new >draft; mv draft .bashrc");
    assert!(run.resume().await_exit().success());
    assert!(run.output().contains("new\n") && run.output().contains("The host replaced"));
    assert_eq!(fixture.home.read(".bashrc"), "new\n");
}

#[test]
fn the_run_stops_where_protection_cannot_be_kept() {
    needs!("bwrap");
    let nested = "bwrap --dev-bind / / sh -c 'echo paused; sleep 60'";
    for (script, change) in [
        ("pause", "echo new >draft; mv draft .netrc"),
        ("pause", "rm .bashrc"),
        (nested, "echo new >draft; mv draft .bashrc"),
    ] {
        let fixture = Fixture::new("");
        fixture.host("echo old | tee .bashrc .netrc");
        let mut run = fixture.start("out", script);
        fixture.host(change);
        assert_eq!(run.await_exit().code(), Some(125), "{change}");
        assert!(run.output().contains("the run was stopped: the host re"));
    }
}

#[test]
fn changes_inside_a_protected_folder_need_no_stop() {
    needs!();
    let fixture = Fixture::new(
        "sandbox.hidden_paths = ['keys']
        hooks.any.methods = ['GET']
        credentials.api = { env = 'TOKEN', hosts = ['api.test'], hooks = ['any'], secret = { file = 'keys/token' } }",
    );
    fixture.home.write("keys/token", "first-secret");
    fixture.home.write("config/egressgate/config.toml", "");
    let mut run = fixture.start(
        "out",
        "pause; ! cat keys/token && ! test -w config/egressgate/config.toml",
    );
    fixture.host("echo second-secret >draft; mv draft keys/token; touch draft; mv draft config/egressgate/config.toml");
    assert!(run.resume().await_exit().success());
}

#[test]
fn a_credential_store_that_appears_is_hidden() {
    needs!();
    let fixture = Fixture::new("");
    let mut run = fixture.start(
        "out",
        "pause; while test -e .aws/credentials; do sleep 0.01; done; test -d .aws",
    );
    fixture.host("mkdir .aws; echo key >.aws/credentials");
    assert!(run.resume().await_exit().success());
}

#[test]
fn parallel_runs_share_placeholders_and_ports() {
    needs!("python3");
    let fixture = Fixture::new("");
    let script = "python3 -c 'import socket, sys; s = socket.create_server((\"\", 8000)); print(\"paused\", flush=True); sys.stdin.read()' && ! touch .zshrc";
    let (mut first, mut second) = (
        fixture.start("first", script),
        fixture.start("second", script),
    );
    assert!(first.resume().await_exit().success());
    assert!(second.resume().await_exit().success());
    assert_eq!(fixture.host("find . -type l"), "");
    fixture.host("for i in 1 2 3 4 5 6; do (for j in 1 2 3; do egressgate run -- true || touch failed; done) & done; wait; test ! -e failed");
    assert_eq!(fixture.host("find . -type l"), "");
}
