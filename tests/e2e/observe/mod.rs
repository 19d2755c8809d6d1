//! Tests the status page, its API, the metrics and the warnings.

mod access;
mod api;
mod browser;
mod number_formats;
mod page;
mod warnings;

pub use self::page::StatusPageClient;
