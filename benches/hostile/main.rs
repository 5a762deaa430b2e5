//! What one tenant's costliest objects do to a bystander, whose small pods arrive all the while.
//!
//! The engine runs in this process with threads for its background plans, as in `muster run`, and a dry
//! run answers its writes at once. Arguments that are not flags choose the cases whose name has them.

mod cases;
mod objects;
mod play;

use std::process::ExitCode;
use std::time::Duration;

use cases::CASES;
use play::{Measures, play};

const NODES: [usize; 2] = [500, 5_000];
const ROUNDS: u64 = 5;

const MOST_P99: Duration = Duration::from_millis(100);
const MOST_GROWTH: f64 = 15.0;

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    // `cargo test --all-targets` runs benchmarks too, but without this flag.
    if !arguments.iter().any(|argument| argument == "--bench") {
        eprintln!("hostile is a benchmark: run it with `just bench`");
        return ExitCode::SUCCESS;
    }
    let words = Vec::from_iter(arguments.iter().filter(|it| !it.starts_with('-')));
    let is_chosen = |name: &str| words.is_empty() || words.iter().any(|it| name.contains(*it));
    println!(
        "On {} nodes, in ms. Growth is from {} nodes.\n",
        NODES[1], NODES[0]
    );
    println!(
        "| Case | Answer | Growth | Steps | Growth | Longest stall | Bystanders | Urgent p99 | Other p99 | Targets |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|");
    for case in CASES.iter().filter(|case| is_chosen(case.name)) {
        let rounds = |nodes| {
            (0..ROUNDS)
                .map(|seed| play(&(case.build)(nodes), seed))
                .collect::<Result<Vec<_>, _>>()
        };
        match rounds(NODES[0]).and_then(|small| Ok((small, rounds(NODES[1])?))) {
            Ok((small, large)) => println!("| {} | {} |", case.name, row(&small, &large)),
            Err(error) => {
                eprintln!("{}: {error}", case.name);
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}

fn row(small: &[Measures], large: &[Measures]) -> String {
    let answer = |rounds: &[Measures]| quantile(rounds.iter().map(|it| it.answer), 0.5);
    let steps = |rounds: &[Measures]| quantile(rounds.iter().map(|it| it.steps), 0.5);
    let waits = |class: usize| {
        large
            .iter()
            .flat_map(move |it| it.waits[class].iter().copied())
    };
    let (growth, p99) = (
        answer(large).div_duration_f64(answer(small)),
        quantile(waits(0), 0.99),
    );
    let verdict = if p99 < MOST_P99 && growth < MOST_GROWTH {
        "met"
    } else {
        "MISSED"
    };
    let ms = |time: Duration| time.as_secs_f64() * 1000.0;
    format!(
        "{:.0} | {growth:.1} | {} | {:.1} | {:.0} | {} | {:.0} | {:.0} | {verdict}",
        ms(answer(large)),
        steps(large),
        steps(large) as f64 / steps(small) as f64,
        ms(quantile(large.iter().map(|it| it.longest_stall), 1.0)),
        waits(0).count() + waits(1).count(),
        ms(p99),
        ms(quantile(waits(1), 0.99)),
    )
}

fn quantile<T: Ord + Copy + Default>(values: impl Iterator<Item = T>, share: f64) -> T {
    let mut values = Vec::from_iter(values);
    values.sort();
    let rank = (values.len() as f64 * share).ceil() as usize;
    values
        .get(rank.saturating_sub(1))
        .copied()
        .unwrap_or_default()
}
