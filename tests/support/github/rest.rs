//! The fake's REST API, with the limits that GitHub has and its description does not state.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash as _, Hasher as _},
    time::{Duration, Instant},
};

use axum::{
    Json,
    extract::{Path, Query, State as Shared},
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::{
    FakeGitHub,
    schema::Operation,
    state::{APP_ID, Access, INSTALLATION, REPO_ID, State, now, user},
    web,
};

const HOURLY_LIMIT: usize = 5_000;
const WRITES_A_MINUTE: usize = 80;

struct Request<'a> {
    method: &'a str,
    query: &'a HashMap<String, String>,
    body: &'a Value,
    access: Access,
}

/// The route in GitHub's description and as much of the reply as matters, or a status with its message.
type Answer = Result<(String, Value), (u16, &'static str)>;

fn refusal(status: u16, message: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), Json(json!({ "message": message }))).into_response()
}

fn access(state: &State, headers: &HeaderMap) -> Option<Access> {
    let token = headers.get("authorization")?.to_str().ok()?.strip_prefix("Bearer ")?;
    let as_app = || {
        let claims: Value =
            serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()?;
        (claims["iss"].to_string().trim_matches('"') == APP_ID.to_string()).then_some(Access::App)
    };
    state.tokens.get(token).copied().or_else(as_app)
}

pub async fn handle(
    Shared(github): Shared<FakeGitHub>,
    Path(path): Path<String>,
    Query(query): Query<HashMap<String, String>>,
    (method, uri, headers): (Method, Uri, HeaderMap),
    body: String,
) -> Response {
    let mut state = github.state();
    if state.is_down {
        return refusal(503, "down");
    }
    if let Some(until) = state.limited_until.filter(|until| Instant::now() < *until) {
        let wait = (until - Instant::now()).as_secs() + 1;
        return ([("retry-after", wait.to_string())], refusal(403, "You have exceeded a secondary rate limit"))
            .into_response();
    }
    if path == format!("app-manifests/{}/conversions", web::APP_CODE) && state.manifest.is_some() {
        let operation = Operation::of("POST", "/app-manifests/{code}/conversions");
        let mut app = json!({ "id": APP_ID, "html_url": format!("{}/apps/brake1", github.url) });
        app.as_object_mut().unwrap().extend(web::secrets_of_the_app());
        return (StatusCode::CREATED, Json(operation.reply(&app).unwrap())).into_response();
    }
    let Some(access) = access(&state, &headers) else { return refusal(401, "Bad credentials") };
    if access == Access::User && state.denied_to_token.iter().any(|part| path.contains(part)) {
        return refusal(403, "Resource not accessible by personal access token");
    }
    if let Some(old) =
        state.names.iter().find(|name| *name != state.name() && path.starts_with(&format!("repos/{name}/")))
    {
        let status = if method == Method::GET { StatusCode::MOVED_PERMANENTLY } else { StatusCode::TEMPORARY_REDIRECT };
        return (status, [("location", format!("{}{}", github.url, uri.to_string().replacen(old, state.name(), 1)))])
            .into_response();
    }

    let is_write = method != Method::GET && !path.ends_with("access_tokens");
    if is_write {
        state.writes.push(Instant::now())
    } else {
        state.reads.push(uri.to_string())
    }
    let recent_writes = state.writes.iter().filter(|at| at.elapsed() < Duration::from_secs(60)).count();
    if recent_writes > WRITES_A_MINUTE || state.charged_reads + state.writes.len() > HOURLY_LIMIT {
        state.violations.push("a rate limit was passed".into());
        return refusal(429, "API rate limit exceeded");
    }

    let body = serde_json::from_str(&body).unwrap_or_default();
    let request = Request { method: method.as_str(), query: &query, body: &body, access };
    let answered = route(&github, &mut state, &request, &path.split('/').collect::<Vec<_>>());
    let checked = answered.map_err(|(status, message)| (status, message.to_owned())).and_then(|(route, partial)| {
        let operation = Operation::of(request.method, &route);
        let reply = operation.check_request(&query, &body).and_then(|()| operation.reply(&partial));
        Ok((operation.status, reply.map_err(|fault| (422, fault))?))
    });
    let (status, reply) = match checked {
        Ok(answer) => answer,
        Err((status, message)) => {
            state.violations.extend((![404, 500].contains(&status)).then(|| format!("{method} {path}: {message}")));
            return refusal(status, &message);
        }
    };
    if is_write && state.replies_to_lose > 0 {
        state.replies_to_lose -= 1;
        return refusal(502, "Server Error");
    }
    let mut hasher = DefaultHasher::new();
    reply.to_string().hash(&mut hasher);
    let etag = format!("W/\"{:x}\"", hasher.finish());
    if headers.get("if-none-match").is_some_and(|known| *known == *etag) {
        return StatusCode::NOT_MODIFIED.into_response();
    }
    state.charged_reads += usize::from(!is_write);
    let remaining = HOURLY_LIMIT.saturating_sub(state.charged_reads + state.writes.len()).to_string();
    (StatusCode::from_u16(status).unwrap(), [("etag", etag), ("x-ratelimit-remaining", remaining)], Json(reply))
        .into_response()
}

