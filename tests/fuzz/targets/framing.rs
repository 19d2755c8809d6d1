//! Fuzzes [`baleen_fuzz::framing`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| baleen_fuzz::framing::check_framing(input));
