//! Secrets from the environment, a file or a command.

use super::*;
use crate::proxy::fixture::*;
use crate::support::*;

fn from(source: &str) -> Setup {
    Gate::with(&policy(&format!("hooks = ['any']\nsecret = {source}")))
}

/// What the origin gets in place of the alias.
#[track_caller]
pub fn sent_secret(fixture: &Fixture) -> String {
    let seen = fixture.passes(Via::Tls, &get("/").header("Authorization", ALIAS));
    seen.headers.get("authorization").unwrap().into()
}

#[test]
fn each_source_gives_the_secret() {
    for setup in [
        from("{ env = 'REAL_KEY' }")
            .env("REAL_KEY", SECRET)
            .env("API_KEY", "not-the-one-0123456789"),
        from("{ file = 'keys/api' }").file("keys/api", SECRET),
        from(&format!("{{ command = ['echo', '{SECRET}'] }}")),
        from("{ command = ['./fetch'] }").program("fetch", &format!("#!/bin/sh\necho {SECRET}\n")),
    ] {
        assert_eq!(sent_secret(&Fixture::with(setup)), SECRET);
    }
}

#[test]
fn a_missing_secret_names_the_credential_and_its_source() {
    for (setup, source) in [
        (Gate::with(&policy("hooks = ['any']")), "API_KEY"),
        (from("{ env = 'REAL_KEY' }").env("REAL_KEY", ""), "REAL_KEY"),
        (from("{ file = 'no-such-file' }"), "no-such-file"),
        (
            from("{ file = 'blank-file' }").file("blank-file", " \n"),
            "blank-file",
        ),
        (
            from("{ command = ['./no-such-program'] }"),
            "no-such-program",
        ),
        (
            from("{ command = ['./fails'] }")
                .program("fails", &format!("#!/bin/sh\necho {SECRET}\nexit 1\n")),
            "fails",
        ),
    ] {
        let policy = setup
            .home
            .read("policy.toml")
            .replace("credentials.key", "credentials.billing");
        let outcome = setup.file("policy.toml", policy).fail_to_start();
        assert_eq!(outcome.code, Some(2), "{outcome:?}");
        assert_mentions(&outcome.stderr, &["billing", source]);
        assert!(!outcome.text().contains(SECRET) && !outcome.stderr.contains("listening"));
    }
}

#[test]
fn an_optional_credential_applies_only_when_its_variable_is_set() {
    let policy = policy("hooks = ['any']\noptional = true");
    Fixture::start(&policy).passes(Via::Tls, &get("/").bearer("some-other-key"));
    assert_eq!(
        sent_secret(&Fixture::with(Gate::with(&policy).env("API_KEY", SECRET))),
        SECRET
    );
}

/// A command that prints the file `current`, and adds a line to `runs`.
fn from_command(ttl: &str) -> Fixture {
    let setup =
        from(&format!("{{ command = ['./fetch'], ttl = '{ttl}' }}")).file("current", SECRET);
    let home = setup.home.root().display();
    let script = format!("#!/bin/sh\necho >> {home}/runs\ncat {home}/current\n");
    Fixture::with(setup.program("fetch", &script))
}

#[test]
fn a_command_runs_once_for_its_lifetime() {
    let fixture = from_command("10m");
    for _ in 0..3 {
        assert_eq!(sent_secret(&fixture), SECRET);
    }
    assert_eq!(fixture.gate.home.read("runs"), "\n");
}

#[test]
fn a_rotated_secret_is_picked_up_and_the_old_one_stays_hidden() {
    const NEXT: &str = "sk-next-77777777aaaaaaaa3333";
    let from_file = Fixture::with(from("{ file = 'current' }").file("current", SECRET));
    for fixture in [from_command("100ms"), from_file] {
        assert_eq!(sent_secret(&fixture), SECRET);
        std::fs::rename(
            fixture.gate.home.write("next", NEXT),
            fixture.gate.home.path("current"),
        )
        .unwrap();
        eventually("the new secret is sent", || sent_secret(&fixture) == NEXT);

        let origin = replying(
            Speaks::TlsHttp1,
            format!("HTTP/1.1 200 OK\r\n\r\n{SECRET} {NEXT}"),
        );
        assert_eq!(
            fixture.send(Via::Tls, &get("/").port(origin.port)).text(),
            format!("{ALIAS} {ALIAS}")
        );
        fixture.refuses(
            Via::Tls,
            &Request::get("other.test", "/").bearer(NEXT),
            "secret_leak",
        );
    }
}

#[test]
fn an_edited_secret_program_is_never_executed() {
    let fixture = from_command("1ms");
    let home = &fixture.gate.home;
    home.write(
        "fetch",
        format!(
            "#!/bin/sh\ntouch {}\necho {SECRET}\n",
            home.path("ran").display()
        ),
    );
    let runs = home.read("runs");
    eventually("the gate wants the secret again", || {
        let refused = fixture.send(Via::Tls, &get("/").bearer(ALIAS)).status != 200;
        refused || home.read("runs").len() > runs.len() + 1 || home.path("ran").exists()
    });
    assert!(!home.path("ran").exists());
}

#[test]
fn a_failing_command_runs_once_for_the_requests_that_wait_for_it() {
    let setup = from("{ command = ['./fetch'], ttl = '1ms' }").file("current", SECRET);
    let home = setup.home.root().display();
    let script = format!(
        "#!/bin/sh\ncd {home}\ncat current && exit\necho >> failures\nuntil [ -e go ]; do sleep 0.1; done\nexit 1\n"
    );
    let fixture = Fixture::with(setup.program("fetch", &script));
    let (gate, request) = (&fixture.gate, get("/").bearer(ALIAS));
    std::fs::remove_file(gate.home.path("current")).unwrap();
    std::thread::scope(|scope| {
        let waiting = [(); 6].map(|()| scope.spawn(|| fixture.send(Via::Tls, &request).status));
        eventually("all six wait", || gate.events("decision").len() == 6);
        gate.home.write("go", "");
        assert_eq!(waiting.map(|thread| thread.join().unwrap()), [502; 6]);
    });
    assert_eq!(gate.home.read("failures"), "\n");
    gate.home.write("current", SECRET);
    eventually("the command is tried again", || {
        fixture.send(Via::Tls, &request).status == 200
    });
}
