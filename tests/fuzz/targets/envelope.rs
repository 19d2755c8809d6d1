//! Fuzzes [`baleen_fuzz::envelope`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| baleen_fuzz::envelope::check_envelope(input));
