//! The fake's git over HTTP: real `git http-backend`, behind a token.

use std::process::Stdio;

use axum::{
    body::Bytes,
    extract::{Path, State},
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use tokio::io::AsyncWriteExt as _;

use super::FakeGitHub;

pub async fn handle(
    State(github): State<FakeGitHub>,
    Path((_, _, path)): Path<(String, String, String)>,
    (method, uri, headers): (Method, Uri, HeaderMap),
    body: Bytes,
) -> Response {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let credentials = BASE64_STANDARD.decode(header("authorization").trim_start_matches("Basic ")).unwrap_or_default();
    let token = String::from_utf8(credentials).unwrap().strip_prefix("x-access-token:").unwrap_or_default().to_owned();
    let access = github.state().tokens.get(&token).copied();
    if access.is_none() && !github.state().is_public {
        return StatusCode::FORBIDDEN.into_response();
    }
    github.state().git_access.extend(access);

    let mut backend = tokio::process::Command::new("git");
    backend
        .arg("http-backend")
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("GIT_PROJECT_ROOT", &github.git.dir);
    backend.envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REQUEST_METHOD", method.as_str()),
        ("PATH_INFO", &format!("/{path}")),
        ("QUERY_STRING", uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", header("content-type")),
        ("HTTP_CONTENT_ENCODING", header("content-encoding")),
        ("HTTP_GIT_PROTOCOL", header("git-protocol")),
    ]);
    let mut backend = backend.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    backend.stdin.take().unwrap().write_all(&body).await.unwrap();
    let output = backend.wait_with_output().await.unwrap().stdout;
    let (head, content) = output.split_at(output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
    let content_type =
        str::from_utf8(head).unwrap().lines().find_map(|line| line.strip_prefix("Content-Type: ")).unwrap();
    ([("content-type", content_type.to_owned())], content.to_vec()).into_response()
}
