//! Drains one backlog through Muster, kube-scheduler and bare bindings, each on a fresh control
//! plane, and compares them.

mod contender;
mod deferred;
mod error;
mod observer;
mod report;
mod run;
mod usage;
mod verify;
mod wire;
mod workloads;

use std::collections::BTreeMap;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::RangedU64ValueParser;
use muster::unstable::api::with_causes;

use contender::Contender;
use error::Error;
use run::Measurement;
use workloads::Workload;

/// Drains one backlog through Muster, kube-scheduler and bare bindings, and compares them.
#[derive(Parser)]
#[command(name = "drain", bin_name = "just bench")]
struct Args {
    /// How many nodes, each with 4 CPUs, 32Gi and room for 110 pods [default: 5000; for devices, 500]
    #[arg(long, value_parser = at_least(1))]
    nodes: Option<usize>,
    /// How many pods, each of 100m and 500Mi [default: 10000; for devices, 2000]
    #[arg(long, value_parser = at_least(2))]
    pods: Option<usize>,
    /// What to drain
    #[arg(long, value_delimiter = ',', default_value = "lone,gangs,devices")]
    workload: Vec<Workload>,
    /// Who drains it
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "muster,kube-scheduler,bare"
    )]
    contenders: Vec<Contender>,
    /// How many times each contender runs. They take turns, and the report gives medians
    #[arg(long, default_value_t = 1, value_parser = at_least(1))]
    repeats: usize,
    /// How many bare bindings are in flight at once
    #[arg(long, default_value_t = 64, value_parser = at_least(1))]
    bare_concurrency: usize,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn at_least(minimum: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(minimum..=1_000_000)
}

/// Every run, under the workload that was really drained.
type Results = BTreeMap<(Workload, Contender), Vec<Measurement>>;

// One thread leaves the most CPU to what is being measured.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    // `cargo test --all-targets` runs benchmarks too, but without this flag.
    if !std::env::args_os().any(|argument| argument == "--bench") {
        eprintln!("drain is a benchmark: run it with `just bench`");
        return ExitCode::SUCCESS;
    }
    match compare(&Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", with_causes(&error));
            ExitCode::FAILURE
        }
    }
}

async fn compare(args: &Args) -> Result<(), Error> {
    let mut results = Results::new();
    for workload in &args.workload {
        workload.size(args.nodes, args.pods)?;
        for &contender in &args.contenders {
            results.insert((workload.as_drained_by(contender), contender), Vec::new());
        }
    }
    for round in 1..=args.repeats {
        for (&(workload, contender), runs) in &mut results {
            eprintln!("[{round}/{}] {workload}, {contender}", args.repeats);
            let size = workload.size(args.nodes, args.pods)?;
            let backlog = workload.backlog(size, contender.scheduler_name());
            let measurement = run::measure(&backlog, contender, args.bare_concurrency).await?;
            eprintln!("      {:.0} pods/s", measurement.pods_per_second);
            runs.push(measurement);
        }
    }
    report::print(args, &results)
}
