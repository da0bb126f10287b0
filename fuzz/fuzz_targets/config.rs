#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| egressgate::properties::fuzz::config(input));
