//! Which lane may start a write, and when.

use std::time::Duration;

use tokio::time::Instant;

/// Lower lanes use this fraction of the limit at most, so that a new binding finds the server free.
const LOWER_LANES_SHARE: usize = 4;

/// In order of importance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Binding,
    /// The statuses that an order of nodes waits for.
    Order,
    RetriedWrite,
    Status,
    PodCondition,
    Event,
}

/// What a lane still gets while a higher one is busy, so that it never starves.
struct Trickle {
    every: Duration,
    at_once: usize,
}

impl Lane {
    pub const ALL: [Lane; 6] = [
        Lane::Binding,
        Lane::Order,
        Lane::RetriedWrite,
        Lane::Status,
        Lane::PodCondition,
        Lane::Event,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Binding => "binding",
            Self::Order => "order",
            Self::RetriedWrite => "capacity",
            Self::Status => "status",
            Self::PodCondition => "pod_condition",
            Self::Event => "event",
        }
    }

    /// `None` for a lane that does not yield.
    fn trickle(self, share: usize) -> Option<Trickle> {
        let (millis, at_once) = match self {
            Self::Binding | Self::Order => return None,
            // A busy server is slow to answer, and a preemptor must not wait for lesser pods' bindings.
            Self::RetriedWrite => (10, share),
            Self::Status => (50, 1),
            Self::PodCondition => (200, 1),
            Self::Event => (500, 1),
        };
        let every = Duration::from_millis(millis);
        Some(Trickle { every, at_once })
    }
}

pub struct InFlight {
    counts: [usize; Lane::ALL.len()],
    last_started: [Instant; Lane::ALL.len()],
}

impl InFlight {
    pub fn new(now: Instant) -> Self {
        Self {
            counts: Default::default(),
            last_started: [now; Lane::ALL.len()],
        }
    }

    pub fn started(&mut self, lane: Lane, now: Instant) {
        self.counts[lane as usize] += 1;
        self.last_started[lane as usize] = now;
    }

    pub fn ended(&mut self, lane: Lane) {
        self.counts[lane as usize] -= 1;
    }

    pub fn count(&self, lane: Lane) -> usize {
        self.counts[lane as usize]
    }

    /// Whether the server has at least the lower lanes' share to work on.
    pub fn is_busy(&self, limit: usize) -> bool {
        self.counts.iter().sum::<usize>() >= limit.div_ceil(LOWER_LANES_SHARE)
    }

    /// When the lane may start a write that is `ready` then. `None` if it must wait for a reply first.
    pub fn next_start(&self, lane: Lane, ready: Instant, limit: usize) -> Option<Instant> {
        let (own, share) = (self.count(lane), limit.div_ceil(LOWER_LANES_SHARE));
        let Some(Trickle { every, at_once }) = lane.trickle(share) else {
            let own_limit = if lane == Lane::Binding { limit } else { share };
            return (own < own_limit).then_some(ready);
        };
        let higher = &self.counts[..lane as usize];
        if higher.iter().any(|writes| *writes > 0) {
            (own < at_once).then_some(ready.max(self.last_started[lane as usize] + every))
        } else {
            (!self.is_busy(limit)).then_some(ready)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many writes the lane starts in a second without a reply.
    fn started_in_a_second(writes: &mut InFlight, lane: Lane, now: Instant) -> usize {
        let end = now + Duration::from_secs(1);
        while let Some(at) = writes.next_start(lane, now, 64).filter(|at| *at <= end) {
            writes.started(lane, at);
        }
        writes.count(lane)
    }

    #[test]
    fn beside_bindings_evictions_keep_their_share_and_the_rest_trickle() {
        let now = Instant::now();
        let mut writes = InFlight::new(now);
        let started = Lane::ALL.map(|lane| started_in_a_second(&mut writes, lane, now));
        assert_eq!(started, [64, 16, 16, 1, 1, 1]);

        writes.ended(Lane::Event);
        let next = writes.next_start(Lane::Event, now, 64);
        assert_eq!(next, Some(now + Duration::from_secs(1)));
    }

    #[test]
    fn a_low_lane_alone_leaves_room_for_bindings() {
        let now = Instant::now();
        let mut writes = InFlight::new(now);
        assert_eq!(started_in_a_second(&mut writes, Lane::Event, now), 16);
        assert_eq!(writes.next_start(Lane::Binding, now, 64), Some(now));
    }
}
