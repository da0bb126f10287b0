//! The host changes a protected file during a run.

use crate::sandbox::fixture::Fixture;

#[test]
fn a_file_that_the_host_makes_or_replaces_is_protected_again() {
    needs!("bwrap");
    for wrapper in ["", "bwrap --dev-bind / /"] {
        let fixture = Fixture::new(
            "sandbox = { read_only_paths = ['job.yml'], hidden_paths = ['.env', 'later'] }",
        );
        fixture.host("echo old | tee job.yml .env");
        let script = "echo paused; read -r _; while test -w job.yml -o -s .env -o -e later/key; do sleep 0.01; done; cat job.yml; ! rm -f job.yml";
        let mut run = fixture.start("out", &format!("{wrapper} sh -c '{script}'"));
        fixture.host("for name in job.yml .env; do echo new >draft; mv draft $name; done; mkdir later; touch later/key");
        assert!(run.resume().await_exit().success());
        assert!(
            run.output().contains("new\n") && run.output().contains("job.yml was made or replaced")
        );
        assert_eq!(fixture.host("cat job.yml .env"), "new\nnew\n");
    }
}

#[test]
fn removing_a_protected_file_does_not_stop_the_run() {
    needs!();
    let fixture = Fixture::new("sandbox.read_only_paths = ['job.yml']");
    fixture.home.write("job.yml", "");
    let mut run = fixture.start("out", "pause; sleep 0.3");
    fixture.host("rm job.yml");
    assert!(run.resume().await_exit().success());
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
fn parallel_runs_share_a_home_and_each_has_its_own_ports() {
    needs!("python3");
    let fixture = Fixture::new("").in_project();
    let script = "touch ~/$$-$(date +%N); python3 -c 'import socket, sys; s = socket.create_server((\"\", 8000)); print(\"paused\", flush=True); sys.stdin.read()' && test $(ls ~ | grep -c -) = 2";
    let runs = [
        fixture.start("first", script),
        fixture.start("second", script),
    ];
    for mut run in runs {
        assert!(run.resume().await_exit().success());
    }
    fixture.host("git init -q fresh; cd fresh; for i in 1 2 3 4 5 6; do (for j in 1 2 3; do egressgate run -- git status || touch failed; done) & done; wait; test ! -e failed");
}
