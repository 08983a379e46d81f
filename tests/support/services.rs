//! What `tests/run` provides. A test that needs one of these fails without it.

use lapin::{Channel, Connection, options::QueueDeclareOptions};

use crate::RUNTIME;

fn provided(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run this test through tests/run"))
}

pub fn amqp_url() -> String {
    provided("BRAKE1_TEST_AMQP_URL")
}

pub fn redis_url() -> String {
    provided("BRAKE1_TEST_REDIS_URL")
}

/// The tests' own copy of Claude Code, never the contributor's.
pub fn claude() -> String {
    provided("BRAKE1_TEST_CLAUDE")
}

/// GitHub's OpenAPI description and its example webhooks, as npm has them.
pub fn github_descriptions() -> std::path::PathBuf {
    provided("BRAKE1_TEST_GITHUB").into()
}

/// The schema of each protocol's request, named after its pool's `kind`.
pub(crate) fn provider_schemas() -> std::path::PathBuf {
    provided("BRAKE1_TEST_PROVIDERS").into()
}

fn with_channel<T>(use_it: impl AsyncFnOnce(&Channel) -> lapin::Result<T>) -> T {
    RUNTIME.block_on(async {
        let connection = Connection::connect(&amqp_url(), Default::default()).await.unwrap();
        let result = use_it(&connection.create_channel().await.unwrap()).await.unwrap();
        connection.close(200, "done".into()).await.unwrap();
        result
    })
}

pub fn publish(queue: &str, body: &[u8]) {
    with_channel(async |channel| {
        channel.confirm_select(Default::default()).await?;
        channel.basic_publish("".into(), queue.into(), Default::default(), body, Default::default()).await?.await
    });
}

pub fn queue_length(queue: &str) -> u32 {
    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    with_channel(async |channel| channel.queue_declare(queue.into(), passive, Default::default()).await).message_count()
}

pub fn purge(queue: &str) {
    with_channel(async |channel| channel.queue_purge(queue.into(), Default::default()).await);
}

pub fn delete_queue(queue: &str) {
    with_channel(async |channel| channel.queue_delete(queue.into(), Default::default()).await);
}
