//! `egressgate watch`, in tmux.

use std::thread::{Scope, ScopedJoinHandle, scope};

use rustix::process::Signal;

use crate::support::{Gate, Home, Origin, Outcome, Request, Response, Speaks, Via};
use crate::tools::expect;
use crate::tools::terminal::Terminal;

const ASKS: &str = "approval_policy = 'on-request'";

fn watching(home: &Home, columns: u16, rows: u16) -> Option<Terminal<'_>> {
    let terminal = Terminal::open(home, columns, rows)?;
    terminal.enter("$GATE watch; echo status $?");
    terminal.await_text("q quit");
    Some(terminal)
}

/// A request that waits, on its own thread.
fn hold<'s>(
    scope: &'s Scope<'s, '_>,
    gate: &'s Gate,
    host: &str,
    port: u16,
) -> ScopedJoinHandle<'s, Response> {
    let request = Request::get(host, "/wanted?q=1").port(port);
    scope.spawn(move || gate.send(Via::Proxy, &request))
}

#[test]
fn it_shows_earlier_and_live_decisions_with_totals_by_host() {
    let (gate, origin) = (
        Gate::start("network.allowed_domains = ['a.test:*']"),
        Origin::start(Speaks::Plain),
    );
    let get = |host, path| gate.send(Via::Proxy, &Request::get(host, path).port(origin.port));
    get("a.test", "/earlier");
    let Some(terminal) = watching(&gate.home, 130, 24) else {
        return;
    };
    get("a.test", "/live");
    get("b.test", "/no");
    let port = origin.port;
    terminal.await_text(&format!("allow GET a.test:{port}/earlier"));
    terminal.await_text(&format!("deny GET b.test:{port}/no not_allowed"));
    terminal.await_text("a.test 2 0 0B 10B");
    terminal.await_text("b.test 0 1 0B 0B");
    terminal.await_text("2 allowed 1 refused");
    terminal.press("f");
    terminal.await_screen("refusals only", |s| {
        s.contains("/no") && !s.contains("/live")
    });
    terminal.press("q");
    assert!(!terminal.await_text("status 0").contains("Hosts"));
    terminal.enter("echo the terminal $((1 + 1))");
    terminal.await_text("echo the terminal $((1 + 1))\nthe terminal 2");
}

#[test]
fn one_key_answers_once_for_the_session_always_or_no() {
    let (gate, origin) = (Gate::start(ASKS), Origin::start(Speaks::Plain));
    let Some(terminal) = watching(&gate.home, 80, 24) else {
        return;
    };
    let answer = |host: &str, key| {
        scope(|scope| {
            let held = hold(scope, &gate, host, origin.port);
            terminal.await_text(&format!("host {host}:"));
            terminal.await_text("path /wanted?q=1");
            terminal.press(key);
            terminal.await_screen("an empty queue", |screen| !screen.contains("Approvals"));
            held.join().unwrap()
        })
    };
    assert_eq!(answer("once.test", "o").status, 200);
    assert_eq!(answer("once.test", "d").reason(), Some("approval_denied"));
    assert_eq!(answer("session.test", "s").status, 200);
    assert_eq!(
        gate.send(
            Via::Proxy,
            &Request::get("session.test", "/").port(origin.port)
        )
        .status,
        200
    );
    assert_eq!(answer("reads.test", "g").status, 200);
    assert_eq!(answer("never.test", "x").reason(), Some("approval_denied"));
    expect(
        gate.home.run(&["approvals"]),
        0,
        &["reads from reads.test", "Denied", "never.test"],
    );
    assert_eq!(answer("always.test", "a").status, 200);
    terminal.await_text("added to");
    let policies = gate.home.read("policy.toml") + &gate.home.read("config/egressgate/config.toml");
    assert!(policies.contains("always.test") && !policies.contains("session.test"));
}

#[test]
fn the_arrows_choose_and_pasted_text_answers_nothing() {
    let (gate, origin) = (Gate::start(ASKS), Origin::start(Speaks::Plain));
    let Some(terminal) = watching(&gate.home, 80, 24) else {
        return;
    };
    scope(|scope| {
        let first = hold(scope, &gate, "first.test", origin.port);
        terminal.await_text("host first.test");
        let second = hold(scope, &gate, "second.test", origin.port);
        terminal.await_text("Approvals (2)");
        terminal.tmux(&["set-buffer", "also"]);
        terminal.tmux(&["paste-buffer", "-p"]);
        terminal.press("Down");
        terminal.await_text("host second.test");
        terminal.press("o");
        assert_eq!(second.join().unwrap().status, 200);
        terminal.await_text("host first.test");
        terminal.press("n");
        assert_eq!(first.join().unwrap().status, 403);
    });
}

