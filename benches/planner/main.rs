//! How the engine's and the planner's costs grow with size, as ratios from one run.

mod capacity;
mod gangs;
mod ratios;

use criterion::Criterion;

fn main() {
    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    let ratios = [
        gangs::enqueue(&mut criterion),
        gangs::plan(&mut criterion),
        capacity::provision(&mut criterion),
    ];
    criterion.final_summary();
    for ratio in ratios {
        ratio.print();
    }
}
