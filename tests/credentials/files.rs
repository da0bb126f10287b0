//! Secrets in files of each format, and the copies that the workload gets.

use super::issuer::Issuer;
use super::{DUMP, REAL, project, run_in_project};
use crate::sandbox::fixture::succeeded;
use crate::support::{Origin, Speaks};

const BASE: &str = "network.allowed_domains = ['api.test']\nhooks.any.paths = ['/**']\n";

fn credential(name: &str, more: &str) -> String {
    format!("[credentials.{name}]\nhosts = ['api.test']\nhooks = ['any']\n{more}\n")
}

#[test]
fn each_format_keeps_its_shape_and_its_alias_works_and_stays() {
    needs!("curl", "git");
    let secret = format!("ghp_{REAL}0123456789");
    for (path, field, text) in [
        (
            ".tool/auth.json",
            "a.token",
            "{\"a\": {\"token\": \"@\", \"n\": 1}}\n",
        ),
        (
            ".tool/hosts.yml",
            "api.test.token",
            "# was @\napi.test:\n    token: @\n",
        ),
        (
            ".tool/tool.ini",
            "default.token",
            "[default]\r\ntoken = @ ; mine\r\n",
        ),
        ("project/.env", "TOKEN", "PORT=1\nexport TOKEN=\"@\"\n"),
    ] {
        let origin = Origin::start(Speaks::Tls);
        let table = credential(
            "tool",
            &format!("file = {{ path = '~/{path}', secret = '{field}' }}"),
        );
        let (fixture, _proxy) = project(&origin, &format!("{BASE}{table}"));
        fixture.home.write(path, text.replace('@', &secret));
        let script = format!(
            "cat ~/{path}; curl -so /dev/null -H \"Authorization: $(grep -o 'ghp_\\w*' ~/{path} | tail -1)\" https://api.test/"
        );
        let copy = succeeded(run_in_project(&fixture, &[], &script));
        let alias = &copy[copy.find("ghp_").expect(&copy)..][..secret.len()];
        assert_eq!(copy, text.replace('@', alias));
        assert_eq!(
            origin.last_request().headers.get("authorization"),
            Some(&*secret)
        );
        assert!(
            succeeded(run_in_project(&fixture, &[], &format!("{script}; {DUMP}")))
                .starts_with(&copy)
        );
        assert_eq!(fixture.home.read(path), text.replace('@', &secret));
    }
}

#[test]
fn a_jwt_keeps_its_claims_and_its_signature_alone_is_a_leak() {
    needs!("curl", "git");
    let (issuer, origin) = Issuer::start(true, None);
    let (fixture, _proxy) = project(
        &origin,
        &format!("{BASE}{}", credential("tool", "env = 'TOKEN'")),
    );
    let token = issuer.access_token(0);
    let (claims, signature) = token.rsplit_once('.').unwrap();
    // Reversed, because the gate also takes secrets out of the command.
    let reversed: String = signature.chars().rev().collect();
    let script =
        format!("echo $TOKEN; curl -s -H \"X: $(echo {reversed} | rev)\" https://api.test/");
    let output = succeeded(run_in_project(&fixture.env("TOKEN", &token), &[], &script));
    assert!(
        output.starts_with(&format!("{claims}.")) && output.contains("secret_leak"),
        "{output}"
    );
    origin.assert_untouched();
}

#[test]
fn two_users_get_different_aliases_for_one_secret() {
    needs!("git");
    let origin = Origin::start(Speaks::Tls);
    let [one, other] = [(); 2].map(|()| {
        let (fixture, _proxy) = project(&origin, "");
        let fixture = fixture.env("ANTHROPIC_API_KEY", &format!("sk-{REAL}"));
        succeeded(run_in_project(
            &fixture,
            &["--preset", "claude"],
            "echo $ANTHROPIC_API_KEY",
        ))
    });
    assert!(one.starts_with("sk-") && one != other);
}

#[test]
fn a_secret_that_cannot_be_fetched_fails_only_the_requests_that_need_it() {
    needs!("curl", "git");
    let origin = Origin::start(Speaks::Tls);
    let tables = [
        credential("unset", "env = 'UNSET'"),
        credential(
            "failing",
            "env = 'FAILING'\nsecret = { command = ['false'] }",
        ),
        credential("quoted", "env = 'QUOTED'\nsecret = { env = 'PLAIN_NAME' }"),
    ];
    let (fixture, _proxy) = project(&origin, &format!("{BASE}{}", tables.concat()));
    let script = format!(
        "for key in '' $UNSET $FAILING $QUOTED; do curl -so /dev/null -w '%{{http_code}} ' -H \"Authorization:$key\" https://api.test/; done; {DUMP}"
    );
    let outcome = run_in_project(
        &fixture.env("PLAIN_NAME", &format!("'{REAL}'")),
        &[],
        &script,
    );
    assert!(
        outcome.stdout.starts_with("200 502 502 502 "),
        "{}",
        outcome.text()
    );
    assert!(
        outcome
            .stderr
            .contains("credential `failing`: no secret from the command `false`")
    );
    assert_eq!(origin.requests().len(), 1);
}
