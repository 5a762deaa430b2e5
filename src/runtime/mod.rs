//! The live driver: it connects the engine to an API server.
//!
//! The engine has a thread to itself, so that planning delays no watch, write or probe. All I/O
//! shares another one, and plans that are too long for a cycle have up to three more.

mod batch_delay;
mod busy_nodes;
mod dashboard;
mod driver;
mod dry_run;
pub mod election;
mod extender_calls;
mod gate;
mod http;
mod metrics;
pub mod nesting;
mod planning_jobs;
mod pools;
mod progress;
mod provider_calls;
mod request_crd;
mod watch;
mod writer;

use std::future::{Future, pending};
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::Client;
use kube::runtime::watcher;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::engine::{Event, Provisioning, Settings};
use crate::extensions::{ConnectError, Extenders};
use crate::planner::Limits;
use crate::{controllers, providers};
pub use batch_delay::BatchDelay;
use driver::Driver;
pub use dry_run::{Decision, DryRun};
use election::Election;
use extender_calls::ExtenderCalls;
use gate::Gate;
use metrics::Metrics;
use provider_calls::ProviderCalls;
pub use watch::{Entry, GroupKind, Snapshot, Unreadable, Watched};
use writer::Writer;

/// Watches wait when the engine is this far behind, rather than pile up objects.
const EVENT_BUFFER: usize = 1024;

/// With the driver's own grace, this stays within Kubernetes' default of 30 s before SIGKILL.
const FLUSH_GRACE: Duration = Duration::from_secs(5);

/// A connection that says nothing for this much longer than a watch lasts is taken for dead.
const SILENCE_GRACE: Duration = Duration::from_secs(45);

