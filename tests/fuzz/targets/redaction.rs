//! Fuzzes [`baleen_fuzz::redaction`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| baleen_fuzz::redaction::check_redaction(input));
