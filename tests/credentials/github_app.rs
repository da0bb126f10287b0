//! A GitHub App, against a stand-in that checks the app's signature.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{REAL, authorization, behind_proxy, reply, text_of};
use crate::support::*;

const ALIAS: &str = "ghs_alias0000000000";

struct Lab {
    gate: Gate,
    origin: Origin,
    /// What each token was asked for with.
    minted: Arc<Mutex<Vec<Value>>>,
    _proxy: UpstreamProxy,
}

/// Tokens last for `lifetime`, and the app may write contents and read pull requests.
fn lab(repositories: &str, lifetime: Duration) -> Lab {
    let key = KeyPair::generate(KeySize::Rsa2048).unwrap();
    let public = UnparsedPublicKey::new(
        &RSA_PKCS1_2048_8192_SHA256,
        key.public_key().as_ref().to_vec(),
    );
    let minted = Arc::<Mutex<Vec<Value>>>::default();
    let journal = minted.clone();
    let origin = Origin::answering(Speaks::Tls, move |request| {
        let (path, bearer, journal) = (
            request.uri().path().to_owned(),
            authorization(&request),
            journal.clone(),
        );
        let is_app = bearer
            .trim_start_matches("Bearer ")
            .rsplit_once('.')
            .is_some_and(|(signed, signature)| {
                let decode = |part| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap();
                let claims: Value =
                    serde_json::from_slice(&decode(signed.split('.').nth(1).unwrap())).unwrap();
                claims["iss"] == "42"
                    && public.verify(signed.as_bytes(), &decode(signature)).is_ok()
            });
        async move {
            let body = text_of(request).await;
            match &*path {
                "/users/acme/installation" if is_app => {
                    let granted = json!({ "contents": "write", "pull_requests": "read", "issues": "write", "administration": "write", "metadata": "read" });
                    reply(200, json!({ "id": 7, "permissions": granted }))
                }
                "/app/installations/7/access_tokens" if is_app => {
                    let mut journal = journal.lock();
                    journal.push(serde_json::from_str(&body).unwrap());
                    let expiry = humantime::format_rfc3339_seconds(SystemTime::now() + lifetime);
                    reply(
                        201,
                        json!({ "token": format!("ghs_{REAL}{}", journal.len()), "expires_at": expiry.to_string() }),
                    )
                }
                "/installation/repositories" => reply(
                    200,
                    json!({ "repositories": [{ "name": "app-one" }, { "name": "payroll" }] }),
                ),
                _ if path.starts_with("/repos/") => reply(200, bearer),
                _ => reply(404, json!({ "message": "Not Found" })),
            }
        }
    });
    let policy = format!(
        "network.allowed_domains = ['api.github.com']
         hooks.reads.methods = ['GET']
         [credentials.app]
         kind = 'github_app'
         app_id = 42
         secret = {{ file = 'app.pem' }}
         env = 'GITHUB_TOKEN'
         alias = '{ALIAS}'
         hosts = ['github.com', 'api.github.com']
         hooks = ['reads']
         [[repositories]]
         {repositories}"
    );
    let (policy, _proxy) = behind_proxy(&origin, &policy);
    let pem = pem::encode(&pem::Pem::new(
        "PRIVATE KEY",
        key.as_der().unwrap().as_ref(),
    ));
    let gate = Gate::with(&policy).file("app.pem", pem).start();
    Lab {
        gate,
        origin,
        minted,
        _proxy,
    }
}

impl Lab {
    fn get(&self, repository: &str) -> Response {
        let request = Request::get("api.github.com", &format!("/repos/{repository}"));
        self.gate.send(Via::Tls, &request.port(443).bearer(ALIAS))
    }

    fn sent_token(&self) -> String {
        self.origin
            .last_request()
            .headers
            .get("authorization")
            .unwrap()
            .into()
    }
}

#[test]
fn a_token_is_minted_once_when_needed_and_is_no_wider_than_the_policy() {
    let lab = lab(
        "names = ['github.com/acme/app']\npush = ['agent/**']\napi = ['pull_requests']",
        Duration::from_secs(3600),
    );
    lab.origin.assert_untouched();
    for _ in 0..2 {
        assert_eq!(lab.get("acme/app").text(), format!("Bearer {ALIAS}"));
        assert_eq!(lab.sent_token(), format!("Bearer ghs_{REAL}1"));
    }
    let permissions = json!({ "metadata": "read", "contents": "write", "pull_requests": "read", "issues": "read" });
    assert_eq!(
        *lab.minted.lock(),
        [json!({ "repositories": ["app"], "permissions": permissions })]
    );
}

#[test]
fn a_pattern_is_narrowed_to_the_repositories_that_match() {
    let lab = lab(
        "names = ['github.com/acme/app-*']",
        Duration::from_secs(3600),
    );
    assert_eq!(lab.get("acme/app-one").status, 200);
    let wanted = lab.minted.lock().pop().unwrap();
    assert_eq!(
        (&wanted["repositories"], &wanted["permissions"]["contents"]),
        (&json!(["app-one"]), &json!("read"))
    );
}

#[test]
fn a_token_is_renewed_as_it_expires() {
    let lab = lab("names = ['github.com/acme/app']", Duration::ZERO);
    for number in 1..3 {
        assert_eq!(lab.get("acme/app").status, 200);
        assert_eq!(lab.sent_token(), format!("Bearer ghs_{REAL}{number}"));
    }
}

#[test]
fn an_app_that_is_not_installed_fails_the_request_and_says_why() {
    let lab = lab("names = ['github.com/other/app']", Duration::ZERO);
    assert_eq!(lab.get("other/app").status, 502);
    assert!(
        lab.gate
            .stderr()
            .contains("users/other/installation answered 404")
    );
    assert_eq!(lab.origin.requests().len(), 1);
}
