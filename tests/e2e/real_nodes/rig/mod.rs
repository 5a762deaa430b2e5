//! A cluster with real nodes, inside the namespaces that `tests/real-nodes/run.sh` makes.

mod authority;
mod cloud;
mod control_plane;
mod device_plugin;
mod dra_driver;
mod grpc;
mod node;
mod scenario;

use std::time::{Duration, Instant};

use tokio::task::JoinHandle;

pub use self::cloud::Cloud;
pub use self::control_plane::CLUSTER;
pub use self::device_plugin::DevicePlugin;
pub use self::dra_driver::DraDriver;
pub use self::node::RealNode;
pub use self::scenario::{Scenario, condition, exit_code, node_of, phase};
use crate::support::block_on;

pub const IMAGE: &str = "localhost/busybox:local";

/// Only a failing test waits this long. A busy machine may be booting a dozen nodes meanwhile.
const TIMEOUT: Duration = Duration::from_secs(150);

/// Polls until `probe` gives a value.
#[track_caller]
pub fn until<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(250));
    }
}

/// Background work that ends when this is dropped.
struct Task(JoinHandle<()>);

impl Task {
    fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        block_on(async { Self(tokio::spawn(work)) })
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
