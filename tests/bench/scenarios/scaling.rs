//! Times an operation at a base size and at ten times that size, while another client streams.

use std::time::Duration;

use anyhow::{Context, Result};

use super::stream::measure_token_delays;
use crate::benchmark_run::BenchmarkRun;
use crate::client::BenchmarkClient;
use crate::report::{CONCURRENT_DELAY, FIRST, ReportRow, SECOND, to_millis};

/// Each multiple of the base size, and the report column of its samples.
pub const SIZE_FACTORS: [(usize, &str); 2] = [(1, FIRST), (10, SECOND)];

/// The number of samples for each size.
const SAMPLE_COUNT: usize = 5;

/// Records the rows of the scaling table. Each operation returns its own duration.
pub struct ScalingRecorder<'a> {
    run: &'a BenchmarkRun<'a>,
    streaming_client: BenchmarkClient,
}

impl<'a> ScalingRecorder<'a> {
    pub fn new(run: &'a BenchmarkRun) -> Result<Self> {
        let mut streaming_client = run.spawn_agent()?;
        // The session is outside the workspace, so that `baleen run --continue` does not select it.
        streaming_client.create_session(&run.get_home(), &[])?;
        Ok(Self { run, streaming_client })
    }

    /// Records samples of the operation that `prepare` returns for each multiple of `base_size`.
    pub fn measure_sizes<Operation: FnOnce() -> Result<Duration>>(
        &mut self,
        title: &str,
        base_size: usize,
        mut prepare: impl FnMut(usize) -> Result<Operation>,
    ) -> Result<()> {
        for _ in 0..self.run.scale_size(SAMPLE_COUNT) {
            for (factor, column) in SIZE_FACTORS {
                let operation = prepare(self.run.scale_size(base_size) * factor)?;
                self.record_sample(title, column, operation)?;
            }
        }
        Ok(())
    }

    /// Records [`SAMPLE_COUNT`] samples of `operation` in `column`.
    pub fn record_samples(
        &mut self,
        title: &str,
        column: &str,
        mut operation: impl FnMut() -> Result<Duration>,
    ) -> Result<()> {
        for _ in 0..self.run.scale_size(SAMPLE_COUNT) {
            self.record_sample(title, column, &mut operation)?;
        }
        Ok(())
    }

    /// Records one sample of `operation` in `column` and, at the larger size, the streaming
    /// client's maximum token delay.
    pub fn record_sample(
        &mut self,
        title: &str,
        column: &str,
        operation: impl FnOnce() -> Result<Duration>,
    ) -> Result<()> {
        let row = ReportRow::new_scaling(title);
        let delays = measure_token_delays(self.run, &mut self.streaming_client, || {
            self.run.record_value_in_column(&row, column, to_millis(operation()?));
            Ok(())
        });
        let delays = delays.with_context(|| title.to_owned())?;
        if column == SECOND
            && let Some(max_delay) = delays.into_iter().max()
        {
            self.run.record_value_in_column(&row, CONCURRENT_DELAY, to_millis(max_delay));
        }
        Ok(())
    }
}
