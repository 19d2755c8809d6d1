//! Draws the live view: a header, the selected tab or a detail view, and a footer.

mod detail;
mod footer;
mod header;
mod log;
mod models;
mod panel;
mod screen;
mod servers;
mod sessions;
mod tab_bar;
mod turns;
mod warnings;
mod waterfall;

pub use self::screen::draw_view;
