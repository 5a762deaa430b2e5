//! Medians, spread, and whether a ratio has fallen by more than the spread explains.

/// So many runs are needed to estimate a spread.
pub const FEWEST_RUNS: usize = 3;
/// With three runs in each of the four series, chance exceeds this about once in a hundred times.
const STANDARD_ERRORS: f64 = 3.0;
/// A check that would let a larger fall pass says nothing.
const WIDEST_MARGIN: f64 = 0.25;

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Interpolates between the two nearest values.
pub fn percentile(values: &[f64], share: f64) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = share * sorted.len().checked_sub(1)? as f64;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    Some(below + (above - below) * rank.fract())
}

pub fn median(values: &[f64]) -> Option<f64> {
    percentile(values, 0.5)
}

/// The least and the most, if there are several.
pub fn range(values: &[f64]) -> Option<(f64, f64)> {
    (percentile(values, 0.0).zip(percentile(values, 1.0))).filter(|_| values.len() > 1)
}

/// How a ratio of rates has changed. Both are shares of the old ratio.
pub struct Change {
    pub by: f64,
    /// The fall that the spread could explain.
    pub margin: f64,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Holds,
    Fell,
    TooNoisy,
}

impl Change {
    /// Each is Muster's rates and its rival's. `None` if there are too few runs.
    pub fn between(old: [&[f64]; 2], new: [&[f64]; 2]) -> Option<Self> {
        // In logarithms a ratio is a difference, and the variances of its parts add up.
        let (mut change, mut variance) = (0.0, 0.0);
        for (rates, sign) in [(old[0], -1.0), (old[1], 1.0), (new[0], 1.0), (new[1], -1.0)] {
            if rates.len() < FEWEST_RUNS || rates.iter().any(|rate| *rate <= 0.0) {
                return None;
            }
            let logs = Vec::from_iter(rates.iter().map(|rate| rate.ln()));
            let (centre, runs) = (mean(&logs), logs.len() as f64);
            let squares: f64 = logs.iter().map(|log| (log - centre).powi(2)).sum();
            change += sign * centre;
            variance += squares / (runs - 1.0) / runs;
        }
        Some(Self {
            by: f64::exp_m1(change),
            margin: -f64::exp_m1(-STANDARD_ERRORS * f64::sqrt(variance)),
        })
    }

    pub fn verdict(&self) -> Verdict {
        if self.by < -self.margin {
            Verdict::Fell
        } else if self.margin > WIDEST_MARGIN {
            Verdict::TooNoisy
        } else {
            Verdict::Holds
        }
    }
}
