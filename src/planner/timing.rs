//! Tells a driver where the time of an attempt goes. The driver has the clock.

use std::sync::Arc;

/// The extension points that take time, by kube-scheduler's names.
#[derive(Clone, Copy, Debug)]
pub enum Point {
    Filter,
    Score,
    Reserve,
    /// Preemption, and a starving gang's reservation.
    PostFilter,
}

impl Point {
    pub const ALL: [Self; 4] = [Self::Filter, Self::Score, Self::Reserve, Self::PostFilter];
}

/// It only listens, so no decision depends on it. Points nest.
pub trait Stopwatch: Send + Sync {
    fn enter(&self, point: Point);
    fn leave(&self);
}

#[derive(Clone, Default)]
pub struct Timing(pub Option<Arc<dyn Stopwatch>>);

impl Timing {
    pub fn of<T>(&self, point: Point, work: impl FnOnce() -> T) -> T {
        self.0.iter().for_each(|watch| watch.enter(point));
        let result = work();
        self.0.iter().for_each(|watch| watch.leave());
        result
    }
}
