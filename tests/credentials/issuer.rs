//! A stand-in for a login service whose refresh tokens work once, and for an API behind it.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{REAL, authorization, reply, text_of};
use crate::support::model_api::Api;
use crate::support::{Body, Origin, Speaks};

pub struct Issuer {
    makes_jwts: bool,
    pub state: Mutex<State>,
    /// An answer with new tokens takes a permit, so a test can hold one back.
    pub answers: Semaphore,
}

#[derive(Default)]
pub struct State {
    /// Only the tokens of this generation work.
    pub generation: usize,
    is_expired: bool,
    /// Requests with a refresh token that was spent or never issued.
    pub rejected: usize,
}

impl Issuer {
    /// `/expire` ends the life of the access token. `api` answers requests that have a good one.
    pub fn start(makes_jwts: bool, api: Option<Arc<Api>>) -> (Arc<Self>, Origin) {
        let issuer = Arc::new(Self {
            makes_jwts,
            state: Mutex::default(),
            answers: Semaphore::new(1000),
        });
        let served = issuer.clone();
        let answer = move |request| served.clone().answer(request, api.clone());
        (issuer, Origin::answering(Speaks::Tls, answer))
    }

    pub fn access_token(&self, generation: usize) -> String {
        self.token("sk-ant-oat01", generation)
    }

    pub fn id_token(&self, generation: usize) -> String {
        self.token("id", generation)
    }

    pub fn refresh_token(&self, generation: usize) -> String {
        format!("sk-ant-ort01-{REAL}-{generation:040}")
    }

    fn token(&self, kind: &str, generation: usize) -> String {
        let secret = format!("{kind}-{REAL}-{generation:040}");
        if !self.makes_jwts {
            return secret;
        }
        let account = json!({ "chatgpt_plan_type": "pro", "chatgpt_account_id": "account", "chatgpt_user_id": "user" });
        let claims = json!({ "exp": 4_000_000_000_u64, "jti": generation, "https://api.openai.com/auth": account });
        let [header, claims] = [json!({ "alg": "RS256" }), claims]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
        format!("{header}.{claims}.{secret}")
    }

    async fn answer(
        self: Arc<Self>,
        request: http::Request<Body>,
        api: Option<Arc<Api>>,
    ) -> http::Response<Body> {
        let path = request.uri().path().to_owned();
        if path.ends_with("/token") {
            return self.renew(&text_of(request).await).await;
        } else if path == "/expire" {
            self.state.lock().is_expired = true;
            return reply(200, "expired");
        }
        let is_good = {
            let state = self.state.lock();
            let expected = format!("Bearer {}", self.access_token(state.generation));
            !state.is_expired && authorization(&request) == expected
        };
        match api {
            Some(api) if is_good || path.ends_with("/hello") => api.answer(request).await,
            None if is_good => reply(200, json!({ "saw": authorization(&request) })),
            _ => {
                let error = json!({ "type": "authentication_error", "code": "token_expired", "message": "OAuth token has expired" });
                reply(401, json!({ "type": "error", "error": error }))
            }
        }
    }

    async fn renew(&self, body: &str) -> http::Response<Body> {
        let mut form = url::form_urlencoded::parse(body.as_bytes());
        let given = match serde_json::from_str::<Value>(body) {
            Ok(json) => json["refresh_token"].as_str().map(String::from),
            Err(_) => form
                .find(|(name, _)| name == "refresh_token")
                .map(|(_, value)| value.into()),
        };
        let next = {
            let mut state = self.state.lock();
            if given != Some(self.refresh_token(state.generation)) {
                state.rejected += 1;
                return reply(400, json!({ "error": "invalid_grant" }));
            }
            (state.generation, state.is_expired) = (state.generation + 1, false);
            state.generation
        };
        self.answers.acquire().await.unwrap().forget();
        let tokens = json!({
            "access_token": self.access_token(next),
            "refresh_token": self.refresh_token(next),
            "id_token": self.id_token(next),
            "expires_in": 28_800,
            "scope": "user:inference user:profile",
            "token_type": "Bearer",
        });
        reply(200, tokens)
    }
}
