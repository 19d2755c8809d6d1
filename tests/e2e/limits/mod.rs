//! The caps under `[limits]`, and errors in the config file.

mod config;
mod counts;
mod spending;
