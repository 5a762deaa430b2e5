//! Waiting, for futures and for the cluster.

use std::fmt::Debug;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use tokio::runtime::Runtime;

/// Only a failing test waits this long, so it can allow for a very busy machine.
pub(super) const TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Runs the clients, watches and fake kubelets of all tests.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// Polls until `probe` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(probe) {
        Some(value) => value,
        None => panic!("gave up waiting for {what}"),
    }
}

/// Polls until `probe` gives `expected`, and shows the last value if it never does.
#[track_caller]
pub fn eventually_eq<T, E>(mut probe: impl FnMut() -> T, expected: E)
where
    T: PartialEq<E> + Debug,
    E: Debug,
{
    if poll(|| (probe() == expected).then_some(())).is_none() {
        assert_eq!(probe(), expected, "gave up waiting");
    }
}

/// Creation times are whole seconds, so only what is created after this is younger than `object`.
pub fn await_next_second(object: &impl ResourceExt) {
    let created = object.creation_timestamp().unwrap().0.as_second();
    eventually_eq(|| jiff::Timestamp::now().as_second() > created, true);
}

pub(super) fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    let mut pause = Duration::from_millis(5);
    while started.elapsed() < TIMEOUT {
        if let Some(value) = probe() {
            return Some(value);
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    None
}
