//! `muster demo`: a tour on a throwaway control plane.

mod capacity;
mod devices;
mod preemption;
mod queues;
mod steps;
mod tour;

use std::io;

use crate::sandbox;
use tour::{Tour, heading, say};

#[derive(clap::Args)]
pub struct Args {
    /// Leave the cluster running after the tour, until Ctrl-C
    #[arg(long)]
    keep: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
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

/// Everything that the tour starts is owned by its future, so dropping that is the cleanup.
pub async fn run(Args { keep }: Args) -> Result<(), Error> {
    let termination = super::signals::termination().map_err(Error::Signals)?;
    let mut told = false;
    let demo = async {
        let mut tour = Tour::start().await?;
        tell_story(&mut tour).await?;
        told = true;
        if keep { tour.keep().await } else { Ok(()) }
    };
    tokio::select! {
        result = demo => result?,
        () = termination => {}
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

/// Each step finds the cluster as the one before left it.
async fn tell_story(tour: &mut Tour) -> Result<(), Error> {
    heading("1. A job needs four GPU nodes, and the cluster has three");
    steps::a_gang_waits(tour).await?;
    heading("2. While it waits, it blocks nobody");
    steps::others_pass(tour).await?;
    heading("3. A fourth node joins, and the job starts whole");
    steps::the_gang_starts(tour).await?;
    heading("4. An urgent job needs one rack, and preempts");
    preemption::an_urgent_gang_preempts(tour).await?;
    heading("5. A team lends its idle quota, and takes it back");
    queues::quota_is_lent_and_reclaimed(tour).await?;
    heading("6. An empty cluster grows for the same job");
    capacity::an_empty_cluster_grows(tour).await?;
    heading("7. The cloud runs out, and half an order is given back");
    capacity::a_stockout_is_given_back(tour).await?;
    heading("8. A job claims GPUs that are yet to be bought, published and attached");
    devices::a_gang_waits_for_its_devices(tour).await
}
