//! The pauses between a watch's tries.
//!
//! kube's own backoff starts over at any item that is no error, and each try at a listing yields
//! one. A listing that keeps failing would be sent every second, also to an overloaded server.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use kube::runtime::watcher::{self, Event};
use tokio::time::{Instant, sleep_until};

use crate::model::Backoff;

/// A watch may stay behind for the longest pause after an outage, while decisions go on.
const RETRY: Backoff = Backoff::new(Duration::from_millis(800), Duration::from_secs(8));

/// A resource that never changes has no event to show that its watch has recovered.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);

/// Passes each item on at once, and pauses after a failure before it asks for the next.
pub fn with_backoff<K>(
    events: impl Stream<Item = watcher::Result<Event<K>>>,
) -> impl Stream<Item = watcher::Result<Event<K>>> {
    let start = (Box::pin(events), Failures::default(), None);
    stream::unfold(start, |(mut events, mut failures, resume)| async move {
        if let Some(at) = resume {
            sleep_until(at).await;
        }
        let event = events.next().await?;
        let now = Instant::now();
        let resume = failures.after(&event, now).map(|pause| now + spread(pause));
        Some((event, (events, failures, resume)))
    })
}

/// Adds up to a quarter, since all watches fail together.
fn spread(pause: Duration) -> Duration {
    let random = RandomState::new().hash_one(()) as u8;
    pause + pause * u32::from(random) / 1024
}

#[derive(Default)]
struct Failures {
    /// When the last one was, and how many have come in a row.
    last: Option<(Instant, u32)>,
}

impl Failures {
    fn after<K>(&mut self, event: &watcher::Result<Event<K>>, now: Instant) -> Option<Duration> {
        match event {
            Ok(Event::Init | Event::InitApply(_)) => None,
            Ok(Event::InitDone | Event::Apply(_) | Event::Delete(_)) => {
                self.last = None;
                None
            }
            Err(_) => {
                let recent = self.last.filter(|(at, _)| now < *at + FORGOTTEN_AFTER);
                let count = recent.map_or(1, |(_, count)| count.saturating_add(1));
                self.last = Some((now, count));
                Some(RETRY.after(count))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    const FIRST: Duration = Duration::from_millis(800);
    const FAILURE: watcher::Result<Event<()>> = Err(watcher::Error::NoResourceVersion);

    #[test]
    fn pauses_grow_until_a_listing_completes_or_a_quiet_while_has_passed() {
        let (mut failures, now) = (Failures::default(), Instant::now());
        let pauses = [(); 6].map(|()| {
            assert_eq!(failures.after(&Ok(Event::<()>::Init), now), None);
            assert_eq!(failures.after(&Ok(Event::InitApply(())), now), None);
            failures.after(&FAILURE, now).unwrap().as_millis()
        });
        assert_eq!(pauses, [800, 1600, 3200, 6400, 8000, 8000]);
        failures.after(&Ok(Event::<()>::InitDone), now);
        assert_eq!(failures.after(&FAILURE, now), Some(FIRST));
        assert_eq!(failures.after(&FAILURE, now + FORGOTTEN_AFTER), Some(FIRST));
    }

    #[tokio::test]
    async fn a_failure_is_passed_on_at_once_and_the_next_try_waits() {
        let mut events = pin!(with_backoff(stream::iter([FAILURE, Ok(Event::Init)])));
        let began = Instant::now();
        assert!(matches!(events.next().now_or_never(), Some(Some(Err(_)))));
        assert!(matches!(events.next().await, Some(Ok(Event::Init))));
        assert!(began.elapsed() >= FIRST);
    }
}
