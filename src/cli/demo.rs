//! `muster demo`: a tour on a throwaway control plane.

mod capacity;
mod devices;
mod preemption;
mod steps;
mod tour;

use std::io;

use tokio::signal::unix::{SignalKind, signal};

use crate::sandbox;
use steps::STEPS;
use tour::{Tour, say};

#[derive(clap::Args)]
pub struct Args {
    /// Leave the cluster running after the tour, until Ctrl-C
    #[arg(long)]
    keep: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("starting the async runtime")]
    Runtime(#[source] io::Error),
    #[error("listening for signals")]
    Signals(#[source] io::Error),
    #[error("finding this program, to run it as the scheduler")]
    OwnPath(#[source] io::Error),
    #[error(transparent)]
    Sandbox(sandbox::Error),
    #[error("reading {what}")]
    Read {
        what: String,
        source: Box<kube::Error>,
    },
    #[error("{problem}. The scheduler's output ends:\n{log}")]
    Story { problem: String, log: String },
    #[error("interrupted; everything that the demo started is gone")]
    Interrupted,
}

impl Error {
    fn reading(what: impl Into<String>) -> impl FnOnce(kube::Error) -> Self {
        move |source| Self::Read {
            what: what.into(),
            source: Box::new(source),
        }
    }
}

pub fn run(args: Args) -> Result<(), Error> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Error::Runtime)?;
    let result = runtime.block_on(until_signal(args.keep));
    // An interrupted download may still be blocked on the network.
    runtime.shutdown_background();
    result
}

/// Everything that the tour starts is owned by its future, so dropping that is the cleanup.
async fn until_signal(keep: bool) -> Result<(), Error> {
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Signals)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Signals)?;
    let mut told = false;
    let demo = async {
        let mut tour = Tour::start().await?;
        for (index, step) in STEPS.iter().enumerate() {
            tour::heading(format_args!("{}. {}", index + 1, step.title));
            (step.play)(&mut tour).await?;
        }
        told = true;
        if keep { tour.keep().await } else { Ok(()) }
    };
    tokio::select! {
        result = demo => result?,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    if !told {
        return Err(Error::Interrupted);
    }
    say("\nThe cluster is stopped and removed.");
    if !keep {
        say("To explore it with kubectl, run the demo with --keep.");
    }
    Ok(())
}
