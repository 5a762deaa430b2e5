//! The example rule, each way. The suite's own binary stands in for the examples', which spares
//! building them.

#[allow(dead_code, reason = "the suite has a main of its own")]
#[path = "../../examples/plugins/extender.rs"]
mod extender;
#[path = "../../examples/plugins/scheduler.rs"]
mod scheduler;

use std::process::{Command, ExitCode};

use muster::unstable::sandbox::{self, ControlPlane, Process, free_port};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use crate::workload::Plugin;

const WEIGHT: u32 = 10;
const AS_EXTENDER: &str = "--as-extender";

/// Runs as one of the examples, if the arguments ask for that.
pub fn stand_in() -> Option<ExitCode> {
    let mut arguments = std::env::args().skip(1);
    match (arguments.next()?.as_str(), arguments.next()?) {
        ("run", flag) if flag.starts_with("--scheduler-name") => Some(scheduler::main()),
        (AS_EXTENDER, address) => Some(serve(&address)),
        _ => None,
    }
}

#[tokio::main(flavor = "current_thread")]
async fn serve(address: &str) -> ExitCode {
    let serve = async { extender::serve(TcpListener::bind(address).await?).await };
    eprintln!("the extender stopped: {:?}", serve.await);
    ExitCode::FAILURE
}

pub fn own_binary() -> Command {
    Command::new(std::env::current_exe().expect("a running program has a path"))
}

pub struct Extender {
    _process: Process,
    address: String,
}

impl Extender {
    pub async fn start(plane: &ControlPlane) -> Result<Self, sandbox::Error> {
        let (address, mut command) = (format!("127.0.0.1:{}", free_port()?), own_binary());
        command.args([AS_EXTENDER, &address]);
        let mut process = plane.spawn(command)?;
        let listens = async || TcpStream::connect(&address).await.is_ok();
        process.wait_until_ready(|_| listens()).await?;
        Ok(Self {
            _process: process,
            address,
        })
    }

    /// Names cost far less than whole nodes, so this is each scheduler at its best.
    fn for_muster(&self) -> Value {
        json!({
            "urlPrefix": format!("http://{}", self.address),
            "filterVerb": "filter",
            "prioritizeVerb": "prioritize",
            "nodeCacheCapable": true,
        })
    }

    pub fn for_kube_scheduler(&self) -> Value {
        let mut config = self.for_muster();
        config["weight"] = WEIGHT.into();
        config
    }
}

pub fn muster_config(plugins: &[Plugin], extender: Option<&Extender>) -> String {
    let wat = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/examples/plugins/same_digit.wat"
    );
    let extender = extender.map(Extender::for_muster);
    let plugins = Vec::from_iter(plugins.iter().map(|plugin| match plugin {
        Plugin::Rust => json!({"name": "same-digit", "weight": WEIGHT}),
        Plugin::Wasm => json!({"name": "wasm", "weight": WEIGHT, "wasm": {"file": wat}}),
        Plugin::Extender => json!({"name": "extender", "weight": WEIGHT, "extender": extender}),
    }));
    let profile = json!({"schedulerName": "default-scheduler", "plugins": plugins});
    json!({"profiles": Vec::from_iter((!plugins.is_empty()).then_some(profile))}).to_string()
}
