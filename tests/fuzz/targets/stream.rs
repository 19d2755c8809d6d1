//! Fuzzes [`baleen_fuzz::stream`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| baleen_fuzz::stream::check_input(input));
