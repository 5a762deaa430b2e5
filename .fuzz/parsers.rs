//! Fuzzes the parser that `MUSTER_PARSER` names. One binary serves all, since each would link all of Muster.
#![no_main]

use std::sync::LazyLock;

use muster::fuzzing::{Check, PARSERS};

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    let name = std::env::var("MUSTER_PARSER").unwrap_or_default();
    let parser = PARSERS.into_iter().find(|(own, _)| *own == name);
    parser.expect("MUSTER_PARSER names a folder in inputs/").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHECK(input));
