//! The few fields of GitHub's objects that brake1 reads. They serialize too, to be cached without the rest.

use brake1_common::ids::Sha;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct App {
    pub id: u64,
    #[serde(default)]
    pub slug: String,
}

#[derive(Serialize, Deserialize)]
pub struct Installation {
    pub id: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Installations {
    pub installations: Vec<Installation>,
}

#[derive(Deserialize)]
pub struct AccessToken {
    pub token: String,
    pub expires_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct User {
    pub id: u64,
    pub login: String,
    #[serde(rename = "type", default)]
    pub kind: String,
}

#[derive(Serialize, Deserialize)]
pub struct Repository {
    pub id: u64,
    pub full_name: String,
    #[serde(default)]
    pub default_branch: String,
    #[serde(default)]
    pub archived: bool,
    pub visibility: Option<String>,
    /// What the user whose token asks may do.
    pub permissions: Option<Permissions>,
}

#[derive(Serialize, Deserialize)]
pub struct Permissions {
    pub push: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Repositories {
    pub repositories: Vec<Repository>,
}

#[derive(Serialize, Deserialize)]
pub struct Branch {
    #[serde(rename = "ref")]
    pub name: String,
    pub sha: Sha,
    /// A fork that has been deleted leaves no repository.
    pub repo: Option<Repository>,
    #[serde(default)]
    pub label: Option<String>,
}

/// A pull request as a list gives it.
#[derive(Serialize, Deserialize)]
pub struct ListedPull {
    pub number: u64,
    pub state: String,
    #[serde(default)]
    pub draft: bool,
    pub updated_at: Timestamp,
    pub head: Branch,
    pub base: Branch,
    pub stack: Option<Stack>,
}

#[derive(Serialize, Deserialize)]
pub struct Stack {
    pub base: Trunk,
}

#[derive(Serialize, Deserialize)]
pub struct Trunk {
    #[serde(rename = "ref")]
    pub name: String,
}

/// The branch that a pull request will end up in, and whose policy it must meet.
pub fn target<'a>(base: &'a Branch, stack: Option<&'a Stack>) -> &'a str {
    stack.map_or(&base.name, |stack| &stack.base.name)
}

#[derive(Serialize, Deserialize)]
pub struct Label {
    pub name: String,
}

#[derive(Serialize, Deserialize)]
pub struct PullRequest {
    pub state: String,
    pub merged_at: Option<Timestamp>,
    #[serde(default)]
    pub draft: bool,
    pub title: String,
    pub body: Option<String>,
    pub user: Option<User>,
    pub labels: Vec<Label>,
    pub comments: u64,
    pub additions: usize,
    pub deletions: usize,
    pub updated_at: Timestamp,
    pub head: Branch,
    pub base: Branch,
    pub stack: Option<Stack>,
}

#[derive(Serialize, Deserialize)]
pub struct Issue {
    pub title: String,
    pub body: Option<String>,
    pub repository_url: String,
    pub pull_request: Option<Empty>,
}

#[derive(Serialize, Deserialize)]
pub struct Empty {}

#[derive(Serialize, Deserialize)]
pub struct IssueComment {
    pub id: u64,
    #[serde(default)]
    pub body: String,
    pub user: Option<User>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct Permission {
    pub permission: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CheckRun {
    pub id: u64,
    pub name: String,
    pub head_sha: Sha,
    pub status: String,
    pub conclusion: Option<String>,
    pub started_at: Option<Timestamp>,
    pub completed_at: Option<Timestamp>,
    pub external_id: Option<String>,
    pub app: Option<App>,
}

#[derive(Serialize, Deserialize)]
pub struct CheckRuns {
    pub check_runs: Vec<CheckRun>,
}

#[derive(Serialize, Deserialize)]
pub struct CheckSuite {
    pub conclusion: Option<String>,
    pub latest_check_runs_count: u64,
    pub updated_at: Option<Timestamp>,
    pub app: Option<App>,
}

#[derive(Serialize, Deserialize)]
pub struct CheckSuites {
    pub check_suites: Vec<CheckSuite>,
}

#[derive(Serialize, Deserialize)]
pub struct WorkflowRun {
    pub id: u64,
    pub conclusion: Option<String>,
    pub updated_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct WorkflowRuns {
    pub workflow_runs: Vec<WorkflowRun>,
}

/// A job of GitHub Actions is a check run, and reads like one.
#[derive(Serialize, Deserialize)]
pub struct WorkflowJobs {
    pub jobs: Vec<CheckRun>,
}

#[derive(Serialize, Deserialize)]
pub struct CommitStatus {
    pub context: String,
    pub state: String,
    pub description: Option<String>,
    pub updated_at: Timestamp,
}

/// The latest status of each context. Its own `state` is not read: it says pending when there are none.
#[derive(Serialize, Deserialize)]
pub struct CombinedStatus {
    pub statuses: Vec<CommitStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct GitRef {
    #[serde(rename = "ref")]
    pub name: String,
    pub object: GitObject,
}

#[derive(Serialize, Deserialize)]
pub struct GitObject {
    pub sha: Sha,
}
