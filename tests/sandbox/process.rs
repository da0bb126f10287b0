//! Streams, exit status and signals.

use std::os::unix::process::ExitStatusExt;

use rustix::process::{Signal, kill_process_group};

use crate::sandbox::fixture::Fixture;
use crate::support::eventually;

/// Holds a lock on `alive` for as long as any process of it lives.
const DAEMON: &str = "exec 9>alive; flock 9; (trap '' TERM HUP; setsid sleep 60 &)";

fn tree_is_gone(fixture: &Fixture) -> bool {
    std::fs::File::open(fixture.home.path("alive"))
        .unwrap()
        .try_lock()
        .is_ok()
}

#[test]
fn streams_and_status_pass_through() {
    needs!();
    let fixture = Fixture::new("");
    for flags in ["", "--no-isolation"] {
        let script = format!(
            "mkdir -p project; cd project; echo in | egressgate run {flags} -- sh -c 'cat; echo err >&2; exit 42' 2>err || echo $?; head -1 err"
        );
        assert_eq!(fixture.host(&script), "in\n42\nerr\n");
    }
    assert_eq!(
        fixture.run(&[], &["sh", "-c", "kill -9 $$"]).code,
        Some(137)
    );
    assert_eq!(fixture.host("egressgate run -- yes | head -1"), "y\n");
    // The library, which this process links, turns huge pages off as the gate does.
    rustix::thread::disable_transparent_huge_pages(false).unwrap();
    let signals = "grep -E '^(SigBlk|SigIgn|THP_enabled|Umask)' /proc/self/status";
    assert_eq!(
        fixture.host(&format!("nohup egressgate run -- {signals}")),
        fixture.host(&format!("nohup {signals}"))
    );
}

#[test]
fn failures_to_start_have_a_shells_codes() {
    needs!();
    let fixture = Fixture::new("");
    fixture.home.write("data", "");
    fixture.home.program("plain", "echo no first line");
    assert_eq!(fixture.run(&[], &["no-such-program"]).code, Some(127));
    assert_eq!(fixture.run(&[], &["./data"]).code, Some(126));
    assert_eq!(fixture.run(&[], &["./plain"]).stdout, "no first line\n");
    assert_eq!(
        fixture.run(&["--preset", "nonsense"], &["true"]).code,
        Some(125)
    );
    assert_eq!(
        fixture.host("egressgate run --log no/such/folder -- echo ran || echo $?"),
        "125\n"
    );
}

#[test]
fn the_run_ends_with_the_command_and_takes_orphans_along() {
    needs!("flock", "setsid");
    let fixture = Fixture::new("");
    fixture
        .home
        .write("project/daemon.sh", format!("cd ..; {DAEMON}"));
    assert_eq!(
        fixture.host("cd project; egressgate run --write .. -- sh daemon.sh | cat; echo over"),
        "over\n"
    );
    assert!(tree_is_gone(&fixture));
}

#[test]
fn sigterm_and_sighup_reach_the_command() {
    needs!();
    let fixture = Fixture::new("");
    for signal in [Signal::TERM, Signal::HUP, Signal::INT, Signal::USR1] {
        let mut run = fixture.start(
            "out",
            "trap 'exit 9' TERM HUP INT USR1; sleep 60 & echo paused; wait",
        );
        run.signal(signal);
        assert_eq!(run.await_exit().code(), Some(9), "{signal:?}");
    }
}

#[test]
fn a_signal_to_the_group_arrives_once() {
    needs!("python3");
    let fixture = Fixture::new("");
    let script = "import signal
wanted = {signal.SIGINT, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print('paused', flush=True)
while signal.sigwait(wanted) == signal.SIGINT:
    print('interrupt', flush=True)";
    fixture.home.write("count.py", script);
    let mut run = fixture.start("out", "exec python3 count.py");
    kill_process_group(run.pid(), Signal::INT).unwrap();
    run.await_output("interrupt");
    run.signal(Signal::USR2);
    assert!(run.await_exit().success());
    assert_eq!(run.output().matches("interrupt").count(), 1);
}

#[test]
fn death_by_interrupt_is_passed_on_as_such() {
    needs!();
    let fixture = Fixture::new("");
    let mut run = fixture.start("out", "pause");
    run.signal(Signal::INT);
    assert_eq!(run.await_exit().signal(), Some(libc::SIGINT));
}

#[test]
fn a_tree_that_ignores_sigterm_is_killed_after_the_grace() {
    needs!("flock", "setsid");
    let fixture = Fixture::new("");
    let mut run = fixture.start("out", &format!("trap '' TERM; {DAEMON}; pause"));
    run.signal(Signal::TERM);
    assert_eq!(run.await_exit().code(), Some(137));
    assert!(tree_is_gone(&fixture));
}

#[test]
fn the_gates_death_ends_the_tree() {
    needs!("flock", "setsid");
    let fixture = Fixture::new("");
    let run = fixture.start("out", &format!("{DAEMON}; pause"));
    assert!(!tree_is_gone(&fixture));
    run.signal(Signal::KILL);
    eventually("the tree is gone", || tree_is_gone(&fixture));
}
