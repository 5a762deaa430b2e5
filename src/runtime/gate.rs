//! The one place that says whether this process may change anything.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant, SystemTime};

use http::Request;
use kube::Client;
use kube::client::{Body, ClientBuilder};
use tokio::sync::watch;
use tower::filter::FilterLayer;
use tower::layer::layer_fn;

use super::nesting::Shallow;

/// It is asked anew for each write, so it closes on time even if the process was not running then.
#[derive(Clone)]
pub struct Gate(watch::Sender<State>);

#[derive(Clone, Copy)]
enum State {
    Closed,
    OpenUntil(Deadline),
    Open,
}

/// On two clocks: the monotonic one stands still while the machine sleeps, and the other can be set back.
#[derive(Clone, Copy)]
pub struct Deadline(Instant, SystemTime);

impl Deadline {
    pub fn after(duration: Duration) -> Self {
        Self(Instant::now() + duration, SystemTime::now() + duration)
    }

    fn has_passed(self) -> bool {
        self.0 <= Instant::now() || self.1 <= SystemTime::now()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("not sent, because this instance does not hold the Lease")]
struct Closed;

impl Gate {
    pub fn closed() -> Self {
        Self(watch::Sender::new(State::Closed))
    }

    pub fn open(&self) {
        self.0.send_replace(State::Open);
    }

    pub fn open_until(&self, deadline: Deadline) {
        self.0.send_replace(State::OpenUntil(deadline));
    }

    pub fn close(&self) {
        self.0.send_replace(State::Closed);
    }

    pub fn is_open(&self) -> bool {
        match *self.0.borrow() {
            State::Closed => false,
            State::OpenUntil(deadline) => !deadline.has_passed(),
            State::Open => true,
        }
    }

    /// A client that reads at any time, and fails each write while the gate is closed.
    pub fn client(&self, cluster: kube::Config) -> kube::Result<Client> {
        let gate = self.clone();
        let check = FilterLayer::new(move |request: Request<Body>| {
            let may_pass = request.method().is_safe() || gate.is_open();
            may_pass.then_some(request).ok_or(Closed)
        });
        Ok(ClientBuilder::try_from(cluster)?
            .with_layer(&layer_fn(Shallow))
            .with_layer(&check)
            .build())
    }

    /// For work that has connections of its own: it takes no step while the gate is closed.
    pub async fn while_open<T>(&self, work: impl Future<Output = T>) -> T {
        let (mut work, mut changes) = (pin!(work), self.0.subscribe());
        loop {
            let output = poll_fn(|context| {
                if self.is_open() {
                    work.as_mut().poll(context).map(Some)
                } else {
                    Poll::Ready(None)
                }
            });
            if let Some(output) = output.await {
                return output;
            }
            // The sender is in `self`, so this cannot fail.
            let _ = changes.changed().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::channel::oneshot;

    use super::*;

    #[test]
    fn work_stops_between_two_steps_when_the_deadline_passes_and_goes_on_after_a_renewal() {
        let (gate, (answer, read)) = (Gate::closed(), oneshot::channel());
        gate.open_until(Deadline::after(Duration::from_secs(3600)));
        let mut work = pin!(gate.while_open(read));
        assert_eq!(work.as_mut().now_or_never(), None);

        gate.open_until(Deadline::after(Duration::ZERO));
        answer.send("write").unwrap();
        assert_eq!(work.as_mut().now_or_never(), None);

        gate.open_until(Deadline::after(Duration::from_secs(3600)));
        assert_eq!(work.now_or_never(), Some(Ok("write")));
    }
}