impl Request<'_> {
    fn page(&self, items: impl Iterator<Item = Value>) -> Value {
        let number =
            |name: &str, default| self.query.get(name).map_or(default, |value| value.parse::<usize>().unwrap());
        let size = number("per_page", 30).min(100);
        items.skip((number("page", 1) - 1) * size).take(size).collect()
    }
}

/// What GitHub's docs ask of an App for the routes and events that brake1 uses.
pub fn needed() -> Value {
    json!({
        "permissions": {
            "checks": "write", "contents": "read", "issues": "read", "merge_queues": "read", "metadata": "read",
            "pull_requests": "write", "statuses": "read",
        },
        "events": ["issue_comment", "merge_group", "pull_request", "repository", "status"],
    })
}

fn granted(mut to: Value, unaccepted: Option<&str>) -> Value {
    (to["permissions"], to["events"]) = (needed()["permissions"].clone(), needed()["events"].clone());
    to["permissions"].as_object_mut().unwrap().retain(|name, _| Some(name.as_str()) != unaccepted);
    to
}

fn route(github: &FakeGitHub, state: &mut State, request: &Request, path: &[&str]) -> Answer {
    let repositories = request.page((REPO_ID..=REPO_ID + state.empty_repositories).map(|id| state.repository(id)));
    let (route, reply) = match (request.access, request.method, path) {
        (Access::App, "GET", ["app"]) => ("/app", granted(json!({ "id": APP_ID, "slug": "brake1" }), None)),
        (Access::App, "GET", ["app", "installations"]) => (
            "/app/installations",
            request.page([granted(json!({ "id": INSTALLATION }), state.unaccepted_permission)].into_iter()),
        ),
        (Access::App, "GET", ["repos", _, _, "installation"]) => {
            ("/repos/{owner}/{repo}/installation", json!({ "id": INSTALLATION }))
        }
        (Access::App, "POST", ["app", "installations", _, "access_tokens"]) => {
            let is_narrow =
                *request.body == json!({ "repository_ids": [REPO_ID], "permissions": { "contents": "read" } });
            // A read of the scheduler's asks for a token too, but never for three in a row.
            let is_for_a_grant = state.reads.iter().rev().take(3).all(|read| read.ends_with("access_tokens"));
            if is_narrow && is_for_a_grant && state.job_tokens_to_refuse > 0 {
                state.job_tokens_to_refuse -= 1;
                return Err((500, "Server Error"));
            }
            let token = format!("ghs_{APP_ID}_{}", uuid::Uuid::new_v4());
            state
                .tokens
                .insert(token.clone(), if is_narrow { Access::ReadOneRepository } else { Access::Installation });
            let lifetime = Duration::from_mins(if is_narrow && state.job_tokens_expire { 1 } else { 60 });
            let expires_at = format!("{:.0}", jiff::Timestamp::now() + lifetime);
            (
                "/app/installations/{installation_id}/access_tokens",
                json!({ "token": token, "expires_at": expires_at, "permissions": {} }),
            )
        }
        (Access::Installation, "GET", ["installation", "repositories"]) => {
            ("/installation/repositories", json!({ "repositories": repositories }))
        }
        (Access::User, "GET", ["user"]) => {
            ("/user", json!({ "login": "gatekeeper", "type": "User", "user_view_type": "private" }))
        }
        (Access::Person(login), "GET", ["user"]) => {
            let id = user(login.trim_end_matches("-renamed"))["id"].clone();
            ("/user", json!({ "id": id, "login": login, "type": "User", "user_view_type": "private" }))
        }
        (Access::Person(_), "GET", ["user", "installations"]) => (
            "/user/installations",
            json!({ "installations": request.page([json!({ "id": INSTALLATION })].into_iter()) }),
        ),
        (Access::Person(login), "GET", ["user", "installations", _, "repositories"]) => {
            // Everyone was given a repository, so that no test passes on an empty list.
            let ids = [REPO_ID + 1].into_iter().chain((!state.strangers.contains(&login)).then_some(REPO_ID));
            let with_rights = |id| {
                let mut repo = state.repository(id);
                repo["permissions"] = json!({ "pull": true, "push": id != REPO_ID || !login.starts_with("outsider") });
                repo
            };
            (
                "/user/installations/{installation_id}/repositories",
                json!({ "repositories": request.page(ids.map(with_rights)) }),
            )
        }
        (Access::User, "GET", ["user", "repos"]) => ("/user/repos", repositories),
        (Access::Installation | Access::User, "GET", ["repos", _, name, "pulls"]) if name.starts_with("empty-") => {
            ("/repos/{owner}/{repo}/pulls", json!([]))
        }
        (Access::Installation | Access::User, _, ["repos", owner, name, rest @ ..]) => {
            if format!("{owner}/{name}") != state.name() {
                return Err((404, "Not Found"));
            }
            let (route, reply) = if request.method == "GET" {
                read(github, state, request, rest)?
            } else {
                write(state, request, rest)?
            };
            return Ok((format!("/repos/{{owner}}/{{repo}}/{route}"), reply));
        }
        _ => return Err((403, "Resource not accessible with this credential")),
    };
    Ok((route.to_owned(), reply))
}

