//! Runs the workloads in `benches/workloads` through Muster, kube-scheduler and bare bindings on a
//! real control plane, and compares them.

mod arrivals;
mod bare;
mod chart;
mod contender;
mod deferred;
mod error;
mod figures;
mod metrics;
mod objects;
mod observer;
mod plugins;
mod protobuf;
mod report;
mod results;
mod run;
mod scene;
mod stage;
mod statistics;
mod usage;
mod verify;
mod wire;
mod workload;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use clap::Parser;
use muster::unstable::api::with_causes;

use contender::Contender;
use error::Error;
use results::Results;
use scene::Scene;
use workload::Case;

/// Runs workloads through Muster, kube-scheduler and bare bindings, and compares them.
#[derive(Parser)]
#[command(name = "suite", bin_name = "just bench-suite")]
struct Args {
    /// The cases to run. `oversized` stands for all whose names begin with `oversized-` [default: all]
    cases: Vec<String>,
    /// Who runs them
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "muster,kube-scheduler,bare"
    )]
    contenders: Vec<Contender>,
    /// How many times each contender runs. They take turns, and the report gives medians
    #[arg(long, default_value_t = 1)]
    repeats: usize,
    /// Multiplies the numbers of nodes and pods. The targets are set for 1
    #[arg(long, default_value_t = 1.0, value_parser = scale)]
    scale: f64,
    /// The workload files
    #[arg(long, value_name = "DIR", default_value = "benches/workloads")]
    workloads: PathBuf,
    /// Where to write results.json and chart.svg
    #[arg(long, value_name = "DIR", default_value = "target/bench")]
    out: PathBuf,
    /// Add to the runs that are in that results.json
    #[arg(long)]
    append: bool,
    /// An earlier results.json. Fail if Muster's share of the bare-binding rate has fallen since
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn scale(text: &str) -> Result<f64, &'static str> {
    let factor = text.parse().ok().filter(|x| (0.001..=100.0).contains(x));
    factor.ok_or("expected a number from 0.001 to 100")
}

fn main() -> ExitCode {
    plugins::stand_in().unwrap_or_else(benchmark)
}

// One thread leaves the most CPU to what is being measured.
#[tokio::main(flavor = "current_thread")]
async fn benchmark() -> ExitCode {
    // `cargo test --all-targets` runs benchmarks too, but without this flag.
    if !std::env::args_os().any(|argument| argument == "--bench") {
        eprintln!("suite is a benchmark: run it with `just bench`");
        return ExitCode::SUCCESS;
    }
    match compare(&Args::parse()).await {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {}", with_causes(&error));
            ExitCode::FAILURE
        }
    }
}

/// False if a run failed its checks, or a ratio has fallen. A missed target is only reported.
async fn compare(args: &Args) -> Result<bool, Error> {
    let mut cases = workload::load(&args.workloads).map_err(Error::Workload)?;
    cases.iter_mut().for_each(|case| case.scale(args.scale));
    let chosen = choose(&cases, &args.cases)?;
    let baseline = args.baseline.as_deref().map(Results::read).transpose()?;
    let file = args.out.join("results.json");
    let mut results = match args.append {
        true => Results::read(&file)?,
        false => Results::default(),
    };

    let mut failures = Vec::new();
    let like_stages = |a: &&Case, b: &&Case| Scene::share_a_stage(a, b);
    for group in chosen.chunk_by(like_stages).filter(|_| args.repeats > 0) {
        eprintln!("preparing {}", group[0].name);
        let mut plane = stage::prepare(&Scene::of(group[0])).await?;
        // Cases take turns too, since some are compared with each other.
        let rounds =
            (0..args.repeats).flat_map(|round| group.iter().map(move |case| (round, case)));
        for (round, case) in rounds {
            let scene = Arc::new(Scene::of(case));
            for contender in in_order(&args.contenders, round).filter(|own| own.can_run(case)) {
                let (began, run) = (Instant::now(), format!("{}, {contender}", case.name));
                match run::measure(&mut plane, case, &scene, contender).await {
                    Ok(figures) => {
                        results.add_run(&case.name, contender, figures.0);
                        let rates = results.values(&case.name, contender, figures::RATE);
                        eprintln!("{run}: {rates:.0?} pods/s ({:.0?})", began.elapsed());
                        let json = serde_json::to_string_pretty(&results);
                        write(&file, &json.expect("labels are strings"))?;
                    }
                    Err(error) => {
                        eprintln!("{run}: error: {}", with_causes(&error));
                        failures.push(run);
                    }
                }
            }
        }
    }
    write(&args.out.join("chart.svg"), &chart::draw(&cases, &results))?;

    report::print_conditions();
    let mut holds = true;
    for case in chosen {
        report::print_case(case, &results, args.scale == 1.0);
        if let Some(baseline) = baseline.as_ref().filter(|_| Contender::Bare.can_run(case)) {
            holds &= report::print_change(&case.name, baseline, &results);
        }
    }
    failures.iter().for_each(|run| println!("FAILED: {run}"));
    Ok(holds && failures.is_empty())
}

fn choose<'a>(cases: &'a [Case], names: &[String]) -> Result<Vec<&'a Case>, Error> {
    let usual = || cases.iter().filter(|case| !case.on_request);
    if names.is_empty() {
        return Ok(usual().collect());
    }
    let mut chosen = Vec::new();
    for name in names {
        let (before, family) = (chosen.len(), format!("{name}-"));
        match cases.iter().find(|case| case.name == *name) {
            Some(case) => chosen.push(case),
            None => chosen.extend(usual().filter(|case| case.name.starts_with(&family))),
        }
        if chosen.len() == before {
            let known = Vec::from_iter(cases.iter().map(|case| &*case.name)).join(", ");
            return Err(Error::Workload(format!("{name:?} is none of {known}")));
        }
    }
    Ok(chosen)
}

/// Each round begins with another contender, so that none always follows the same one.
fn in_order(contenders: &[Contender], round: usize) -> impl Iterator<Item = Contender> {
    contenders
        .iter()
        .cycle()
        .skip(round)
        .take(contenders.len())
        .copied()
}

fn write(path: &Path, text: &str) -> Result<(), Error> {
    let made = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    let written = made.and_then(|()| std::fs::write(path, text));
    written.map_err(|source| Error::File {
        path: path.into(),
        source,
    })
}
