//! The time that one attempt spends at each extension point.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::planner::{Point, Stopwatch};

#[derive(Default)]
pub struct PointTimes(Mutex<State>);

#[derive(Default)]
struct State {
    totals: [Option<Duration>; Point::ALL.len()],
    /// The outermost point gets the time of those within it.
    running: Option<(Point, Instant)>,
    depth: u32,
}

impl PointTimes {
    /// Of the points that were reached.
    pub fn totals(&self) -> impl Iterator<Item = (Point, Duration)> {
        let totals = Point::ALL.into_iter().zip(self.state().totals);
        totals.filter_map(|(point, total)| Some((point, total?)))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Stopwatch for PointTimes {
    fn enter(&self, point: Point) {
        let mut state = self.state();
        state.depth += 1;
        state.running.get_or_insert_with(|| (point, Instant::now()));
    }

    fn leave(&self) {
        let mut state = self.state();
        state.depth -= 1;
        let is_outermost = state.depth == 0;
        if let Some((point, since)) = state.running.take_if(|_| is_outermost) {
            *state.totals[point as usize].get_or_insert_default() += since.elapsed();
        }
    }
}
