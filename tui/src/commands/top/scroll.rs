//! Scroll positions in lists and texts whose length changes between frames.

use std::ops::Range;

/// A movement of a list cursor or a scroll position.
#[derive(Clone, Copy)]
pub enum ScrollCommand {
    Lines(isize),
    Pages(isize),
    Start,
    End,
}

/// The selected row of a list, and the viewport around it.
#[derive(Default)]
pub struct ListCursor {
    pub row: usize,
    first_visible_row: usize,
    viewport_height: usize,
}

/// The viewport of a text.
#[derive(Default)]
pub struct TextScrollState {
    first_visible_line: usize,
    viewport_height: usize,
    /// Whether the viewport stays at the end of the text as lines are appended.
    is_following: bool,
}

impl ScrollCommand {
    /// Returns the index that results from moving `index`. The caller clamps it to the length.
    fn apply_to_index(self, index: usize, page_height: usize) -> usize {
        match self {
            Self::Lines(count) => index.saturating_add_signed(count),
            Self::Pages(count) => index.saturating_add_signed(count * page_height.cast_signed()),
            Self::Start => 0,
            Self::End => usize::MAX,
        }
    }
}

impl ListCursor {
    pub fn apply_movement(&mut self, movement: ScrollCommand, row_count: usize) {
        let row = movement.apply_to_index(self.row, self.viewport_height);
        self.row = row.min(row_count.saturating_sub(1));
    }

    /// Returns the selected one of `rows`, or the last one if the list has become shorter.
    pub fn get_selected_row<'a, Row>(&self, rows: &'a [Row]) -> Option<&'a Row> {
        rows.get(self.row).or(rows.last())
    }

    /// Scrolls by the minimum that makes the selected row visible, and returns the visible rows.
    pub fn update_viewport(&mut self, row_count: usize, height: usize) -> Range<usize> {
        let row = self.row.min(row_count.saturating_sub(1));
        let first_row = self.first_visible_row.min(row).max((row + 1).saturating_sub(height));
        self.first_visible_row = first_row.min(row_count.saturating_sub(height));
        self.viewport_height = height;
        self.first_visible_row..row_count.min(self.first_visible_row + height)
    }
}

impl TextScrollState {
    /// Creates a viewport that follows the end of the text.
    pub fn new_following() -> Self {
        Self { is_following: true, ..Self::default() }
    }

    pub fn apply_movement(&mut self, movement: ScrollCommand) {
        self.first_visible_line =
            movement.apply_to_index(self.first_visible_line, self.viewport_height);
        self.is_following = false;
    }

    /// Returns the visible lines. A viewport that was moved past the end starts to follow it.
    pub fn update_viewport(&mut self, line_count: usize, height: usize) -> Range<usize> {
        let max_first_line = line_count.saturating_sub(height);
        self.is_following |= self.first_visible_line > max_first_line;
        self.viewport_height = height;
        if self.is_following {
            self.first_visible_line = max_first_line;
        }
        self.first_visible_line..line_count.min(self.first_visible_line + height)
    }
}
