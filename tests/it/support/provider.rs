//! An OpenID Connect provider that signs in whoever a test names.

use std::collections::HashMap;
use std::sync::Arc;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use axum::http::HeaderMap;
use axum::routing::{get, post};
use axum::{Form, Json, Router};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;

use super::{Answer, Proxy, between, client, json, send, serve};
use crate::oauth::jwt;

pub struct Provider(String);

impl Provider {
    pub fn start() -> Self {
        let key = Arc::new(EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap());
        let (x, y) = key.public_key().as_ref()[1..].split_at(32);
        let keys = json!({"keys": [{"kty": "EC", "crv": "P-256", "x": BASE64.encode(x), "y": BASE64.encode(y)}]});
        let issuer = |headers: HeaderMap| format!("http://{}", headers["host"].to_str().unwrap());
        let metadata = move |headers| async move {
            let issuer = issuer(headers);
            Json(
                json!({"issuer": issuer, "jwks_uri": format!("{issuer}/keys"), "authorization_endpoint": issuer, "token_endpoint": format!("{issuer}/token")}),
            )
        };
        // A code reads `EMAIL NONCE`.
        let token = move |headers, Form(form): Form<HashMap<String, String>>| async move {
            let (email, nonce) = form["code"].split_once(' ').unwrap();
            let claims = json!({"iss": issuer(headers), "aud": "sitewarden", "sub": email, "email": email, "email_verified": true,
                "nonce": nonce, "exp": jiff::Timestamp::now().as_second() + 600});
            Json(json!({"id_token": jwt("ES256", &claims, |text| key.sign(&SystemRandom::new(), text).unwrap())}))
        };
        let router = Router::new()
            .route("/.well-known/openid-configuration", get(metadata))
            .route("/keys", get(async || Json(keys)));
        Self(serve(router.route("/token", post(token))))
    }

    pub fn config(&self) -> String {
        format!("[login]\nissuer = \"{}\"\nclient_id = \"sitewarden\"\n", self.0)
    }

    /// Finishes the sign-in that `begun` sends the browser to.
    pub fn sign_in(&self, proxy: &Proxy, begun: &Answer, email: &str) -> Answer {
        let [state, nonce] = ["state=", "nonce="].map(|name| between(begun.header("location"), name, "&"));
        let callback = format!("{}/oauth/callback?state={state}&code={email}+{nonce}", proxy.url);
        send(client().get(callback).header("cookie", begun.cookie())).unwrap()
    }
}
