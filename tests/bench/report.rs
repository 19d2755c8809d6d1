//! Collects samples, and formats their medians and ratios as Markdown tables.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use crate::agent::{ADAPTER, BALEEN};

/// The column that is the denominator of the ratio in a pair or scaling row.
pub const FIRST: &str = "first";
/// The column that is the numerator of the ratio in a pair or scaling row.
pub const SECOND: &str = "second";
/// The column of a scaling row for the maximum token delay of a concurrent client.
pub const CONCURRENT_DELAY: &str = "concurrent delay";

/// The identity of a table row. Samples with an equal row and column are reduced to their median.
#[derive(Clone, PartialEq)]
pub struct ReportRow {
    table: ReportTableKind,
    title: String,
    has_ratio: bool,
}

/// One measured value for a table cell.
pub struct ReportRowSample {
    pub row: ReportRow,
    pub column: String,
    pub value: f64,
}

/// The samples and failures of all runs. `Display` formats them as Markdown.
pub struct BenchmarkReport {
    agent_names: Vec<String>,
    samples: Vec<ReportRowSample>,
    pub failures: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum ReportTableKind {
    Comparison,
    Pairs,
    Scaling,
}

struct ReportColumn<'a> {
    /// The value of [`ReportRowSample::column`] that selects this column.
    key: &'a str,
    heading: &'a str,
}

const PAIR_COLUMNS: [ReportColumn; 2] = [
    ReportColumn { key: FIRST, heading: "first" },
    ReportColumn { key: SECOND, heading: "second" },
];

const SCALING_COLUMNS: [ReportColumn; 3] = [
    ReportColumn { key: FIRST, heading: "1x, ms" },
    ReportColumn { key: SECOND, heading: "10x, ms" },
    ReportColumn { key: CONCURRENT_DELAY, heading: "another client's maximum delay, ms" },
];

impl ReportRow {
    /// Creates a row with a column for each agent. Its ratio is acp-llm-adapter's over Baleen's.
    pub fn new_comparison(title: impl Into<String>) -> Self {
        Self { table: ReportTableKind::Comparison, title: title.into(), has_ratio: true }
    }

    /// Creates a row with a column for each agent, for a value that is not a cost.
    pub fn new_without_ratio(title: impl Into<String>) -> Self {
        Self { table: ReportTableKind::Comparison, title: title.into(), has_ratio: false }
    }

    /// Creates a row with two values for Baleen. Its ratio is [`SECOND`] over [`FIRST`].
    pub fn new_pair(title: impl Into<String>) -> Self {
        Self { table: ReportTableKind::Pairs, title: title.into(), has_ratio: true }
    }

    /// Creates a row with Baleen's time for a base input size and for ten times that size.
    pub fn new_scaling(title: impl Into<String>) -> Self {
        Self { table: ReportTableKind::Scaling, title: title.into(), has_ratio: true }
    }
}

impl BenchmarkReport {
    pub fn new(agent_names: Vec<String>) -> Self {
        Self { agent_names, samples: Vec::new(), failures: Vec::new() }
    }

    pub fn add_samples(&mut self, samples: Vec<ReportRowSample>) {
        self.samples.extend(samples);
    }

    /// Writes the rows of `table` in the order of their first samples, unless it has none.
    fn write_table(
        &self,
        formatter: &mut Formatter,
        table: ReportTableKind,
        columns: &[ReportColumn],
    ) -> fmt::Result {
        let mut rows = Vec::new();
        for ReportRowSample { row, .. } in &self.samples {
            if row.table == table && !rows.contains(&row) {
                rows.push(row);
            }
        }
        if rows.is_empty() {
            return Ok(());
        }
        let headings = Vec::from_iter(columns.iter().map(|column| column.heading));
        writeln!(formatter, "| scenario | {} | ratio |", headings.join(" | "))?;
        writeln!(formatter, "|---|{}", "--:|".repeat(columns.len() + 1))?;
        for row in rows {
            write!(formatter, "| {} |", row.title)?;
            for column in columns {
                let median = self.compute_median(row, column.key);
                write!(formatter, " {} |", median.map(format_value).unwrap_or_default())?;
            }
            let ratio = self.compute_ratio(row).map(|ratio| format_value(ratio) + "x");
            writeln!(formatter, " {} |", ratio.unwrap_or_default())?;
        }
        writeln!(formatter)
    }

    /// Returns the median of the samples in `row` and `column`, or `None` if there are none.
    fn compute_median(&self, row: &ReportRow, column: &str) -> Option<f64> {
        let samples =
            self.samples.iter().filter(|sample| sample.row == *row && sample.column == column);
        let mut values = Vec::from_iter(samples.map(|sample| sample.value));
        values.sort_by(f64::total_cmp);
        let upper_middle = values.get(values.len() / 2)?;
        Some(upper_middle.midpoint(values[(values.len() - 1) / 2]))
    }

    fn compute_ratio(&self, row: &ReportRow) -> Option<f64> {
        if !row.has_ratio {
            return None;
        }
        let (numerator, denominator) = match row.table {
            ReportTableKind::Comparison => (ADAPTER, BALEEN),
            ReportTableKind::Pairs | ReportTableKind::Scaling => (SECOND, FIRST),
        };
        Some(self.compute_median(row, numerator)? / self.compute_median(row, denominator)?)
    }
}

impl Display for BenchmarkReport {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        let agent_columns: Vec<_> =
            self.agent_names.iter().map(|name| ReportColumn { key: name, heading: name }).collect();
        self.write_table(formatter, ReportTableKind::Comparison, &agent_columns)?;
        self.write_table(formatter, ReportTableKind::Pairs, &PAIR_COLUMNS)?;
        self.write_table(formatter, ReportTableKind::Scaling, &SCALING_COLUMNS)?;
        self.failures.iter().try_for_each(|failure| writeln!(formatter, "- {failure}"))
    }
}

pub fn to_millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

pub fn to_micros(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}

/// Formats `value` with three significant digits and at most three decimals, or as an integer.
fn format_value(value: f64) -> String {
    let decimal_count = if value.fract() == 0.0 { 0.0 } else { 2.0 - value.log10().floor() };
    format!("{value:.*}", decimal_count.clamp(0.0, 3.0) as usize)
}
