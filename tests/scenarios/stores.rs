//! The one contract that both stores keep.

use std::sync::Arc;

use brake1_scheduler::store::{SqliteStore, Store, Table, Write};

fn put(table: Table, key: &str, value: Option<&[u8]>) -> Write {
    Write { table, key: key.to_owned(), value: value.map(<[u8]>::to_vec) }
}

async fn all(store: &dyn Store, table: Table) -> Vec<(String, Vec<u8>)> {
    let (mut records, mut cursor) = store.scan(table, None).await.unwrap();
    while cursor.is_some() {
        let (page, next) = store.scan(table, cursor).await.unwrap();
        records.extend(page);
        cursor = next;
    }
    records.sort();
    records.dedup();
    records
}

/// `reopened` is a second connection to the same data.
async fn keeps_the_contract(store: Arc<dyn Store>, reopened: Arc<dyn Store>) {
    let (open, closed) = (Table::OpenReviews, Table::ClosedReviews);
    let large = vec![0xff; 3 << 20];
    store
        .commit(&[put(open, "a", Some(b"\0first")), put(open, "b", Some(&large)), put(closed, "never", None)])
        .await
        .unwrap();
    store.commit(&[put(open, "a", None), put(closed, "a", Some(b"second"))]).await.unwrap();
    assert_eq!(all(&*reopened, open).await, [("b".to_owned(), large)]);
    assert_eq!(reopened.get(closed, &["never", "a"]).await.unwrap(), [None, Some(b"second".to_vec())]);
    assert_eq!(reopened.get(open, &["a"]).await.unwrap(), [None]);
    assert_eq!(all(&*reopened, Table::Outages).await, []);

    let many: Vec<_> = (0..2_500).map(|key| put(Table::Notes, &key.to_string(), Some(b"x"))).collect();
    store.commit(&many).await.unwrap();
    assert_eq!(all(&*reopened, Table::Notes).await.len(), many.len());

    let newer = br#"{"version": 3, "record": {}}"#;
    store.commit(&[put(open, "newer", Some(newer))]).await.unwrap();
    assert!(reopened.review(&"newer".parse().unwrap()).await.unwrap_err().to_string().contains("newer brake1"));
}

#[tokio::test]
async fn sqlite_keeps_the_contract() {
    let dir = tempfile::tempdir().unwrap();
    let open = || Arc::new(SqliteStore::open(&dir.path().join("db")).unwrap());
    keeps_the_contract(open(), open()).await;
}

#[cfg(feature = "services")]
mod redis {
    use std::time::Duration;

    use brake1_scheduler::store::{Fenced, RedisStore};

    use super::*;

    async fn two_schedulers(lease: Duration) -> (RedisStore, RedisStore) {
        let (url, prefix) = (brake1_testing::redis_url().into(), uuid::Uuid::new_v4().to_string());
        let mut first = RedisStore::connect(&url, &prefix, lease).await.unwrap();
        first.acquire_lease("").await;
        (first, RedisStore::connect(&url, &prefix, lease).await.unwrap())
    }

    #[tokio::test]
    async fn redis_keeps_the_contract() {
        let (first, second) = two_schedulers(Duration::from_secs(30)).await;
        assert!(first.durability_gaps().await.is_empty());
        keeps_the_contract(Arc::new(first), Arc::new(second)).await;
    }

    #[tokio::test]
    async fn writer_that_has_lost_its_lease_changes_nothing() {
        let (first, mut second) = two_schedulers(Duration::from_millis(100)).await;
        second.acquire_lease("").await;
        let error = first.commit(&[put(Table::Outages, "stale", Some(b"x"))]).await.unwrap_err();
        assert!(error.is::<Fenced>());
        assert_eq!(all(&second, Table::Outages).await, []);
    }
}