#[test]
fn a_reviewers_refusal_can_be_retried_and_the_breaker_reset() {
    let reviewer = "#!/bin/sh\nread -r _\nprintf '%s\\n' '{\"decision\":\"deny\",\"reason\":\"looks \\u001b[2J risky\"}'\n";
    let policy =
        format!("{ASKS}\napprovals_reviewer = 'auto_review'\nauto_review.command = ['./review']");
    let gate = Gate::with(&policy).program("review", reviewer).start();
    for host in ["a.test", "b.test", "c.test"] {
        gate.send(Via::Proxy, &Request::get(host, "/").port(80));
    }
    let Some(terminal) = watching(&gate.home, 100, 30) else {
        return;
    };
    terminal.await_text("REVIEW STOPPED");
    terminal.await_text("[2J risky");
    terminal.press("o");
    gate.await_event("approval", |record| {
        record["outcome"] == "retry" && record["host"] == "c.test"
    });
    terminal.press("r");
    terminal.await_screen("a closed breaker", |screen| {
        !screen.contains("REVIEW STOPPED")
    });
}

#[test]
fn it_waits_for_a_gate_and_follows_it_through_a_stop_and_a_kill() {
    let mut gate = Gate::start("");
    gate.kill();
    // The terminal outlives each gate, so it has a home of its own.
    let home = Home::new();
    let Some(terminal) = Terminal::open(&home, 100, 30) else {
        return;
    };
    terminal.enter(&format!(
        "XDG_STATE_HOME={} $GATE watch",
        gate.home.path("state").display()
    ));
    terminal.await_text("no gate is running");
    for (host, signal) in [
        ("a.test", Signal::TERM),
        ("b.test", Signal::KILL),
        ("c.test", Signal::TERM),
    ] {
        gate.restart();
        gate.send(Via::Proxy, &Request::get(host, "/").port(80));
        terminal.await_text(&format!("serve on {} 0 allowed 1 refused", gate.address));
        terminal.await_text(&format!("{host} 0 1"));
        gate.signal(signal);
        gate.await_exit();
        terminal.await_text("waiting for a gate");
    }
}

#[test]
fn it_shows_every_gate_and_sends_each_answer_to_the_one_that_asked() {
    let (first, origin) = (Gate::start(ASKS), Origin::start(Speaks::Plain));
    let Some(terminal) = watching(&first.home, 130, 30) else {
        return;
    };
    let state = first.home.path("state");
    let second = Gate::with(ASKS)
        .env("XDG_STATE_HOME", state.to_str().unwrap())
        .start();
    for gate in [&first, &second] {
        terminal.await_text(&format!("serve on {}", gate.address));
    }
    for (gate, host) in [(&second, "b.test"), (&first, "a.test")] {
        scope(|scope| {
            let held = hold(scope, gate, host, origin.port);
            terminal.await_text(&format!("[:{}] {host}", gate.address.port()));
            terminal.press("o");
            assert_eq!(held.join().unwrap().status, 200);
        });
        terminal.await_text(&format!("allow [:{}] GET {host}", gate.address.port()));
    }
}

#[test]
fn a_long_name_is_shown_whole_and_a_tiny_window_is_survived() {
    let gate = Gate::start(ASKS);
    let Some(terminal) = watching(&gate.home, 60, 30) else {
        return;
    };
    let host = format!("github.com.{0}.{0}.stranger.test", "x".repeat(60));
    scope(|scope| {
        let held = hold(scope, &gate, &host, 80);
        let is_whole = |screen: &str| screen.replace([' ', '│', '\n'], "").contains(&host);
        terminal.await_screen("the whole name", is_whole);
        terminal.tmux(&["resize-window", "-x", "8", "-y", "3"]);
        terminal.await_screen("a small screen", |screen| screen.lines().count() <= 3);
        terminal.tmux(&["resize-window", "-x", "200", "-y", "40"]);
        terminal.await_text(&format!("host {host}"));
        terminal.press("d");
        assert_eq!(held.join().unwrap().status, 403);
    });
}

#[test]
fn without_a_terminal_it_says_so() {
    expect(
        Outcome::of(Home::new().command().arg("watch")),
        1,
        &["needs a terminal"],
    );
}
