//! What the workload must not read.

use crate::sandbox::fixture::{Fixture, succeeded};
use crate::support::{Origin, Speaks};

const SECRET: &str = "tok_0123456789abcdefghij";
/// What to search for, since the whole secret in an argument would be replaced by its alias.
const FRAGMENT: &str = "0123456789abcdef";

fn policy(secret: &str) -> String {
    format!(
        "network.allowed_domains = ['api.test:*']
        hooks.any.methods = ['GET']
        credentials.api = {{ env = 'TOKEN', hosts = ['api.test:*'], hooks = ['any'], secret = {secret} }}"
    )
}

#[test]
fn variables_and_arguments_hold_aliases_and_the_origin_gets_the_secret() {
    needs!("curl");
    let origin = Origin::start(Speaks::Tls);
    let fixture = Fixture::new(&policy("{ env = 'SOURCE' }"))
        .env("SOURCE", SECRET)
        .env("URL", &format!("https://u:{SECRET}@x.test"));
    let script = format!(
        r#"test "$SOURCE $URL $0" = "$TOKEN https://u:$TOKEN@x.test $TOKEN"
        curl -sS -H "Authorization: Bearer $TOKEN" https://api.test:{}/
        cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline || true"#,
        origin.port
    );
    let seen = succeeded(fixture.run(&[], &["sh", "-ec", &script, SECRET]));
    assert!(
        seen.starts_with("hello") && seen.contains("TOKEN=") && !seen.contains(SECRET),
        "{seen}"
    );
    assert_eq!(
        origin.last_request().headers.get("authorization").unwrap(),
        format!("Bearer {SECRET}")
    );
}

#[test]
fn the_reviewers_key_is_in_no_variable() {
    needs!();
    let policy = "approval_policy = 'on-request'\napprovals_reviewer = 'auto_review'
        auto_review = { url = 'https://model.test/v1', model = 'm', api_key = { env = 'REVIEW_KEY' } }";
    let fixture = Fixture::new(policy)
        .env("REVIEW_KEY", SECRET)
        .env("COPY", &format!("key={SECRET}"));
    assert!(!fixture.sh("env").contains(SECRET));
}

#[test]
fn the_gates_processes_cannot_be_looked_into() {
    needs!("python3");
    let script = "
assert sorted(name for name in os.listdir('/proc') if name.isdigit()) == sorted(['1', str(os.getpid())])
for name in 'environ', 'mem', 'root/etc/passwd', 'fd/0':
    refused(open, f'/proc/1/{name}')
import resource
refused(resource.prlimit, 1, resource.RLIMIT_NOFILE, (0, 0))
PTRACE_SEIZE, PIDFD_GETFD = 0x4206, 438
assert libc.ptrace(PTRACE_SEIZE, 1, 0, 0) == -1
assert libc.syscall(PIDFD_GETFD, os.pidfd_open(1), 0, 0) == -1";
    Fixture::new("").python(script);
}

#[test]
fn secret_files_the_state_folder_and_credential_stores_are_empty() {
    needs!("bwrap");
    let fixture = Fixture::new(&format!(
        "sandbox.hidden_paths = ['private']\n{}",
        policy("{ file = 'keys/token' }")
    ));
    let files = [
        "keys/token",
        "private/notes",
        "state/egressgate/ca.key",
        ".ssh/id_ed25519",
        ".netrc",
        ".git-credentials",
        "config/gh/hosts.yml",
        ".aws/credentials",
        "dotfiles/gcloud/credentials.db",
    ];
    files
        .iter()
        .for_each(|file| drop(fixture.home.write(file, SECRET)));
    fixture
        .home
        .write(".npmrc", format!("//registry.test/:_authToken={SECRET}"));
    fixture.home.write(".ssh/known_hosts", "known");
    fixture.host("mkdir .config; ln -s ../dotfiles/gcloud .config/gcloud");
    let search = format!("grep -rls {FRAGMENT} .");
    assert_eq!(fixture.host(&search).lines().count(), files.len() + 1);

    let script = format!(
        "! ln .netrc linked; ! mv keys moved; {search} || true
        bwrap --unshare-all --uid 0 --cap-add ALL --dev-bind / / sh -c 'umount -l .ssh .netrc; mount --bind . /mnt; grep -rls {FRAGMENT} . /mnt; echo nested'
        cat .ssh/known_hosts"
    );
    assert_eq!(fixture.sh(&script), "nested\nknown");
}

#[test]
fn visible_paths_open_default_stores_and_nothing_else() {
    needs!();
    let fixture = Fixture::new(&format!(
        "sandbox.visible_paths = ['.aws', '.ssh/deploy', 'state', 'token']\n{}",
        policy("{ file = 'token' }")
    ));
    for file in [
        ".aws/credentials",
        ".ssh/deploy",
        ".ssh/id_rsa",
        "state/egressgate/ca.key",
        "token",
    ] {
        fixture.home.write(file, SECRET);
    }
    assert_eq!(
        fixture.sh(&format!("grep -rls {FRAGMENT} . | sort")),
        "./.aws/credentials\n./.ssh/deploy\n"
    );
}

#[test]
fn a_hidden_folder_may_hold_the_trust_files_and_the_log() {
    needs!("curl");
    let fixture = Fixture::new("sandbox.hidden_paths = ['state']");
    let said = fixture.host(
        "egressgate run --config policy.toml -- sh -c 'ls state/*; curl -sS https://unlisted.test'",
    );
    assert!(
        said.starts_with("ca-bundle.pem\ntruststore.jks\negressgate refused"),
        "{said}"
    );
}

#[test]
fn a_policy_that_holds_the_upstream_proxys_password_is_hidden() {
    needs!();
    let fixture = Fixture::new("network.upstream_proxy = 'http://user:password@proxy.test:3128'");
    assert_eq!(fixture.sh("cat policy.toml"), "");
}

#[test]
fn closing_a_folder_in_one_run_does_not_open_it_in_the_next() {
    needs!();
    let fixture = Fixture::new("");
    fixture.home.write(".docker/config.json", SECRET);
    fixture.sh("chmod 0 .docker");
    assert_eq!(fixture.sh("chmod 700 .docker; cat .docker/config.json"), "");
}
