//! Call statistics and throughput for each model.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use baleen_proto::snapshot::ModelSnapshot;

use super::rate_counter::RateCounter;
use super::timeline::to_millis;
use crate::event::UsageCost;
use crate::observe::metrics::OVERFLOW_LABEL;
use crate::util::sync::lock_mutex;

/// The length of a throughput history, in seconds.
pub const HISTORY_SECONDS: usize = 60;
/// Clients choose the names, so models beyond this count share one overflow row.
const MAX_MODELS: usize = 64;
/// The number of recent calls over which time-to-first-token percentiles are computed.
const FIRST_TOKEN_SAMPLES: usize = 100;
/// The assumed token size until a model has reported its usage.
const DEFAULT_BYTES_PER_TOKEN: f64 = 4.0;

/// The models that have been called, by provider and name.
#[derive(Default)]
pub struct LiveModelRegistry(Mutex<BTreeMap<(String, String), Arc<LiveModel>>>);

/// One model and its statistics.
pub struct LiveModel {
    pub provider: String,
    pub name: String,
    stats: Mutex<ModelStats>,
}

#[derive(Default)]
struct ModelStats {
    running_count: u64,
    call_count: u64,
    error_count: u64,
    last_error: Option<String>,
    first_token_latencies: VecDeque<Duration>,
    streamed: RateCounter<{ HISTORY_SECONDS + 1 }>,
    /// The streamed bytes of the calls that reported their usage.
    counted_bytes: u64,
    usage_cost: UsageCost,
}

impl LiveModelRegistry {
    /// Counts a call of the model `name` as running, until [`LiveModel::end_call`].
    pub fn start_call(&self, provider: &str, name: &str) -> Arc<LiveModel> {
        let mut models = lock_mutex(&self.0);
        let mut key = (provider.to_owned(), name.to_owned());
        if models.len() >= MAX_MODELS && !models.contains_key(&key) {
            key = (OVERFLOW_LABEL.into(), OVERFLOW_LABEL.into());
        }
        let model = models.entry(key).or_insert_with_key(|(provider, name)| {
            Arc::new(LiveModel {
                provider: provider.clone(),
                name: name.clone(),
                stats: Mutex::default(),
            })
        });
        lock_mutex(&model.stats).running_count += 1;
        model.clone()
    }

    pub fn build_rows(&self, now: Duration) -> Vec<ModelSnapshot> {
        let models: Vec<_> = lock_mutex(&self.0).values().cloned().collect();
        models.iter().map(|model| model.build_row(now)).collect()
    }
}

impl LiveModel {
    pub fn record_streamed_bytes(&self, now: Duration, bytes: usize) {
        lock_mutex(&self.stats).streamed.add_bytes(now, bytes);
    }

    pub fn record_first_token(&self, latency: Duration) {
        let samples = &mut lock_mutex(&self.stats).first_token_latencies;
        samples.truncate(FIRST_TOKEN_SAMPLES - 1);
        samples.push_front(latency);
    }

    /// Records the end of a call that streamed `streamed_bytes`, with its `error` if it failed.
    pub fn end_call(&self, streamed_bytes: usize, usage_cost: UsageCost, error: Option<String>) {
        let mut stats = lock_mutex(&self.stats);
        stats.running_count -= 1;
        stats.call_count += 1;
        stats.usage_cost += usage_cost;
        if usage_cost.usage.completion > 0 {
            stats.counted_bytes += streamed_bytes as u64;
        }
        if error.is_some() {
            stats.error_count += 1;
            stats.last_error = error;
        }
    }

    /// Estimates the number of tokens in `bytes` of streamed text.
    pub fn estimate_tokens(&self, bytes: f64) -> f64 {
        lock_mutex(&self.stats).estimate_tokens(bytes)
    }

    fn build_row(&self, now: Duration) -> ModelSnapshot {
        let stats = lock_mutex(&self.stats);
        let mut latencies = Vec::from(stats.first_token_latencies.clone());
        latencies.sort_unstable();
        let get_percentile =
            |percent: usize| latencies.get(latencies.len() * percent / 100).copied();
        let to_tokens = |bytes: u32| stats.estimate_tokens(bytes.into()).ceil() as u64;
        ModelSnapshot {
            provider: self.provider.clone(),
            name: self.name.clone(),
            running: stats.running_count,
            calls: stats.call_count,
            errors: stats.error_count,
            last_error: stats.last_error.clone(),
            first_token_ms: get_percentile(50).map(to_millis),
            first_token_p95_ms: get_percentile(95).map(to_millis),
            tokens_per_second: stats.estimate_tokens(stats.streamed.get_rate(now)),
            throughput: stats.streamed.iter_history(now).map(to_tokens).collect(),
            usage: stats.usage_cost.usage,
            cost: stats.usage_cost.cost,
        }
    }
}

impl ModelStats {
    fn estimate_tokens(&self, bytes: f64) -> f64 {
        if self.counted_bytes == 0 {
            return bytes / DEFAULT_BYTES_PER_TOKEN;
        }
        let bytes_per_token = self.counted_bytes as f64 / self.usage_cost.usage.completion as f64;
        // The ratio is clamped because some models bill for reasoning that they do not stream.
        bytes / bytes_per_token.clamp(1.0, 16.0)
    }
}
