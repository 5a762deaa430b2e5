//! The tables, the ratios and the verdicts.

use crate::contender::{Contender, KUBE_SCHEDULER_QPS};
use crate::error::Error;
use crate::run::{self, Measurement};
use crate::workloads::{Size, Workload};
use crate::{Args, Results};

/// One figure of every run.
struct Column {
    title: &'static str,
    decimals: usize,
    read: fn(&Measurement) -> Option<f64>,
}

const fn column(
    title: &'static str,
    decimals: usize,
    read: fn(&Measurement) -> Option<f64>,
) -> Column {
    Column {
        title,
        decimals,
        read,
    }
}

const RATE: Column = column("pods/s", 0, |m| Some(m.pods_per_second));
const CPU: Column = column("CPU s", 2, |m| Some(m.scheduler?.cpu_seconds));
const MEMORY: Column = column("peak MiB", 1, |m| Some(m.scheduler?.peak_mib));
const COLUMNS: [Column; 8] = [
    RATE,
    CPU,
    MEMORY,
    column("start-up s", 2, |m| Some(m.scheduler?.start_up_seconds)),
    column("last write s", 1, |m| Some(m.scheduler?.deferred_seconds)),
    column("events", 0, |m| Some(m.scheduler?.events_written)),
    column("dropped", 0, |m| m.scheduler?.events_dropped),
    column("server CPU s", 1, |m| Some(m.control_plane_cpu_seconds)),
];

const LEGEND: &str = "\
pods/s        from the first binding or claim write to the last binding; for gangs, until the last
              PodGroup is Scheduled too
CPU, peak     the scheduler's whole life: start-up, the drain and the deferred writes
start-up      from starting the scheduler to its first binding
last write    from the last binding to the last deferred event or status, polled every 0.1 s
events        stored by the API server; dropped is Muster's own count (kube-scheduler has none)
server CPU    etcd and kube-apiserver, over the same time as the scheduler's
bare bindings for devices, each after the two writes to its claim
bare, FORMAT  bare bindings beside a watch on all pods in that format, read but not decoded";

impl Column {
    fn sorted(&self, runs: &[Measurement]) -> Vec<f64> {
        let mut values: Vec<_> = runs.iter().filter_map(self.read).collect();
        values.sort_by(f64::total_cmp);
        values
    }

    fn median(&self, runs: &[Measurement]) -> Option<f64> {
        let values = self.sorted(runs);
        let lower = values.get(values.len().checked_sub(1)? / 2)?;
        Some(lower.midpoint(values[values.len() / 2]))
    }

    fn cell(&self, text: &str) -> String {
        format!("{text:>width$}", width = self.title.len() + 3)
    }
}

enum Target {
    AtLeast(f64),
    AtMost(f64),
}

pub fn print(args: &Args, results: &Results) -> Result<(), Error> {
    print_conditions(args);
    for &workload in &args.workload {
        let runs = |contender| {
            let runs = results.get(&(workload.as_drained_by(contender), contender));
            runs.map_or(&[][..], Vec::as_slice)
        };
        let titles = COLUMNS.map(|column| column.cell(column.title));
        print_size(workload, workload.size(args.nodes, args.pods)?);
        println!("{workload:<16}{}", titles.concat());
        for &contender in &args.contenders {
            print_row(workload, contender, runs(contender));
        }
        print_verdicts(workload, runs);
    }
    println!("\n{LEGEND}");
    Ok(())
}

fn print_conditions(args: &Args) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let storage = run::tmpfs().map_or("disk", |_| "tmpfs");
    println!("\nOn {cores} cores shared with the control plane (etcd on {storage}).");
    println!(
        "All write as administrator: kube-scheduler at {KUBE_SCHEDULER_QPS} QPS, bare bindings {} \
         at a time.",
        args.bare_concurrency
    );
    match args.repeats {
        1 => println!("One run each."),
        repeats => println!("Medians of {repeats} runs."),
    }
    if cfg!(debug_assertions) {
        println!("This is a debug build: Muster and the bare bindings are far slower than usual.");
    }
}

fn print_size(workload: Workload, size: Size) {
    println!("\n{} nodes and {} pods.", size.nodes, size.pods);
    if size != workload.full_size() {
        let Size { nodes, pods } = workload.full_size();
        println!("The targets are set for {nodes} nodes and {pods} pods, not for this size.");
    }
}

fn print_row(workload: Workload, contender: Contender, runs: &[Measurement]) {
    let cells = COLUMNS.map(|column| match column.median(runs) {
        Some(value) => column.cell(&format!("{value:.*}", column.decimals)),
        None => column.cell("-"),
    });
    print!("  {contender:<14}{}", cells.concat());
    if let [slowest, .., fastest] = RATE.sorted(runs)[..] {
        print!("   {slowest:.0} to {fastest:.0} pods/s");
    }
    let drained = workload.as_drained_by(contender);
    if drained != workload {
        print!("   (measured as {drained})");
    }
    println!();
}

fn print_verdicts<'a>(workload: Workload, runs: impl Fn(Contender) -> &'a [Measurement]) {
    use Contender::{Bare, KubeScheduler, Muster};
    use Target::{AtLeast, AtMost};

    let targets = workload.targets();
    for (column, rival, target) in [
        (
            RATE,
            KubeScheduler,
            Some(AtLeast(targets.kube_scheduler_rate)),
        ),
        (RATE, Bare, Some(AtLeast(targets.bare_rate))),
        (CPU, KubeScheduler, Some(AtMost(targets.kube_scheduler_cpu))),
        (
            MEMORY,
            KubeScheduler,
            targets.kube_scheduler_memory.map(AtMost),
        ),
    ] {
        let medians = column.median(runs(Muster)).zip(column.median(runs(rival)));
        let Some(((ours, theirs), target)) = medians.zip(target) else {
            continue;
        };
        let ratio = ours / theirs;
        let (met, target) = match target {
            AtLeast(bound) => (ratio >= bound, format!("at least {bound:.3}")),
            AtMost(bound) => (ratio <= bound, format!("at most  {bound:.3}")),
        };
        let verdict = if met { "met" } else { "MISSED" };
        let title = column.title;
        println!("  {verdict:<7} {title:<9} Muster / {rival:<14} = {ratio:.3}, target {target}");
    }
}
