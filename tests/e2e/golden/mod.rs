//! Golden tests, which pin the formats that other programs and later releases read.
//!
//! Most of these formats derive from Rust identifiers, so a rename can change them unnoticed.
//! Update a snapshot only for an intended change that the format's compatibility rules allow.

mod envelope;
mod json_output;
mod requests;
mod scenario;
mod store;
