//! A text table that fits a given width by truncating text and dropping optional columns.

use std::{iter, mem};

use ratatui::text::{Line, Span};

use super::layout::truncate_span;
use super::style::DIM;

/// The number of cells between two columns.
const COLUMN_GAP: usize = 2;

/// The number of spare cells that a column with an early drop order requires.
const EARLY_DROP_SLACK: usize = 24;

/// The title and the layout rules of one column.
#[derive(Clone, Copy)]
pub struct TableColumn {
    title: &'static str,
    kind: TableColumnKind,
    /// The width to which a number is padded, or below which text is not truncated.
    min_width: usize,
    /// The column with the highest value is dropped first. A column with 0 is never dropped.
    drop_order: u8,
    /// The number of cells that must remain unused for this column to be kept.
    required_slack: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TableColumnKind {
    Number,
    Text,
    Flexible,
}

/// Whether flexible columns grow beyond their content.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TableLayout {
    Compact,
    FullWidth,
}

impl TableColumn {
    /// Creates a right-aligned column that is never truncated.
    pub const fn new_number(title: &'static str, min_width: usize) -> Self {
        Self::new(title, TableColumnKind::Number, min_width)
    }

    /// Creates a column as wide as its longest cell, which can be truncated down to `min_width`.
    pub const fn new_text(title: &'static str, min_width: usize) -> Self {
        Self::new(title, TableColumnKind::Text, min_width)
    }

    /// Creates a text column that takes the unused width in [`TextTable::render_full_width`], so
    /// that the other columns do not move when its content changes.
    pub const fn new_flexible(title: &'static str, min_width: usize) -> Self {
        Self::new(title, TableColumnKind::Flexible, min_width)
    }

    /// Makes the column optional. Columns are dropped in descending `drop_order`.
    pub const fn with_drop_order(self, drop_order: u8) -> Self {
        Self { drop_order, ..self }
    }

    /// Makes the column optional, and drops it unless [`EARLY_DROP_SLACK`] cells remain unused.
    pub const fn with_early_drop_order(self, drop_order: u8) -> Self {
        Self { drop_order, required_slack: EARLY_DROP_SLACK, ..self }
    }

    const fn new(title: &'static str, kind: TableColumnKind, min_width: usize) -> Self {
        Self { title, kind, min_width, drop_order: 0, required_slack: 0 }
    }
}

/// Rows of styled cells under a header row.
pub struct TextTable {
    columns: Vec<TableColumn>,
    /// The header row, followed by the data rows.
    rows: Vec<Vec<Span<'static>>>,
}

impl TextTable {
    /// Creates a table. Each of `rows` must have one cell for each of `columns`.
    pub fn new<Row: Into<Vec<Span<'static>>>>(
        columns: &[TableColumn],
        rows: impl IntoIterator<Item = Row>,
    ) -> Self {
        let header = columns.iter().map(|column| Span::styled(column.title, DIM.bold())).collect();
        let rows = iter::once(header).chain(rows.into_iter().map(Into::into)).collect();
        Self { columns: columns.into(), rows }
    }

    /// Returns the number of data rows.
    pub fn count_rows(&self) -> usize {
        self.rows.len() - 1
    }

    /// Renders the table as narrow as its content allows, fitted to `max_width` cells.
    pub fn render_compact_table(self, max_width: usize) -> Vec<Line<'static>> {
        let widths = self.compute_widths(max_width, TableLayout::Compact);
        self.render_lines(&widths)
    }

    /// Renders the table with its flexible columns expanded to fill `width` cells.
    pub fn render_full_width(self, width: usize) -> Vec<Line<'static>> {
        let widths = self.compute_widths(width, TableLayout::FullWidth);
        self.render_lines(&widths)
    }

    /// Returns the width of each column, which is 0 for a dropped column.
    fn compute_widths(&self, table_width: usize, layout: TableLayout) -> Vec<usize> {
        let mut widths = Vec::new();
        let mut max_widths = Vec::new();
        for (index, column) in self.columns.iter().enumerate() {
            let content_width = self.rows.iter().map(|row| row[index].width()).max().unwrap_or(0);
            let (width, max_width) = match column.kind {
                TableColumnKind::Number => (content_width.max(column.min_width), 0),
                TableColumnKind::Flexible if layout == TableLayout::FullWidth => {
                    (column.min_width, table_width)
                }
                TableColumnKind::Text | TableColumnKind::Flexible => {
                    (content_width.min(column.min_width), content_width)
                }
            };
            widths.push(width);
            max_widths.push(max_width);
        }
        self.drop_columns(&mut widths, table_width);

        // Unused cells are assigned one at a time, in proportion to the minimum widths.
        for _ in sum_widths(&widths)..table_width {
            let narrowest_index = (0..widths.len())
                .filter(|&index| (1..max_widths[index]).contains(&widths[index]))
                .min_by_key(|&index| widths[index] * 100 / self.columns[index].min_width);
            let Some(index) = narrowest_index else { break };
            widths[index] += 1;
        }
        widths
    }

    /// Sets the `widths` of optional columns to 0 until the remaining ones fit `table_width`.
    fn drop_columns(&self, widths: &mut [usize], table_width: usize) {
        while let Some(index) = (0..widths.len())
            .filter(|&index| widths[index] > 0 && self.columns[index].drop_order > 0)
            .max_by_key(|&index| self.columns[index].drop_order)
            && sum_widths(widths) + self.columns[index].required_slack > table_width
        {
            widths[index] = 0;
        }
    }

    fn render_lines(self, widths: &[usize]) -> Vec<Line<'static>> {
        self.rows.into_iter().map(|row| render_row(row, &self.columns, widths)).collect()
    }
}

/// Returns the total width of the columns that are not dropped, including the gaps.
fn sum_widths(widths: &[usize]) -> usize {
    let visible_widths = widths.iter().filter(|width| **width > 0);
    visible_widths.map(|width| width + COLUMN_GAP).sum::<usize>().saturating_sub(COLUMN_GAP)
}

fn render_row(row: Vec<Span<'static>>, columns: &[TableColumn], widths: &[usize]) -> Line<'static> {
    let mut line = Line::default();
    // Padding is deferred until a non-empty cell follows, so that no line has trailing spaces.
    let mut pending_padding = 0;
    for ((cell, column), &width) in row.into_iter().zip(columns).zip(widths) {
        if width == 0 {
            continue;
        }
        let cell = truncate_span(cell, width);
        let padding = width.saturating_sub(cell.width());
        let left_padding = if column.kind == TableColumnKind::Number { padding } else { 0 };
        pending_padding += left_padding;
        if !cell.content.is_empty() {
            line.extend([" ".repeat(mem::take(&mut pending_padding)).into(), cell]);
        }
        pending_padding += padding - left_padding + COLUMN_GAP;
    }
    line
}
