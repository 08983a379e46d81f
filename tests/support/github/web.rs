//! The fake's web host: signing in, and creating an App from a manifest. GitHub describes these only in its docs.

use std::collections::HashMap;

use axum::{
    Form, Json, Router,
    extract::{Query, State},
    response::Redirect,
    routing::{get, post},
};
use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use super::{
    APP_KEY, FakeGitHub, WEBHOOK_SECRET, rest,
    state::{Access, CLIENT_ID, CLIENT_SECRET},
};

pub const APP_CODE: &str = "scripted-app-code";

type Fields = HashMap<String, String>;

pub fn routes() -> Router<FakeGitHub> {
    Router::new()
        .route("/git/login/oauth/authorize", get(authorize))
        .route("/git/login/oauth/access_token", post(exchange))
        .route("/organizations/acme/settings/apps/new", post(create_app))
}

fn back_to(url: &str, code: &str, state: &str) -> Redirect {
    Redirect::to(reqwest::Url::parse_with_params(url, [("code", code), ("state", state)]).unwrap().as_str())
}

async fn authorize(State(github): State<FakeGitHub>, Query(query): Query<Fields>) -> Redirect {
    let (mut state, code) = (github.state(), uuid::Uuid::new_v4().to_string());
    assert_eq!([&query["client_id"], &query["code_challenge_method"]], [CLIENT_ID, "S256"]);
    let login = state.at_the_browser;
    state.codes.insert(code.clone(), (login, query["code_challenge"].clone()));
    back_to(&query["redirect_uri"], &code, &query["state"])
}

async fn exchange(State(github): State<FakeGitHub>, Form(form): Form<Fields>) -> Json<Value> {
    let (mut state, proof) = (github.state(), BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&form["code_verifier"])));
    let is_the_app = [&form["client_id"], &form["client_secret"]] == [CLIENT_ID, CLIENT_SECRET];
    let Some((login, _)) = state.codes.remove(&form["code"]).filter(|(_, challenge)| is_the_app && *challenge == proof)
    else {
        return Json(json!({ "error": "bad_verification_code" }));
    };
    let token = format!("ghu_{}", uuid::Uuid::new_v4().simple());
    state.tokens.insert(token.clone(), Access::Person(login));
    Json(json!({ "access_token": token, "expires_in": 28_800, "scope": "", "token_type": "bearer" }))
}

async fn create_app(
    State(github): State<FakeGitHub>,
    Query(query): Query<Fields>,
    Form(form): Form<Fields>,
) -> Redirect {
    let manifest: Value = serde_json::from_str(&form["manifest"]).unwrap();
    assert_eq!(
        json!({ "permissions": manifest["default_permissions"], "events": manifest["default_events"] }),
        rest::needed()
    );
    github.state().manifest = Some(manifest.clone());
    back_to(manifest["redirect_url"].as_str().unwrap(), APP_CODE, &query["state"])
}

pub fn secrets_of_the_app() -> [(String, Value); 4] {
    let pem = String::from_utf8_lossy(&APP_KEY);
    [("pem", &*pem), ("client_id", CLIENT_ID), ("client_secret", CLIENT_SECRET), ("webhook_secret", WEBHOOK_SECRET)]
        .map(|(key, value)| (key.into(), value.into()))
}
