//! A scheduler binary with one plugin of its own: `cargo run --example scheduler -- run --config FILE`.
//!
//! A pod whose name ends in a digit prefers the nodes whose names end in the same, and stays off spares.

use std::process::ExitCode;

use muster::Scheduler;
use muster::plugin::{Error, MAX_SCORE, Node, Placement, Plugin, Pod, Usage, Verdict};

struct SameDigit;

impl Plugin for SameDigit {
    /// Ten classes, however many pods there are.
    fn classify(&self, pod: &Pod<'_>) -> Result<Option<String>, Error> {
        let digit = pod.name().chars().last().filter(char::is_ascii_digit);
        Ok(digit.map(String::from))
    }

    fn filter(&self, _digit: &str, node: &Node<'_>) -> Result<Verdict, Error> {
        Ok(match node.name().starts_with("spare") {
            true => Verdict::Refuse("node(s) were spares".into()),
            false => Verdict::Accept,
        })
    }

    fn score(&self, digit: &str, node: &Node<'_>, _usage: &Usage<'_>) -> Result<u32, Error> {
        Ok(MAX_SCORE * u32::from(node.name().ends_with(digit)))
    }

    /// The share of the members that get such a node.
    fn score_placement(&self, digit: &str, placement: &Placement<'_>) -> Result<u32, Error> {
        let matching = placement
            .nodes()
            .filter(|(node, _)| node.name().ends_with(digit));
        let members: u32 = matching.map(|(_, members)| members).sum();
        Ok(MAX_SCORE * members / placement.proposed().max(1))
    }
}

/// Has all of `muster`'s commands and flags.
pub fn main() -> ExitCode {
    Scheduler::new()
        .plugin("same-digit", |()| Ok(SameDigit))
        .main()
}
