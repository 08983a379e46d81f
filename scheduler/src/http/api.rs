//! The API's operations. Each one's attribute gives both its route and its entry in the OpenAPI description.

use axum::{Extension, Json};
use brake1_common::ids::{PoolName, ReviewId};
use serde::Deserialize;
use serde_json::Value;
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    extract::{Body, Named, Params},
    failure::{Failure, PostFailure},
};
use crate::{
    planner::{DryRun, PolicyInForce, Wanted},
    report::{Query, Report},
    rules::{
        PoolOrder,
        review::{Actor, Move},
    },
    view::{Overview, Status, Transcripts, WantedJobs},
    writer::{Handle, Listing},
};

type Reply<T> = Result<Json<T>, Failure>;

/// Each operation gets a handle that reaches no further than its token.
pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> OpenApiRouter<S> {
    OpenApiRouter::new()
        .routes(routes!(list_reviews, open_review))
        .routes(routes!(get_review))
        .routes(routes!(make_move))
        .routes(routes!(get_transcripts))
        .routes(routes!(get_review_id))
        .routes(routes!(dry_run))
        .routes(routes!(get_policy))
        .routes(routes!(get_report))
        .routes(routes!(get_pools))
        .routes(routes!(give_order))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
struct ListQuery {
    /// Add the latest closed reviews.
    all: bool,
    /// Only those that were merged after a pass with reduced confidence.
    watch: bool,
}

/// Lists reviews as they were last seen
#[utoipa::path(
    get, path = "/reviews", params(ListQuery),
    responses((status = OK, description = "The reviews", body = Vec<Status>), Failure)
)]
async fn list_reviews(
    Extension(handle): Extension<Handle>,
    Extension(actor): Extension<Actor>,
    Params(query): Params<ListQuery>,
) -> Result<impl axum::response::IntoResponse, Failure> {
    let mut json = b"[".to_vec();
    let append = |status: Status| {
        json.extend((json.len() > 1).then_some(b','));
        serde_json::to_writer(&mut json, &status.for_role(actor.role))
            .expect("a status holds only strings and numbers");
    };
    handle.list(Listing::of(query.all, query.watch), append).await?;
    json.push(b']');
    Ok(([(axum::http::header::CONTENT_TYPE, "application/json")], json))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Brevity {
    /// Leave out `rounds`, `jobs`, `moves` and the findings that are not pending.
    #[serde(default)]
    brief: bool,
}

impl Brevity {
    fn reply(&self, status: Status, actor: &Actor) -> Reply<Value> {
        Ok(Json(status.for_role(actor.role).to_json(self.brief)))
    }
}

/// Opens a review, or continues it
#[utoipa::path(
    post, path = "/reviews", params(Brevity), request_body = Wanted,
    responses((status = OK, description = "The review, once its policy is read", body = Status), Failure, PostFailure)
)]
async fn open_review(
    Extension(handle): Extension<Handle>,
    Extension(actor): Extension<Actor>,
    Params(brevity): Params<Brevity>,
    Body(wanted): Body<Wanted>,
) -> Reply<Value> {
    brevity.reply(handle.open(&wanted).await?, &actor)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct StatusQuery {
    /// A `revision`. The answer waits until the review differs from it, for 25 seconds at most.
    after: Option<String>,
    /// Answer once the review needs someone or is decided, or after 25 seconds.
    #[serde(default)]
    wait: bool,
}

/// Shows a review, with its head read afresh
#[utoipa::path(
    get, path = "/reviews/{id}", params(("id" = String, Path), StatusQuery, Brevity),
    responses((status = OK, description = "The review", body = Status), Failure)
)]
async fn get_review(
    Extension(handle): Extension<Handle>,
    Named(id): Named<ReviewId>,
    Extension(actor): Extension<Actor>,
    Params(query): Params<StatusQuery>,
    Params(brevity): Params<Brevity>,
) -> Reply<Value> {
    let status = match &query.after {
        Some(revision) => handle.watch(&id, Some(revision)).await?,
        None if query.wait => handle.watch(&id, None).await?,
        None => handle.status(&id).await?,
    };
    brevity.reply(status, &actor)
}

