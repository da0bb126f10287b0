use crate::commands::{assert_fails, has_program, succeeded};
use crate::support::{Gate, Origin, Outcome, Setup, Speaks};

const SECRET: &str = "the-real-secret-0123456789";

fn keyed(more: &str) -> Setup {
    Gate::with(&format!(
        "network.allowed_domains = ['allowed.test:*']
         credentials.api = {{ env = 'TOKEN', hosts = ['allowed.test:*'], hooks = ['reads'] }}
         hooks.reads.methods = ['GET']
         {more}"
    ))
    .env("TOKEN", SECRET)
}

/// Runs `script` in a shell that has the real secret, and `$GATE` for the binary.
fn shell(gate: &Gate, name: &str, script: &str) -> String {
    let mut shell = gate.home.command_for(name);
    shell
        .env("GATE", env!("CARGO_BIN_EXE_egressgate"))
        .env("TOKEN", SECRET);
    shell
        .env("https_proxy", "it's \"mine\" $(true)")
        .env("NO_PROXY", "");
    succeeded(Outcome::of(shell.args(["-c", script]))).stdout
}

/// Each installed shell, with the command that loads `egressgate env FLAGS`.
fn shells(flags: &str) -> Vec<(&'static str, String)> {
    let load = |name| match name {
        "fish" => format!("$GATE env --format fish {flags} | source"),
        _ => format!("eval \"$(\"$GATE\" env {flags})\""),
    };
    let installed = ["sh", "bash", "zsh", "fish"]
        .into_iter()
        .filter(|name| has_program(name));
    installed.map(|name| (name, load(name))).collect()
}

#[test]
fn curl_in_each_shell_uses_the_gate_its_token_and_the_alias() {
    if !has_program("curl") {
        return;
    }
    let origin = Origin::start(Speaks::Tls);
    let gate = keyed("serve.proxy_token.env = 'PROXY'")
        .env("PROXY", "p@ss:w/rd'0123")
        .start();
    for (name, load) in shells("") {
        let fetch = format!(
            "curl -sS -H \"Authorization: Bearer $TOKEN\" https://allowed.test:{}/{name}",
            origin.port
        );
        let output = shell(&gate, name, &format!("{load}; {fetch}; env"));
        assert!(
            output.starts_with("hello") && !output.contains(SECRET),
            "{name}: {output}"
        );
        let seen = origin.last_request();
        assert_eq!(seen.path, format!("/{name}"));
        assert_eq!(
            seen.headers.get("authorization"),
            Some(&*format!("Bearer {SECRET}"))
        );
    }
}

#[test]
fn undo_gives_back_the_environment_even_after_loading_twice() {
    let gate = keyed("").start();
    for ((name, load), (_, undo)) in shells("").into_iter().zip(shells("--undo")) {
        let script =
            format!("env | sort >before; {load}; {load}; env >during; {undo}; {undo}; env | sort");
        let after = shell(&gate, name, &script);
        assert!(
            gate.home.read("during").contains(&gate.proxy_url()),
            "{name}"
        );
        assert_eq!(after, gate.home.read("before"), "{name}");
    }
}

#[test]
fn dotenv_is_plain_lines_and_the_bundle_keeps_other_roots() {
    let gate = keyed("").start();
    let file = succeeded(gate.home.run(&["env", "--format", "dotenv"])).stdout;
    let value = |name| {
        file.lines()
            .filter_map(|line| line.split_once('='))
            .find(|pair| pair.0 == name)
            .unwrap()
            .1
    };
    assert_eq!(value("HTTPS_PROXY"), gate.proxy_url());
    assert_ne!(value("TOKEN"), SECRET);
    let bundle = std::fs::read_to_string(value("SSL_CERT_FILE")).unwrap();
    assert!(
        bundle.starts_with(&gate.ca_pem()) && bundle.contains(&crate::support::origin_ca_pem())
    );
}

#[test]
fn a_dead_gate_is_an_error_and_prints_nothing_to_evaluate() {
    let mut gate = keyed("").start();
    assert_fails(
        gate.home.run(&["env", "--listen", "127.0.0.1:1"]),
        &gate.address.to_string(),
    );
    gate.kill();
    let outcome = gate.home.run(&["env"]);
    assert_eq!(outcome.stdout, "");
    assert_fails(outcome, "none is running");
}
