//! `muster simulate`.

use std::path::PathBuf;

use super::output::{self, Format, Table, some_of};
use super::{cluster, config, run, values};
use crate::api::names::MUSTER;
use crate::extensions::Registry;
use crate::model::{Name, OrderedMap, OrderedSet};
use crate::simulate::{self, Outcome, Simulation};

#[derive(clap::Args)]
pub struct Args {
    /// Manifests or dumps, in YAML or JSON: files, directories, or - for standard input
    #[arg(short, long, value_name = "FILE", num_args = 1.., required_unless_present = "live")]
    filename: Vec<PathBuf>,
    /// Read the directories within directories too
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Start from the cluster as it is now. Nothing in it is changed
    #[arg(long)]
    live: bool,
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t = Format::Text)]
    output: Format,
    /// Place pods with this spec.schedulerName; may be repeated
    #[arg(long, value_name = "NAME", default_value = MUSTER, value_parser = values::name)]
    scheduler_name: Vec<Name>,
    /// The scheduler's config file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    cluster: cluster::Args,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error(transparent)]
    Input(#[from] simulate::Error),
    #[error(transparent)]
    Output(#[from] output::Error),
}

/// Returns whether all was placed.
pub async fn run(args: Args, registry: &Registry) -> Result<bool, Error> {
    let (settings, extenders) = run::default_settings(args.scheduler_name, args.config, registry)?;
    let mut simulation = if args.live {
        let client = args.cluster.connect().await?;
        let mut simulation = Simulation::new(client.default_namespace()).await;
        simulation.read_cluster(&client).await?;
        simulation
    } else {
        Simulation::new(args.cluster.namespace.as_deref().unwrap_or("default")).await
    };
    for path in &args.filename {
        if simulation.read_path(path, args.recursive)? == 0 {
            eprintln!("note: {path:?} holds no objects");
        }
    }
    let unused = simulation.unused().into_iter();
    let unused = Vec::from_iter(unused.map(|(kind, count)| format!("{count} {kind}")));
    if !unused.is_empty() {
        eprintln!("note: not simulated: {}", output::plain(&unused.join(", ")));
    }
    let outcome = simulation.run(settings, extenders).await?;
    output::print(&args.output.render(&outcome, || text(&outcome))?)?;
    Ok(outcome.all_placed)
}

fn gang(namespace: &Name, group: &Option<Name>, pod: &Name) -> [String; 2] {
    let name = group
        .as_ref()
        .map_or_else(|| format!("pod/{pod}"), Name::to_string);
    [namespace.to_string(), name]
}

fn text(outcome: &Outcome) -> String {
    let mut placed: OrderedMap<_, (usize, OrderedSet<&Name>)> = OrderedMap::default();
    for own in &outcome.placements {
        let (pods, nodes) = placed
            .entry(gang(&own.namespace, &own.group, &own.pod))
            .or_default();
        *pods += 1;
        nodes.insert(&own.node);
    }
    let mut waiting: OrderedMap<_, usize> = OrderedMap::default();
    for own in &outcome.waiting {
        let row = (
            gang(&own.namespace, &own.group, &own.pod),
            &own.reason,
            &own.message,
        );
        *waiting.entry(row).or_default() += 1;
    }
    let mut placements = Table::new(["NAMESPACE", "PLACED", "PODS", "NODES"]);
    for ([namespace, name], (pods, nodes)) in placed {
        placements.row([&namespace, &name, &pods, &some_of(&Vec::from_iter(nodes))]);
    }
    let mut purchases = Table::new(["NODE GROUP", "BUYS", "NODES"]);
    for own in &outcome.purchases {
        purchases.row([&own.node_group, &own.nodes.len(), &some_of(&own.nodes)]);
    }
    let mut evictions = Table::new(["NAMESPACE", "EVICTED", "MESSAGE"]);
    for own in &outcome.evictions {
        evictions.row([&own.namespace, &own.pod, &own.message]);
    }
    let mut waits = Table::new(["NAMESPACE", "WAITING", "PODS", "REASON", "MESSAGE"]);
    for (([namespace, name], reason, message), pods) in waiting {
        waits.row([&namespace, &name, &pods, reason, message]);
    }
    let mut requests = Table::new(["NAMESPACE", "REQUEST", "PROVISIONED", "MESSAGE"]);
    for own in &outcome.requests {
        requests.row([&own.namespace, &own.name, &own.provisioned, &own.message]);
    }
    let bought: usize = outcome.purchases.iter().map(|own| own.nodes.len()).sum();
    output::sections([
        placements.render(),
        purchases.render(),
        evictions.render(),
        waits.render(),
        requests.render(),
        format!(
            "Pods: {} placed, {} waiting, {} evicted. Nodes: {bought} bought.\n",
            outcome.placements.len(),
            outcome.waiting.len(),
            outcome.evictions.len()
        ),
    ])
}
