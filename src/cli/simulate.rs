//! `muster simulate`.

use std::path::PathBuf;

use super::output::{self, Format, some_of, table};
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
    let bought: usize = outcome.purchases.iter().map(|own| own.nodes.len()).sum();
    output::sections([
        table(
            ["NAMESPACE", "PLACED", "PODS", "NODES"],
            placed
                .into_iter()
                .map(|([namespace, name], (pods, nodes))| {
                    [
                        namespace,
                        name,
                        pods.to_string(),
                        some_of(&Vec::from_iter(nodes)),
                    ]
                }),
        ),
        table(
            ["NODE GROUP", "BUYS", "NODES"],
            (outcome.purchases.iter()).map(|own| {
                [
                    own.node_group.to_string(),
                    own.nodes.len().to_string(),
                    some_of(&own.nodes),
                ]
            }),
        ),
        table(
            ["NAMESPACE", "EVICTED", "MESSAGE"],
            (outcome.evictions.iter())
                .map(|own| [&own.namespace, &own.pod, &own.message].map(Name::to_string)),
        ),
        table(
            ["NAMESPACE", "WAITING", "PODS", "REASON", "MESSAGE"],
            waiting
                .into_iter()
                .map(|(([namespace, name], reason, message), pods)| {
                    [
                        namespace,
                        name,
                        pods.to_string(),
                        reason.to_string(),
                        message.to_string(),
                    ]
                }),
        ),
        table(
            ["NAMESPACE", "REQUEST", "PROVISIONED", "MESSAGE"],
            outcome.requests.iter().map(|own| {
                [
                    &*own.namespace,
                    &own.name,
                    &own.provisioned.to_string(),
                    &own.message,
                ]
                .map(String::from)
            }),
        ),
        format!(
            "Pods: {} placed, {} waiting, {} evicted. Nodes: {bought} bought.\n",
            outcome.placements.len(),
            outcome.waiting.len(),
            outcome.evictions.len()
        ),
    ])
}
