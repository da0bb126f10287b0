//! The log's reader, and the reports made from it, in which a log's text stays text.

#![no_main]

use egressgate::tools::report::{Tally, html, markdown, text};

libfuzzer_sys::fuzz_target!(|log: &[u8]| {
    let mut tally = Tally::default();
    tally.read("log", log).unwrap();
    let summary = tally.summary();
    for report in [text(&summary, 5), markdown(&summary, 5)] {
        assert!(!report.contains(|c: char| c.is_control() && c != '\n'));
    }
    assert!(!html(&summary).contains("<blink"));
});