/// Records a ruling, a stop, a human's move or an escaped defect
#[utoipa::path(
    post, path = "/reviews/{id}/moves", params(("id" = String, Path), Brevity), request_body = Move,
    responses((status = OK, description = "The review after the move", body = Status), Failure, PostFailure)
)]
async fn make_move(
    Extension(handle): Extension<Handle>,
    Named(id): Named<ReviewId>,
    Extension(actor): Extension<Actor>,
    Params(brevity): Params<Brevity>,
    Body(made): Body<Move>,
) -> Reply<Value> {
    brevity.reply(handle.make(&id, made, actor.clone()).await?, &actor)
}

/// Shows what the jobs of a round said, read and cost, turn by turn
#[utoipa::path(
    get, path = "/reviews/{id}/transcripts", params(("id" = String, Path), WantedJobs),
    responses((status = OK, description = "The jobs, with credentials masked", body = Transcripts), Failure)
)]
async fn get_transcripts(
    Extension(handle): Extension<Handle>,
    Named(id): Named<ReviewId>,
    Params(wanted): Params<WantedJobs>,
) -> Reply<Transcripts> {
    Ok(Json(handle.transcripts(&id, wanted).await?))
}

/// Tells the id that the review of a pull request or a branch has, or would have
#[utoipa::path(
    get, path = "/review-id", params(Wanted),
    responses((status = OK, description = "The id", body = ReviewId, content_type = "application/json"), Failure)
)]
async fn get_review_id(Extension(handle): Extension<Handle>, Params(wanted): Params<Wanted>) -> Reply<ReviewId> {
    Ok(Json(handle.id(&wanted).await?))
}

/// Tells what a round would send and cost, and spends nothing
#[utoipa::path(
    post, path = "/dry-runs", request_body = Wanted,
    responses((status = OK, description = "What would be sent", body = DryRun), Failure, PostFailure)
)]
async fn dry_run(Extension(handle): Extension<Handle>, Body(wanted): Body<Wanted>) -> Reply<DryRun> {
    Ok(Json(handle.dry_run(&wanted).await?))
}

/// Shows the policy in force on a target branch
#[utoipa::path(
    get, path = "/policy", params(Wanted),
    responses((status = OK, description = "The policy", body = PolicyInForce), Failure)
)]
async fn get_policy(Extension(handle): Extension<Handle>, Params(wanted): Params<Wanted>) -> Reply<PolicyInForce> {
    Ok(Json(handle.policy(&wanted).await?))
}

/// Reports the spend of a period, and what it bought
#[utoipa::path(
    get, path = "/report", params(Query),
    responses((status = OK, description = "The report", body = Report), Failure)
)]
async fn get_report(Extension(handle): Extension<Handle>, Params(query): Params<Query>) -> Reply<Report> {
    Ok(Json(handle.report(&query).await?))
}

/// Shows the pools, budgets and workers
#[utoipa::path(get, path = "/pools", responses((status = OK, description = "The fleet", body = Overview), Failure))]
async fn get_pools(Extension(handle): Extension<Handle>) -> Reply<Overview> {
    Ok(Json(handle.overview().await?))
}

/// Pauses or resumes a pool, with a human's token
#[utoipa::path(
    post, path = "/pools/{name}/orders", params(("name" = String, Path)), request_body = PoolOrder,
    responses((status = OK, description = "The fleet after the order", body = Overview), Failure, PostFailure)
)]
async fn give_order(
    Extension(handle): Extension<Handle>,
    Named(pool): Named<PoolName>,
    Extension(actor): Extension<Actor>,
    Body(order): Body<PoolOrder>,
) -> Reply<Overview> {
    Ok(Json(handle.order(pool, order, actor).await?))
}
