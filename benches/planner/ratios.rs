//! Measures one operation at two sizes, and compares them with a target.

use std::time::Duration;

use criterion::{BenchmarkId, Criterion};

pub struct Ratio {
    name: &'static str,
    sizes: [u32; 2],
    /// The median seconds per operation. `None` where a filter left the benchmark out.
    medians: [Option<f64>; 2],
    target: f64,
}

impl Ratio {
    /// `prepare` builds the state for a size, and returns what times so many operations on it.
    pub fn measure<T: FnMut(u64) -> Duration>(
        criterion: &mut Criterion,
        name: &'static str,
        sizes: [u32; 2],
        target: f64,
        prepare: impl Fn(u32) -> T,
    ) -> Self {
        let medians = sizes.map(|size| {
            let (mut timer, mut samples) = (None, Vec::new());
            criterion.bench_with_input(BenchmarkId::new(name, size), &size, |bencher, size| {
                let time = timer.get_or_insert_with(|| prepare(*size));
                bencher.iter_custom(|operations| {
                    let took = time(operations);
                    samples.push(took.as_secs_f64() / operations as f64);
                    took
                });
            });
            samples.sort_by(f64::total_cmp);
            samples.get(samples.len() / 2).copied()
        });
        Self {
            name,
            sizes,
            medians,
            target,
        }
    }

    pub fn print(&self) {
        let Self {
            name,
            sizes: [small, large],
            medians: [Some(of_small), Some(of_large)],
            target,
        } = *self
        else {
            return;
        };
        let ratio = of_large / of_small;
        let verdict = if ratio <= target { "met" } else { "MISSED" };
        println!(
            "{name}: {large} costs {ratio:.2} times what {small} does (target {target}: {verdict})"
        );
    }
}
