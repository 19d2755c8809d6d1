//! Caches the part of a snapshot that comes from the store, which would otherwise dominate its cost.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use baleen_proto::stored::{StoreQuery, StoreSummary, StoredTurn};
use futures_util::future::join;
use serde::de::DeserializeOwned;

use crate::store::SessionStore;
use crate::util::sync::lock_mutex;

const RECENT_TURN_COUNT: u32 = 50;

/// The maximum delay before a view shows another daemon's write, or the start of a new day.
const CACHE_TTL: Duration = Duration::from_secs(5);

/// A busy store must not freeze the views, which are needed most when something is slow.
const READ_TIMEOUT: Duration = Duration::from_millis(500);

/// The result of one read of the store.
pub struct CachedStoreSummary {
    pub summary: StoreSummary,
    pub recent_turns: Vec<StoredTurn>,
    revision: usize,
    read_at: Instant,
}

/// Holds the latest [`CachedStoreSummary`].
#[derive(Default)]
pub struct StoreSummaryCache(Mutex<Option<Arc<CachedStoreSummary>>>);

impl StoreSummaryCache {
    /// Returns the cached summary, after reading `store` again if it changed or the cache expired.
    ///
    /// If the read times out, the previous data is returned.
    pub async fn get_summary(&self, store: &Arc<SessionStore>) -> Arc<CachedStoreSummary> {
        let revision = store.get_revision();
        let read_at = Instant::now();
        if let Some(cached) = &*lock_mutex(&self.0)
            && cached.revision == revision
            && cached.read_at.elapsed() < CACHE_TTL
        {
            return cached.clone();
        }
        let read = join(
            run_query_or_default(store, StoreQuery::Summary),
            run_query_or_default(store, StoreQuery::Turns { limit: RECENT_TURN_COUNT }),
        );
        let result = tokio::time::timeout(READ_TIMEOUT, read).await;
        let mut cached = lock_mutex(&self.0);
        let (summary, recent_turns) = match (result, &*cached) {
            (Ok(current), _) => current,
            (Err(_), Some(stale)) => (stale.summary.clone(), stale.recent_turns.clone()),
            (Err(_), None) => Default::default(),
        };
        let entry = Arc::new(CachedStoreSummary { summary, recent_turns, revision, read_at });
        cached.insert(entry).clone()
    }
}

/// Returns the response to `query`, or a default on error, since the summary reports store errors.
async fn run_query_or_default<T: DeserializeOwned + Default>(
    store: &Arc<SessionStore>,
    query: StoreQuery,
) -> T {
    match store.run_query(query).await {
        Ok(json) => serde_json::from_str(json.get()).unwrap_or_default(),
        Err(_) => T::default(),
    }
}
