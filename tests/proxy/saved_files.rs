//! Policy and secret files as people save and type them.

use crate::proxy::credentials::{SECRET, policy, sent_secret};
use crate::proxy::fixture::*;
use crate::support::*;

const CLEAN: &str = r#"# Bücher
[network]
allowed_domains = [
  "*.example.test",
]
denied_domains = ["ads.example.test"]

[[rules]]
hosts = ["api.example.test"]
methods = ["DELETE"]
paths = ["/keys/**"]
action = "deny"
"#;

/// The same text as different editors and shells write it.
fn as_saved(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        format!("\u{feff}{text}").into(),
        text.replace('\n', "\r\n").into(),
        text.trim_end().into(),
        format!("\n  {}\n\n", text.replace('\n', " \t\n")).into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into(),
    ]
}

#[track_caller]
fn assert_same_verdicts(home: &Home, name: &str, content: &[u8]) {
    home.write(name, content);
    for (method, url, code) in [
        ("GET", "https://api.example.test/keys/1", 0),
        ("DELETE", "https://api.example.test/keys/1", 1),
        ("GET", "https://ads.example.test/", 1),
    ] {
        let outcome = home.run(&["check", "--config", name, method, url]);
        assert_eq!(
            outcome.code,
            Some(code),
            "{method} {url}\n{}\n{outcome:?}",
            content.escape_ascii()
        );
    }
}

#[test]
fn a_policy_reads_the_same_however_it_was_saved() {
    let home = Home::new();
    for content in as_saved(CLEAN) {
        assert_same_verdicts(&home, "policy.toml", &content);
    }
    assert_same_verdicts(&home, "Meine Größen/RICHTLINIE 方針.TOML", CLEAN.as_bytes());
}

#[test]
fn entries_read_the_same_however_they_were_typed() {
    let home = Home::new();
    for (clean, typed) in [
        ("ads.example.test", " ads.example.test "),
        ("ads.example.test", "ADS.Example.Test."),
        ("ads.example.test", "ads.example.test\u{a0}"),
        ("ads.example.test", "\u{200b}ads.example.test"),
        ("ads.example.test", "ａｄｓ.example.test"),
        ("ads.example.test", "https://ads.example.test/"),
        ("ads.example.test", "HTTP://ads.example.test"),
        ("*.example.test", " *.EXAMPLE.test. "),
        ("DELETE", "delete"),
        ("DELETE", " DELETE "),
        ("/keys/**", " /keys/** "),
    ] {
        assert_same_verdicts(&home, "policy.toml", CLEAN.replace(clean, typed).as_bytes());
    }
}

#[test]
fn what_cannot_be_read_gets_a_message_that_names_the_cause() {
    let latin1: Vec<u8> = CLEAN.chars().map(|letter| letter as u8).collect();
    let curly_quotes = CLEAN.replace("\"deny\"", "“deny”").into_bytes();
    let windows_typo = format!(
        "\u{feff}{}",
        CLEAN.replace("paths", "path").replace('\n', "\r\n")
    )
    .into_bytes();
    for (content, words) in [
        (latin1, ["UTF-8", ""]),
        (curly_quotes, ["12", "quot"]),
        (windows_typo, ["11", "paths"]),
        (
            CLEAN.replace("action =", "action =\u{a0}").into(),
            ["12", "U+00A0"],
        ),
        (
            format!("```toml\n{CLEAN}```").into(),
            ["toml:1", "Markdown"],
        ),
    ] {
        let outcome = Gate::with("").file("policy.toml", content).check(&[]);
        assert_eq!(outcome.code, Some(2), "{outcome:?}");
        assert_mentions(&outcome.stderr, &["policy.toml", words[0], words[1]]);
    }
}

fn with_secret_file(name: &str, content: impl AsRef<[u8]>) -> Setup {
    Gate::with(&policy(&format!("hooks = ['any']\nsecret.file = '{name}'"))).file(name, content)
}

#[test]
fn a_secret_reads_the_same_however_it_was_saved() {
    for content in as_saved(&format!("{SECRET}\n")) {
        assert_eq!(
            sent_secret(&Fixture::with(with_secret_file(
                "Mein Schlüssel.TXT",
                content
            ))),
            SECRET
        );
    }
    let from_windows = format!("\u{feff} {SECRET}\u{200b}\r");
    for source in ["", "secret.command = ['printenv', 'API_KEY']"] {
        let setup = crate::proxy::credentials::keyed(source).env("API_KEY", &from_windows);
        assert_eq!(sent_secret(&Fixture::with(setup)), SECRET);
    }
}

#[test]
fn a_secret_file_with_more_than_a_secret_is_refused_without_showing_it() {
    for content in [
        format!("{SECRET}\nsecond line\n").into_bytes(),
        [SECRET.as_bytes(), b"\xff"].concat(),
        format!("{SECRET:?}\n").into_bytes(),
    ] {
        let outcome = with_secret_file("token.txt", content).fail_to_start();
        assert_eq!(outcome.code, Some(2), "{outcome:?}");
        assert_mentions(&outcome.stderr, &["token.txt"]);
        assert!(!outcome.text().contains(SECRET));
    }
}

#[test]
fn a_root_certificate_reads_the_same_however_it_was_saved() {
    for content in as_saved(&origin_ca_pem()) {
        let fixture = Fixture::with(Gate::with(ALLOW).file("origin-ca.pem", content));
        fixture.passes(Via::Tls, &get("/"));
    }
}
