//! Who the command is.

use std::os::unix::fs::MetadataExt;

use crate::sandbox::fixture::{Fixture, succeeded, user};
use crate::support::Outcome;
use crate::support::skip;

const CAPABILITIES: &str = "grep ^Cap /proc/self/status | cut -f2 | sort -u";

fn is_root() -> bool {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        skip("root");
    }
    is_root
}

#[test]
fn the_command_is_the_invoking_user_with_no_capability() {
    needs!();
    let fixture = Fixture::new("");
    assert_eq!(
        fixture.sh(&format!("id -u; {CAPABILITIES}")),
        format!("{}\n0000000000000000\n", user())
    );
    let links = "cd /proc/self/ns; readlink user net mnt pid ipc";
    let (host, inside) = (fixture.host(links), fixture.sh(links));
    assert!(
        host.lines()
            .zip(inside.lines())
            .all(|(host, inside)| host != inside),
        "{inside}"
    );
    let outcome = fixture.run(&["--user", "root"], &["true"]);
    assert!(
        outcome.code == Some(125) && outcome.stderr.contains("only root"),
        "{outcome:?}"
    );
}

#[test]
fn under_root_the_command_works_in_the_project_and_nowhere_else() {
    needs!("git");
    if !is_root() {
        return;
    }
    let fixture = Fixture::new("");
    let elsewhere = Fixture::new("");
    let (work, neighbour) = (
        elsewhere.home.write("closed/work/file", "x"),
        elsewhere.home.write("closed/other", "x"),
    );
    let roots_own = fixture.tools.path().join("roots-own");
    fixture.home.write(".ssh/id_rsa", "key");
    let script = format!(
        "chmod 700 ..; touch {0}; git init -q; egressgate run -- sh -ec '
        id -un; {CAPABILITIES}; echo y >>file; touch new ~/new; git status -s
        for path in {0} {1} ~/.ssh/id_rsa /etc; do test ! -w $path; done
        echo to a pipe >/dev/stdout' | cat",
        roots_own.display(),
        neighbour.display()
    );
    let outcome = Outcome::of(
        fixture
            .as_caller("sh")
            .args(["-ec", &script])
            .current_dir(work.parent().unwrap()),
    );
    assert_eq!(
        outcome.stdout, "egressgate\n0000000000000000\n?? file\n?? new\nto a pipe\n",
        "{}",
        outcome.stderr
    );
    assert_eq!(work.with_file_name("new").metadata().unwrap().uid(), 0);
    assert!(!fixture.home.path("new").exists());
}

#[test]
fn under_root_no_file_can_be_given_privileges() {
    needs!("python3", "git");
    if !is_root() {
        return;
    }
    let fixture = Fixture::new("");
    fixture.home.write(
        "project/try.py",
        crate::sandbox::fixture::python(
            "
open('t', 'w').close()
for mode in 0o4755, 0o2755:
    refused(os.chmod, 't', mode)
    refused(os.fchmod, os.open('t', os.O_RDONLY), mode)
    refused(os.open, 'u', os.O_CREAT, mode)
    refused(os.mknod, 'u', 0o100000 | mode)
assert refused(os.setxattr, 't', 'security.capability', bytes(20)) in ('ENOTSUP', 'EOPNOTSUPP')
how = (ctypes.c_uint64 * 3)(os.O_CREAT | os.O_WRONLY, 0o4755, 0)
assert libc.syscall(437, -100, b'empty', how, 24) >= 0
os.write(libc.syscall(437, -100, b'filled', how, 24), b'x')
os.chmod('t', 0o755)",
        ),
    );
    let script = "cd project; git init -q; egressgate run -- sh -ec 'python3 try.py; cp -a t copy; git add t; git remote add a b'; git remote; find . -perm /6000 -o ! -uid 0";
    assert_eq!(
        succeeded(Outcome::of(fixture.as_caller("sh").args(["-ec", script]))),
        "a\n"
    );
}

#[test]
fn apt_is_told_to_stay_root_and_keeps_the_users_settings() {
    needs!("apt-config");
    if !is_root() {
        return;
    }
    let fixture = Fixture::new("");
    let own = fixture.home.write("apt.conf", "Own \"kept\";");
    let script = "egressgate run --user root -- apt-config shell USER APT::Sandbox::User OWN Own";
    let said = succeeded(Outcome::of(
        fixture
            .as_caller("sh")
            .args(["-c", script])
            .env("APT_CONFIG", own),
    ));
    assert_eq!(said, "USER='root'\nOWN='kept'\n");
}

#[test]
fn root_can_name_the_user_or_leave_it_to_sudo() {
    needs!();
    if !is_root() {
        return;
    }
    let fixture = Fixture::new("");
    let run = |flags: &[&str], sudo: Option<&str>| {
        let mut command = fixture.as_caller("egressgate");
        command
            .current_dir(fixture.tools.path())
            .envs(sudo.map(|uid| ("SUDO_UID", uid)));
        Outcome::of(command.arg("run").args(flags).args([
            "sh",
            "-c",
            &format!("id -un; id -G; {CAPABILITIES}"),
        ]))
    };
    assert_eq!(
        succeeded(run(&["--user", "nobody"], None)),
        "nobody\n65534\n0000000000000000\n"
    );
    assert_eq!(
        succeeded(run(&[], Some("65534"))),
        "nobody\n65534\n0000000000000000\n"
    );
    let root = succeeded(run(&["--user", "root"], Some("65534")));
    assert!(
        root.starts_with("root\n0") && root.ends_with("\n0000000000000000\n"),
        "{root}"
    );
    assert_eq!(run(&["--user", "no-such-user"], None).code, Some(125));
}
