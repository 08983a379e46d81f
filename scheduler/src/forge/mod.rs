//! The forges. A server uses GitHub for pull requests, and plain git for everything else.

pub mod git;
pub mod github;

use std::sync::Arc;

use anyhow::Context as _;
use async_trait::async_trait;
use brake1_common::git::{Credential, Git};

use self::{git::RemoteRepos, github::GitHub};
use crate::{
    planner::{Forge, Wanted},
    rules::{
        reads::{Position, Pull, Read, Subject},
        review::News,
    },
};

pub struct ServerForges {
    pub plain: RemoteRepos,
    pub github: Option<Arc<GitHub>>,
}

impl ServerForges {
    fn of(&self, is_pull_request: bool) -> anyhow::Result<&dyn Forge> {
        if is_pull_request {
            Ok(self.github.as_deref().context("this server has no [github] in its configuration")?)
        } else {
            Ok(&self.plain)
        }
    }
}

#[async_trait]
impl Forge for ServerForges {
    async fn subject(&self, wanted: &Wanted) -> anyhow::Result<Subject> {
        self.of(wanted.pull.is_some())?.subject(wanted).await
    }

    async fn target(&self, subject: &Subject, given: Option<&str>) -> anyhow::Result<String> {
        self.of(subject.pull.is_some())?.target(subject, given).await
    }

    async fn locate(&self, subject: &Subject, last: Option<&Position>) -> anyhow::Result<Option<Position>> {
        self.of(subject.pull.is_some())?.locate(subject, last).await
    }

    async fn git(&self, subject: &Subject, position: &Position) -> anyhow::Result<Git> {
        self.of(subject.pull.is_some())?.git(subject, position).await
    }

    async fn news(&self, read: &Read, position: &Position) -> anyhow::Result<News> {
        self.of(read.subject.pull.is_some())?.news(read, position).await
    }

    async fn was_merged(&self, subject: &Subject) -> anyhow::Result<bool> {
        self.of(subject.pull.is_some())?.was_merged(subject).await
    }

    async fn intent(&self, subject: &Subject, pull: &Pull) -> anyhow::Result<String> {
        self.of(true)?.intent(subject, pull).await
    }

    async fn workers_credential(&self, subject: &Subject) -> anyhow::Result<Option<Credential>> {
        self.of(subject.pull.is_some())?.workers_credential(subject).await
    }
}