fn shown_run(run: &Value) -> Value {
    let fields = ["id", "name", "head_sha", "status", "conclusion", "started_at", "completed_at", "external_id", "app"];
    fields.map(|key| (key, run[key].clone())).into_iter().collect()
}

fn read(github: &FakeGitHub, state: &State, request: &Request, path: &[&str]) -> Answer {
    let comments_on = |number: &str| {
        let number: u64 = number.parse().unwrap();
        state.comments.iter().filter(move |comment| comment.pull == number)
    };
    let (route, reply) = match path {
        ["pulls"] => {
            let asks = |key, value: &str| request.query.get(key).map(|asked| asked == value);
            let listed = state.pulls.iter().filter(|pull| pull.is_open || asks("state", "all") == Some(true));
            let is_from_head = |pull: &Value| asks("head", pull["head"]["label"].as_str().unwrap()) != Some(false);
            ("pulls", request.page(listed.map(|pull| state.listed(pull)).filter(is_from_head)))
        }
        ["pulls", number] => {
            let mut pull = state
                .listed(state.pulls.iter().find(|pull| pull.number.to_string() == *number).ok_or((404, "Not Found"))?);
            (pull["comments"], pull["additions"]) = (comments_on(number).count().into(), 200.into());
            ("pulls/{pull_number}", pull)
        }
        ["issues", number] => {
            let (title, body) = state.issues.get(&number.parse().unwrap()).ok_or((404, "Not Found"))?;
            let repository_url = format!("{}/api/v3/repos/{}", github.url, state.name());
            (
                "issues/{issue_number}",
                json!({ "number": 1, "title": title, "body": body, "repository_url": repository_url }),
            )
        }
        ["issues", number, "comments"] => {
            let since = request.query.get("since").cloned().unwrap_or_default();
            let listed =
                comments_on(number).filter(|comment| comment.updated_at >= since).map(|comment| comment.json());
            ("issues/{issue_number}/comments", request.page(listed))
        }
        ["collaborators", login, "permission"] => {
            if login.ends_with("[bot]") {
                return Err((404, "not a user"));
            }
            // On a public repository everyone can read.
            let permission = if login.starts_with("outsider") { "read" } else { "write" };
            ("collaborators/{username}/permission", json!({ "permission": permission }))
        }
        ["commits", sha, "status"] => {
            let mut seen = Vec::new();
            let latest = state.statuses.iter().rev().filter(|status| status["sha"] == *sha).filter(|status| {
                seen.push(&status["context"]);
                seen.iter().filter(|context| ***context == status["context"]).count() == 1
            });
            let shown = |status: &Value| {
                ["context", "state", "description", "updated_at"]
                    .map(|key| (key, status[key].clone()))
                    .into_iter()
                    .collect()
            };
            ("commits/{ref}/status", json!({ "state": "pending", "statuses": request.page(latest.map(shown)) }))
        }
        ["commits", sha, "check-runs"] => {
            let allows = |name: &str, value: String| request.query.get(name).is_none_or(|wanted| *wanted == value);
            let runs = state.check_runs.iter().filter(|run| {
                run["head_sha"] == *sha
                    && allows("check_name", run["name"].as_str().unwrap().into())
                    && allows("app_id", run["app"]["id"].to_string())
            });
            ("commits/{ref}/check-runs", json!({ "check_runs": request.page(runs.map(shown_run)) }))
        }
        ["commits", sha, "check-suites"] => {
            let jobless = state.jobless_workflows.get(*sha).map(|conclusion| {
                json!({ "status": "completed", "conclusion": conclusion, "app": { "slug": "github-actions" } })
            });
            let unused = json!({ "status": "queued", "app": { "slug": "some-app" } });
            ("commits/{ref}/check-suites", json!({ "check_suites": request.page(jobless.into_iter().chain([unused])) }))
        }
        // Each job of CI is a workflow of its own.
        ["actions", "runs"] => {
            let sha = &request.query["head_sha"];
            let run = |id: &Value, conclusion: Value| json!({ "id": id, "conclusion": conclusion, "updated_at": "2020-01-01T00:00:00Z" });
            let runs = state
                .check_runs
                .iter()
                .filter(|own| own["head_sha"] == *sha)
                .map(|own| run(&own["id"], own["conclusion"].clone()));
            let jobless = state.jobless_workflows.get(sha).map(|conclusion| run(&json!(0), json!(conclusion)));
            ("actions/runs", json!({ "workflow_runs": request.page(runs.chain(jobless)) }))
        }
        ["actions", "runs", id, "jobs"] => {
            let job = |own: &Value| {
                let mut job = json!({ "started_at": "2020-01-01T00:00:00Z" });
                ["id", "name", "head_sha", "status", "conclusion"]
                    .into_iter()
                    .for_each(|key| job[key] = own[key].clone());
                job
            };
            let jobs = state.check_runs.iter().filter(|own| own["id"].as_u64() == id.parse().ok()).map(job);
            ("actions/runs/{run_id}/jobs", json!({ "jobs": request.page(jobs) }))
        }
        ["git", "matching-refs", prefix @ ..] => {
            let listed = github.git.git(&[
                "for-each-ref",
                "--format=%(objectname) %(refname)",
                &format!("refs/{}", prefix.join("/")),
            ]);
            let refs = listed.lines().filter_map(|line| line.split_once(' '));
            (
                "git/matching-refs/{ref}",
                refs.map(|(sha, name)| json!({ "ref": name, "object": { "sha": sha } })).collect(),
            )
        }
        _ => return Err((400, "the fake has no such route")),
    };
    Ok((route.to_owned(), reply))
}