pub struct Options {
    /// Of the probes and metrics.
    pub address: SocketAddr,
    pub dashboard: Option<SocketAddr>,
    pub election: Option<election::Settings>,
    /// The selector of the nodes to watch.
    pub node_labels: Option<String>,
    /// In seconds.
    pub watch_timeout: u32,
    /// The gate never opens, and a [`DryRun`] takes the effects in place of the writer.
    pub dry_run: bool,
    pub metrics_by_namespace: bool,
    pub extenders: Extenders,
    /// Each new value of `capacity.limits`. It never ends.
    pub limits: Option<BoxStream<'static, Limits>>,
    /// The one that the calling runtime rests by.
    pub batch_delay: BatchDelay,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}")]
    Listen {
        address: SocketAddr,
        source: std::io::Error,
    },
    #[error("cannot start the engine's thread")]
    Thread(#[source] std::io::Error),
    #[error("cannot create the API client")]
    Client(#[source] Box<kube::Error>),
    #[error(transparent)]
    Extender(ConnectError),
    #[error(transparent)]
    Deposed(election::Lost),
    #[error(transparent)]
    Overlap(pools::Overlap),
    #[error("the {0} stopped unexpectedly")]
    Stopped(&'static str),
}

/// Schedules until `shutdown` completes, then finishes the bindings it has begun.
pub async fn run(
    mut cluster: kube::Config,
    settings: Settings,
    providers: providers::Settings,
    options: Options,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let mut shutdown = std::pin::pin!(shutdown);
    let extender_clients = options.extenders.connect().map_err(Error::Extender)?;
    let address = options.address;
    let listen = async |address| {
        (TcpListener::bind(address).await).map_err(|source| Error::Listen { address, source })
    };
    let listener = listen(address).await?;
    info!(address = %listener.local_addr().unwrap_or(address), "listening");

    let metrics = Arc::new(Metrics::new(
        &settings.scheduler_names,
        options.metrics_by_namespace,
    ));
    let (scheduling, stopping) = (CancellationToken::new(), CancellationToken::new());
    // A standby is ready too, or a rolling update would never go on.
    let ready = scheduling.child_token();
    let mut tasks = JoinSet::new();
    let probes = http::Probes {
        metrics: metrics.clone(),
        ready: ready.clone(),
        stopping: stopping.clone(),
    };
    tasks.spawn(http::serve(listener, probes));
    let (snapshot_requests, snapshot_inbox) = mpsc::channel(1);
    if let Some(address) = options.dashboard {
        let listener = listen(address).await?;
        let url = format!("http://{}/", listener.local_addr().unwrap_or(address));
        info!(url, "serving the dashboard");
        tasks.spawn(dashboard::serve(listener, snapshot_requests));
    }

    // The writer slows down as a whole on a 429, which it cannot do if the client hides them.
    cluster.default_retry = false;
    cluster.read_timeout = Some(Duration::from_secs(options.watch_timeout.into()) + SILENCE_GRACE);
    let no_client = |error| Error::Client(Box::new(error));
    let gate = Gate::closed();
    let client = gate.client(cluster.clone()).map_err(no_client)?;
    let mut election = None;
    let leads = if options.dry_run {
        info!("dry run: decisions are logged, and nothing is written");
        true
    } else if let Some(settings) = options.election {
        // With connections of its own, a renewal waits behind no other request.
        let client = Client::try_from(cluster).map_err(no_client)?;
        let new = Election::new(client, settings, gate.clone(), metrics.leader.clone());
        let pools = pools::Pools::beside(&new);
        tokio::select! {
        checked = pools.check() => checked.map_err(Error::Overlap)?,
        () = &mut shutdown => return Ok(()),
        }
        election.insert(new).try_acquire().await
    } else {
        gate.open();
        metrics.leader.set(1);
        true
    };

    // In the other modes, requests are another autoscaler's business, or nobody's.
    if matches!(
        settings.provisioning,
        Provisioning::Auto | Provisioning::Builtin
    ) {
        tasks.spawn(request_crd::install(client.clone(), gate.clone()));
    }

    let (events, event_inbox) = mpsc::channel(EVENT_BUFFER);
    let (replies, reply_inbox) = mpsc::unbounded_channel();
    let (to_writer, mut writer_inbox) = mpsc::unbounded_channel();

    // A standby's engine gets them too, and so has them when it takes over.
    if let Some(limits) = options.limits {
        let engine = replies.clone();
        tasks.spawn(limits.for_each(move |limits| {
            let _ = engine.send(Event::LimitsChanged(limits));
            std::future::ready(())
        }));
    }

    let watching = watcher::Config::default().timeout(options.watch_timeout);
    let (extender_calls, extender_inbox) = mpsc::unbounded_channel();
    let mut nodes = watching.clone();
    nodes.label_selector.clone_from(&options.node_labels);
    tasks.spawn(ExtenderCalls::new(extender_clients, client.clone()).serve(
        nodes,
        extender_inbox,
        replies.clone(),
    ));

    let calls = ProviderCalls::new(provider_calls::Context {
        client: client.clone(),
        settings: providers,
        engine: replies.clone(),
        metrics: metrics.clone(),
        stopping: stopping.clone(),
        gate,
        node_selector: options.node_labels.clone(),
    });
    let writer = Writer::new(
        client.clone(),
        calls,
        replies,
        metrics.clone(),
        settings.scheduler_names.clone(),
        options.batch_delay,
    );
    let mut writer = tokio::spawn(async move {
        while options.dry_run && writer_inbox.recv().await.is_some() {}
        writer.run(writer_inbox).await;
    });
    let standby = Arc::new(watch::Standby::new(leads, ready));
    let source = watch::Source::cluster(
        client.clone(),
        watching.clone(),
        standby.clone(),
        &mut tasks,
    );
    let sink = watch::Sink {
        engine: events,
        writer: to_writer.clone(),
        standby,
    };
    watch::spawn_all(
        &mut tasks,
        &source,
        &sink,
        settings.provisioning,
        &settings.scheduler_names,
        options.node_labels,
    )
    .await;
    tasks.spawn({
        let (scheduling, stopping) = (scheduling.clone(), stopping.clone());
        async move {
            // Until then another instance may lead, or the CRDs be missing.
            scheduling.cancelled().await;
            if options.dry_run {
                return pending().await;
            }
            stopping
                .run_until_cancelled(controllers::run(client, watching))
                .await;
        }
    });

    let driver = Driver {
        events: event_inbox,
        replies: reply_inbox,
        writer: to_writer,
        extender_calls,
        snapshot_requests: snapshot_inbox,
        dry_run: options.dry_run.then(DryRun::default),
        jobs: planning_jobs::PlanningJobs::new(metrics.clone()),
        metrics,
        ready: scheduling,
        stopping: stopping.clone(),
    };
    let mut engine = spawn_engine(driver, settings)?;
    let serve = async {
        tokio::select! {
            () = shutdown => info!("shutting down"),
            _ = &mut engine => return Err(Error::Stopped("engine")),
            _ = &mut writer => return Err(Error::Stopped("writer")),
            _ = tasks.join_next() => return Err(Error::Stopped("watch, reconciler or HTTP server")),
        }

        stopping.cancel();
        let all_bound = engine.await.map_err(|_| Error::Stopped("engine"))?;
        // The writer flushes and ends once the watches have dropped their senders too.
        tasks.shutdown().await;
        if tokio::time::timeout(FLUSH_GRACE, writer).await.is_err() {
            warn!("some status writes or events were not sent");
        }
        Ok(all_bound)
    };
    let pools = election.as_ref().map(pools::Pools::beside);
    let overlap = async {
        match pools {
            Some(pools) => pools.watch().await,
            None => pending().await,
        }
    };
    let all_bound = tokio::select! {
        overlap = overlap => return Err(Error::Overlap(overlap)),
        all_bound = serve => all_bound?,
        lost = lead(election.as_mut(), sink, &stopping) => return Err(Error::Deposed(lost)),
    };
    // Bindings that may yet land get the rest of the Lease to do so.
    if let Some(election) = election.as_mut().filter(|_| all_bound) {
        election.release().await;
    }
    Ok(())
}

/// Takes over once elected, and ends only if the Lease is lost.
async fn lead(
    election: Option<&mut Election>,
    sink: watch::Sink,
    stopping: &CancellationToken,
) -> election::Lost {
    let elected = async {
        let election = election?;
        stopping.run_until_cancelled(election.acquire()).await?;
        Some(election)
    };
    let Some(election) = elected.await else {
        drop(sink);
        return pending().await;
    };
    let take_over = async move {
        stopping.run_until_cancelled(sink.take_over()).await;
        drop(sink);
        pending().await
    };
    tokio::select! {
        lost = election.keep() => lost,
        never = take_over => never,
    }
}

fn spawn_engine(driver: Driver, settings: Settings) -> Result<oneshot::Receiver<bool>, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .thread_name("planner")
        .build()
        .map_err(Error::Thread)?;
    let (done, finished) = oneshot::channel();
    let thread = std::thread::Builder::new().name("engine".into());
    let drive = move || {
        let run = AssertUnwindSafe(|| runtime.block_on(driver.run(settings)));
        let outcome = catch_unwind(run);
        // Dropping it would wait for the plans in the background.
        runtime.shutdown_background();
        if let Ok(all_bound) = outcome {
            let _ = done.send(all_bound);
        }
    };
    thread.spawn(drive).map_err(Error::Thread)?;
    Ok(finished)
}
