//! Queues and batches the spans for one collector.
//!
//! No caller ever waits for the collector: a span that does not fit in the queue is dropped.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::span::PendingSpan;
use super::target::OtlpExportTarget;
use super::transport::OtlpTransport;
use crate::http::format_safe_url;
use crate::util::sync::{lock_mutex, run_blocking_task};

/// The limit on the total size of the spans that are queued for one collector.
const MAX_QUEUED_BYTES: usize = 16 << 20;

/// The limit on the total size of the messages that are waiting to be captured.
const MAX_CAPTURE_BYTES: usize = 64 << 20;

/// The size at which a batch is complete.
const MAX_BATCH_BYTES: usize = 1 << 20;

/// The time for which the first span of an incomplete batch waits for further spans.
const BATCH_DELAY: Duration = Duration::from_secs(1);

/// The handle of an export task. When it is dropped, the task exports its queue and exits.
pub struct SpanBatchExporter {
    worker: Arc<SpanExportWorker>,
    _shutdown_guard: DropGuard,
}

/// The state that the handle shares with the export task.
struct SpanExportWorker {
    target: Arc<OtlpExportTarget>,
    queue: Mutex<SpanQueue>,
    /// Notified when the queue becomes non-empty.
    span_queued: Notify,
    /// Notified when a batch is complete or a client has disconnected.
    flush_requested: Notify,
    capture_tasks: TaskTracker,
    capture_bytes: Arc<Semaphore>,
    /// Limits capturing to one blocking thread at a time.
    capture_permit: Semaphore,
}

#[derive(Default)]
struct SpanQueue {
    /// Each span with its estimated size in bytes.
    spans: VecDeque<(PendingSpan, usize)>,
    bytes: usize,
    dropped_count: usize,
}

impl SpanBatchExporter {
    /// Spawns the export task on `tasks`. The task also exits when `shutdown` is cancelled.
    pub fn spawn_worker(
        target: OtlpExportTarget,
        tasks: &TaskTracker,
        shutdown: CancellationToken,
    ) -> Arc<Self> {
        let worker = Arc::new(SpanExportWorker {
            target: target.into(),
            queue: Mutex::default(),
            span_queued: Notify::new(),
            flush_requested: Notify::new(),
            capture_tasks: TaskTracker::new(),
            capture_bytes: Semaphore::new(MAX_CAPTURE_BYTES).into(),
            capture_permit: Semaphore::new(1),
        });
        tasks.spawn(worker.clone().run_export_loop(shutdown.clone()));
        Arc::new(Self { worker, _shutdown_guard: shutdown.drop_guard() })
    }

    pub fn get_target(&self) -> &OtlpExportTarget {
        &self.worker.target
    }

    pub fn enqueue_span(&self, span: PendingSpan) {
        self.worker.push_span(span);
    }

    /// Runs `build_span` off the runtime thread and queues its result.
    ///
    /// `bytes` is the size of the data that `build_span` holds, which counts against
    /// [`MAX_CAPTURE_BYTES`].
    pub fn enqueue_deferred_span(
        &self,
        bytes: usize,
        build_span: impl FnOnce() -> PendingSpan + Send + 'static,
    ) {
        let worker = self.worker.clone();
        let bytes = bytes.min(MAX_CAPTURE_BYTES) as u32;
        let Ok(bytes_permit) = worker.capture_bytes.clone().try_acquire_many_owned(bytes) else {
            lock_mutex(&worker.queue).dropped_count += 1;
            return;
        };
        self.worker.capture_tasks.spawn(async move {
            let _thread_permit = worker.capture_permit.acquire().await;
            worker.push_span(run_blocking_task(build_span).await);
            drop(bytes_permit);
        });
    }

    /// Exports the queued spans without waiting for [`BATCH_DELAY`].
    pub fn request_flush(&self) {
        self.worker.flush_requested.notify_one();
    }
}

impl SpanExportWorker {
    fn push_span(&self, span: PendingSpan) {
        let bytes = span.estimate_size();
        let mut queue = lock_mutex(&self.queue);
        if queue.bytes + bytes > MAX_QUEUED_BYTES && !queue.spans.is_empty() {
            queue.dropped_count += 1;
            return;
        }
        queue.bytes += bytes;
        queue.spans.push_back((span, bytes));
        if queue.spans.len() == 1 {
            self.span_queued.notify_one();
        }
        if queue.spans.len() == self.target.max_batch_spans || queue.bytes >= MAX_BATCH_BYTES {
            self.flush_requested.notify_one();
        }
    }

    async fn run_export_loop(self: Arc<Self>, shutdown: CancellationToken) {
        let collector = format_safe_url(&self.target.url);
        let transport = match OtlpTransport::new(self.target.clone()) {
            Ok(transport) => transport,
            Err(error) => return tracing::error!("cannot export spans to {collector}: {error}"),
        };
        let mut was_failing = false;
        loop {
            let is_shutting_down =
                shutdown.run_until_cancelled(self.wait_for_batch()).await.is_none();
            if is_shutting_down {
                self.capture_tasks.close();
                self.capture_tasks.wait().await;
            }
            while let Some(batch) = self.take_batch() {
                let result = transport.send_batch(batch).await;
                match (&result, was_failing) {
                    (Err(error), false) => {
                        tracing::warn!("cannot export spans to {collector}: {error}");
                    }
                    (Ok(()), true) => tracing::info!("export to {collector} has recovered"),
                    _ => {}
                }
                was_failing = result.is_err();
                // An unresponsive collector must not delay the shutdown by one timeout per batch.
                if was_failing && shutdown.is_cancelled() {
                    return;
                }
            }
            let dropped_count = std::mem::take(&mut lock_mutex(&self.queue).dropped_count);
            if dropped_count > 0 {
                tracing::warn!(
                    "{dropped_count} spans were dropped, because the queue for {collector} was full"
                );
            }
            if is_shutting_down {
                return;
            }
        }
    }

    async fn wait_for_batch(&self) {
        self.span_queued.notified().await;
        tokio::select! {
            () = self.flush_requested.notified() => {}
            () = sleep(BATCH_DELAY) => {}
        }
    }

    fn take_batch(&self) -> Option<Vec<PendingSpan>> {
        let mut queue = lock_mutex(&self.queue);
        let mut batch = Vec::new();
        let mut batch_bytes = 0;
        while batch.len() < self.target.max_batch_spans
            && batch_bytes < MAX_BATCH_BYTES
            && let Some((span, bytes)) = queue.spans.pop_front()
        {
            batch.push(span);
            batch_bytes += bytes;
        }
        queue.bytes -= batch_bytes;
        (!batch.is_empty()).then_some(batch)
    }
}