fn write(state: &mut State, request: &Request, path: &[&str]) -> Answer {
    let body = request.body;
    let length = |value: &Value| value.as_str().unwrap_or_default().len();
    let annotations = body["output"]["annotations"].as_array().cloned().unwrap_or_default();
    let (route, reply) = match (request.method, path) {
        _ if length(&body["body"]).max(length(&body["output"]["summary"])) > 65_535 => return Err((422, "too long")),
        _ if annotations.len() > 50 || annotations.iter().any(|note| length(&note["title"]) > 255) => {
            return Err((422, "annotations"));
        }
        (_, ["check-runs", ..]) if request.access != Access::Installation => {
            return Err((403, "You must authenticate via a GitHub App"));
        }
        ("POST", ["issues", number, "comments"]) => {
            let author = if request.access == Access::User { "gatekeeper" } else { "brake1[bot]" };
            (
                "issues/{issue_number}/comments",
                state.add_comment(number.parse().unwrap(), author, body["body"].as_str().unwrap()).json(),
            )
        }
        ("PATCH", ["issues", "comments", id]) => {
            state.edits += 1;
            let comment = state.comments.iter_mut().find(|own| own.id.to_string() == *id).ok_or((404, "Not Found"))?;
            (comment.body, comment.updated_at) = (body["body"].as_str().unwrap().into(), now());
            ("issues/comments/{comment_id}", comment.json())
        }
        ("POST", ["statuses", sha]) => {
            let description = body["description"].as_str().unwrap_or_default();
            if description.chars().count() > 140 || description.chars().any(|c| c.len_utf8() == 4) {
                return Err((422, "description"));
            }
            let mut status = body.clone();
            (status["sha"], status["updated_at"]) = ((*sha).into(), now().into());
            state.statuses.push(status);
            ("statuses/{sha}", json!({ "creator": user("gatekeeper") }))
        }
        ("POST", ["check-runs"]) => {
            let mut run = body.clone();
            (run["id"], run["app"]) = ((state.check_runs.len() + 1).into(), json!({ "id": APP_ID }));
            state.check_runs.push(run.clone());
            ("check-runs", shown_run(&run))
        }
        ("PATCH", ["check-runs", id]) => {
            let run = &mut state.check_runs[id.parse::<usize>().unwrap() - 1];
            if run["status"] == "completed" {
                return Err((422, "a completed run cannot be opened again, and its annotations would be added twice"));
            }
            run.as_object_mut().unwrap().extend(body.as_object().unwrap().clone());
            ("check-runs/{check_run_id}", shown_run(run))
        }
        _ => return Err((400, "the fake has no such route")),
    };
    Ok((route.to_owned(), reply))
}
