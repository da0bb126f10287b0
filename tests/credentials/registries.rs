//! A container registry's tokens, and the tokens in the user's npm and pip settings.

use std::process::Command;
use std::sync::Arc;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{DUMP, REAL, Server, authorization, project, relay, reply, run_in_project, tool};
use crate::proxy::fixture::basic;
use crate::sandbox::fixture::succeeded;
use crate::support::{Home, Origin, Speaks};

const REGISTRY: &str = "
version: 0.1
storage: { inmemory: {} }
http: { addr: '127.0.0.1:0', host: 'https://registry.test' }
auth:
  token: { realm: 'https://auth.test/token', service: registry.test, issuer: tests, rootcertbundle: signer.pem }
";

/// Makes an image with one layer, in the layout of skopeo's `dir:`.
const IMAGE: &str = r#"
mkdir image; cd image; echo hello > ../file; tar -cf layer -C .. file
blob() { sum=$(sha256sum < $1 | cut -c-64); printf '{"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%s}' $2 $sum $(wc -c < $1); mv $1 $sum; }
layer=$(blob layer layer.v1.tar)
echo '{"architecture":"amd64","os":"linux","rootfs":{"type":"layers","diff_ids":[]}}' > config
echo "{\"schemaVersion\":2,\"config\":$(blob config config.v1+json),\"layers\":[$layer]}" > manifest.json
cd ..
"#;

fn signed_token(key: &EcdsaKeyPair, certificate: &[u8], actions: &[&str]) -> String {
    let header = json!({ "alg": "ES256", "x5c": [BASE64_STANDARD.encode(certificate)] });
    let access = json!([{ "type": "repository", "name": "acme/app", "actions": actions }]);
    let claims = json!({ "iss": "tests", "aud": "registry.test", "exp": 4_000_000_000_u64, "access": access });
    let signed = [header, claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let signature = key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap();
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}

#[test]
fn skopeo_pushes_and_pulls_with_aliases_for_its_password_and_its_tokens() {
    needs!("skopeo", "git");
    let Some(program) = tool("bin/docker-registry") else {
        return;
    };
    let signing_key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let certificate = rcgen::CertificateParams::default()
        .self_signed(&signing_key)
        .unwrap();
    let folder = Home::new();
    folder.write("signer.pem", certificate.pem());
    folder.write("config.yml", REGISTRY);
    let (_server, address) = Server::start(
        Command::new(program)
            .args(["serve", "config.yml"])
            .current_dir(folder.root()),
    );
    let key = EcdsaKeyPair::from_pkcs8(
        &ECDSA_P256_SHA256_FIXED_SIGNING,
        &signing_key.serialize_der(),
    )
    .unwrap();
    let (login, issued) = (basic("me", REAL), Arc::<Mutex<Vec<String>>>::default());
    let (journal, expected) = (issued.clone(), login.clone());
    let origin = Origin::answering(Speaks::TlsHttp1, move |request| {
        let token = (request.uri().path() == "/token").then(|| {
            let actions: &[_] = if authorization(&request) == expected {
                &["pull", "push"]
            } else {
                &["pull"]
            };
            signed_token(&key, certificate.der(), actions)
        });
        journal.lock().extend(token.clone());
        async move {
            match token {
                Some(token) => reply(200, json!({ "token": token, "access_token": token })),
                None => relay(request, address).await,
            }
        }
    });
    let policy = "
        network.allowed_domains = ['registry.test', 'auth.test']
        hooks.images.paths = ['/token', '/v2/**']
        [credentials.images]
        file = { path = '~/.docker/config.json', secret = 'auths.registry.test.auth', keep = [] }
        token_url = 'https://auth.test/token'
        hosts = ['registry.test']
        hooks = ['images']";
    let (fixture, _proxy) = project(&origin, policy);
    let auths = json!({ "registry.test": { "auth": login["Basic ".len()..] }, "other.test": { "auth": REAL } });
    fixture
        .home
        .write(".docker/config.json", json!({ "auths": auths }).to_string());
    let script = format!(
        "set -e; {IMAGE} export REGISTRY_AUTH_FILE=~/.docker/config.json
         skopeo --insecure-policy copy -q dir:image docker://registry.test/acme/app:1
         skopeo --insecure-policy copy -q --src-no-creds docker://registry.test/acme/app:1 dir:pulled
         set +e; cat ~/.docker/config.json; curl -s https://auth.test/token; {DUMP}"
    );
    let output = succeeded(run_in_project(&fixture, &["--fail-on-deny"], &script));
    let manifest: Value =
        serde_json::from_str(&fixture.home.read("project/pulled/manifest.json")).unwrap();
    assert_eq!(manifest["layers"].as_array().unwrap().len(), 1);
    assert!(
        output.contains("\"auth\"") && !output.contains(&login["Basic ".len()..]),
        "{output}"
    );
    assert!(output.contains("access_token"), "{output}");
    for token in issued.lock().iter() {
        assert!(!output.contains(token.rsplit('.').next().unwrap()));
    }
}

#[test]
fn npm_and_pip_use_the_tokens_of_the_users_settings() {
    needs!("npm", "python3", "git");
    let secret = format!("npm_{REAL}0123456789");
    let npm = (
        "npm",
        "https://packages.test/npm/",
        "npm view left-pad --no-update-notifier",
    );
    let pip = (
        "pypi",
        "https://packages.test/simple/",
        "python3 -m pip download -q --disable-pip-version-check six",
    );
    let npmrc = |login: &str| {
        format!(
            "registry=https://packages.test/npm/\n//other.test/:_authToken=other-{REAL}\n//packages.test/npm/:{login}\n"
        )
    };
    for ((kind, url, command), path, text, sent) in [
        (
            npm,
            ".npmrc",
            npmrc(&format!("_authToken={secret}")),
            format!("Bearer {secret}"),
        ),
        (
            npm,
            ".npmrc",
            npmrc("_authToken=${NPM_TOKEN}"),
            format!("Bearer {secret}"),
        ),
        (
            npm,
            ".npmrc",
            npmrc(&basic("me", &secret).replace("Basic ", "_auth=")),
            basic("me", &secret),
        ),
        (
            pip,
            "config/pip/pip.conf",
            format!("[global]\nindex-url = https://me:{secret}@packages.test/simple\n"),
            basic("me", &secret),
        ),
    ] {
        let origin = Origin::answering(Speaks::Tls, |_| async { reply(404, "{}") });
        let (fixture, _proxy) = project(
            &origin,
            &format!("[[registries]]\nkind = '{kind}'\nurl = '{url}'"),
        );
        fixture.home.write(path, &text);
        let outcome = run_in_project(
            &fixture.env("NPM_TOKEN", &secret),
            &[],
            &format!("{command}; cat ~/{path}; {DUMP}"),
        );
        let keys: Vec<_> = (origin.requests().iter())
            .filter_map(|seen| seen.headers.get("authorization").map(String::from))
            .collect();
        assert!(keys.contains(&sent), "{text}\n{}", outcome.text());
    }
}
