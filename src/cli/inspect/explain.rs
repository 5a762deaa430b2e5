//! `muster explain`.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;

use super::advice::advice;
use super::overview::{Booking, Gang, Overview, is_pending};
use super::summary::{PodSummary, Summary};
use super::{Error, age};
use crate::api::node_group::Measured;
use crate::api::pod_group::{Domain, Phase};
use crate::cli::output::{self, plain, some_of};
use crate::model::{Dialect, Name, Origin, PODS, PodPhase, Tally};

#[derive(clap::Args)]
pub struct Args {
    /// A Workload, PodGroup, job or pod; with its kind if the name alone could mean several, as job/train
    name: String,
    #[command(flatten)]
    common: super::Args,
}

/// The JSON form is an API.
#[derive(Serialize)]
struct Explanation<'a> {
    #[serde(flatten)]
    gang: &'a Gang<'a>,
    /// The pending members, by what they request.
    needs: Vec<String>,
    nodes: BTreeSet<&'a Name>,
    bookings: Vec<&'a Booking<'a>>,
    orders: Vec<OrderOf<'a>>,
    advice: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct OrderOf<'a> {
    node_group: &'a str,
    ordered: i32,
    registered: usize,
}

pub async fn run(Args { name, common }: Args) -> Result<(), Error> {
    let (watches, place) = common.watch(false).await?;
    let target = Target::new(&name);
    let pods = watches.summaries().filter_map(|summary| match summary {
        Summary::Pod(own) => Some(&**own),
        _ => None,
    });
    // What was asked for by name is shown whichever scheduler it is for.
    let named = Vec::from_iter(pods.filter(|own| target.is_pod(own) || target.owns_pod(own)));
    let mut schedulers = BTreeSet::from_iter(common.scheduler_name.iter().cloned());
    schedulers.extend(named.iter().map(|own| own.pod.scheduler.clone()));
    let overview = Overview::new(watches.summaries(), &Vec::from_iter(schedulers));

    let mut gangs = target.among(&overview.gangs);
    let started = named.iter().filter(|_| gangs.is_empty());
    let started = Vec::from_iter(started.map(|own| Gang::lone(own)));
    gangs.extend(&started);
    if gangs.is_empty() {
        return Err(Error::NotFound { name, place });
    }
    let all = Vec::from_iter(
        gangs
            .into_iter()
            .map(|gang| Explanation::new(gang, &overview)),
    );
    let text = || output::sections(all.iter().map(|own| own.text(&common.scheduler_name)));
    output::print(&common.output.render(&all, text)?)?;
    Ok(())
}

struct Target<'a> {
    /// In lower case and the singular, without its API group.
    kind: Option<String>,
    name: &'a str,
    as_given: &'a str,
}

impl<'a> Target<'a> {
    fn new(text: &'a str) -> Self {
        let kind = text.split_once('/').map(|(kind, _)| {
            let kind = kind.split('.').next().unwrap_or(kind).to_lowercase();
            match kind.as_str() {
                "po" => "pod".into(),
                "pg" | "mpg" => "podgroup".into(),
                "mwl" => "workload".into(),
                "sts" => "statefulset".into(),
                "lws" => "leaderworkerset".into(),
                other => other.strip_suffix('s').unwrap_or(other).into(),
            }
        });
        Self {
            kind,
            name: text.split_once('/').map_or(text, |(_, name)| name),
            as_given: text,
        }
    }

    fn is(&self, kind: &str, name: &str) -> bool {
        name == self.name && (self.kind.as_ref()).is_none_or(|own| own.eq_ignore_ascii_case(kind))
    }

    fn is_one_of(&self, owners: [&Option<String>; 2]) -> bool {
        let mut owners = owners
            .into_iter()
            .flatten()
            .filter_map(|own| own.split_once('/'));
        owners.any(|(kind, name)| self.is(kind, name))
    }

    fn is_pod(&self, own: &PodSummary) -> bool {
        self.is("Pod", &own.pod.key.name)
    }

    fn owns_pod(&self, own: &PodSummary) -> bool {
        self.is_one_of([&own.controller, &own.derives_from])
    }

    /// The gangs of the first of these that the name is: a group's owner, a group, a pod's owner, a pod.
    fn among<'g>(&self, gangs: &'g [Gang<'g>]) -> Vec<&'g Gang<'g>> {
        let tests: [&dyn Fn(&Gang) -> bool; 4] = [
            &|gang| {
                (gang.group).is_some_and(|own| self.is_one_of([&own.controller, &own.derived_from]))
            },
            &|gang| {
                gang.name == self.as_given || self.is(gang.kind, Dialect::unqualified(&gang.name))
            },
            &|gang| gang.members.iter().any(|own| self.owns_pod(own)),
            &|gang| gang.members.iter().any(|own| self.is_pod(own)),
        ];
        let mut found = tests
            .iter()
            .map(|test| Vec::from_iter(gangs.iter().filter(|gang| test(gang))));
        found.find(|gangs| !gangs.is_empty()).unwrap_or_default()
    }
}

impl<'a> Explanation<'a> {
    fn new(gang: &'a Gang<'a>, overview: &'a Overview<'a>) -> Self {
        let mut shapes = Tally::default();
        let pending = gang.members.iter().filter(|own| is_pending(&own.pod));
        pending.for_each(|own| _ = shapes.add(requests(own)));
        let message = gang.waiting.as_ref().map_or("", |own| &own.message);
        let is_its_own = |booking: &&Booking| {
            let is_named = || {
                message
                    .split([' ', ':'])
                    .any(|word| word.trim_end_matches('.') == booking.name)
            };
            booking.namespace == gang.namespace
                && match (booking.origin, gang.group) {
                    (Origin::Gang(uid), Some(own)) => *uid == own.group.uid,
                    _ => message.contains("ProvisioningRequest") && is_named(),
                }
        };
        let bookings = Vec::from_iter(overview.bookings.iter().filter(is_its_own));
        let mut orders = Vec::new();
        for group in &overview.node_groups {
            for order in group.orders {
                let is_for = |own: &&Booking| {
                    (order.request.as_ref())
                        .is_some_and(|r| r.namespace == own.namespace && r.name == own.name)
                };
                orders.extend(bookings.iter().any(is_for).then(|| OrderOf {
                    node_group: &group.name,
                    ordered: order.count,
                    registered: order.nodes.len(),
                }));
            }
        }
        let active = gang
            .members
            .iter()
            .filter(|own| own.pod.phase == PodPhase::Active);
        Self {
            gang,
            needs: (shapes
                .into_counts()
                .map(|(shape, count)| format!("{count} × {shape}")))
            .collect(),
            nodes: active.filter_map(|own| own.pod.node.as_ref()).collect(),
            bookings,
            orders,
            advice: gang.waiting.as_ref().map(advice).unwrap_or_default(),
        }
    }

    fn text(&self, schedulers: &[Name]) -> String {
        let Gang {
            kind,
            namespace,
            name,
            pods,
            ..
        } = self.gang;
        let verdict = match self.gang.phase {
            Phase::Scheduled => "has started".into(),
            Phase::Finished => "has finished".into(),
            phase => format!("is {phase:?}"),
        };
        let age = age(self.gang.created, Timestamp::now());
        let mut text = plain(&format!(
            "{kind} {namespace}/{name} {verdict}. It is {age} old."
        )) + "\n";
        let mut add = |label: &str, lines: &[String]| {
            for (index, line) in lines.iter().enumerate() {
                let label = if index == 0 { label } else { "" };
                text += &format!("  {label:<12}{}\n", plain(line));
            }
        };

        let states = [
            (pods.pending, "pending"),
            (pods.held, "held"),
            (pods.bound, "bound"),
            (pods.terminating, "terminating"),
            (pods.succeeded, "succeeded"),
            (pods.failed, "failed"),
        ];
        let states = states.iter().filter(|(count, _)| *count > 0);
        let states =
            Vec::from_iter(states.map(|(count, state)| format!("{count} {state}"))).join(", ");
        let states = if states.is_empty() { "none" } else { &states };
        let minimum = self
            .gang
            .min_count
            .map(|own| format!("; the minimum is {own}"));
        add(
            "Members",
            &[format!("{states}{}", minimum.unwrap_or_default())],
        );
        let others = self.gang.members.iter().map(|own| &own.pod.scheduler);
        let others = BTreeSet::from_iter(others.filter(|own| !schedulers.contains(own)));
        add(
            "Scheduler",
            &Vec::from_iter(others.iter().map(ToString::to_string)),
        );
        if !self.nodes.is_empty() {
            add("Runs on", &[some_of(&Vec::from_iter(&self.nodes))]);
        }
        add("Needs", &self.needs);
        if let Some(waiting) = &self.gang.waiting {
            add("Why", std::slice::from_ref(&waiting.message));
            if let Some((needed, fit)) = waiting.needed.zip(waiting.fit) {
                let short = needed.saturating_sub(fit);
                add(
                    "Short",
                    &[format!("by {short}: there is room for {fit} of {needed}")],
                );
            }
            let closest = waiting
                .domain
                .as_ref()
                .map(|Domain { key, value }| match value {
                    Some(value) => format!("{key} {value}; the figures are of its nodes"),
                    None => format!("none: no node has the label {key}"),
                });
            add("Closest", closest.as_slice());
            let rules = waiting.rejections.iter().map(|own| match own.nodes {
                1 => format!("1 node: {}", own.reason),
                nodes => format!("{nodes} nodes: {}", own.reason),
            });
            add("Ruled out", &Vec::from_iter(rules));
            let proof = waiting.proved.map(|proved| match proved {
                true => "yes, no placement exists".into(),
                false => "no, the search gave up and a placement may exist".into(),
            });
            add("Proved", proof.as_slice());
        }
        let bookings = (self.bookings.iter())
            .map(|own| format!("{} is {}: {}", own.name, own.state, own.message));
        add("Request", &Vec::from_iter(bookings));
        let orders = self.orders.iter().map(|own| {
            let OrderOf {
                node_group,
                ordered,
                registered,
            } = own;
            format!("{ordered} from node group {node_group}, of which {registered} registered")
        });
        add("Ordered", &Vec::from_iter(orders));
        add("To unblock", &self.advice);
        text
    }
}

fn requests(own: &PodSummary) -> String {
    let amounts = own
        .requests
        .iter()
        .filter(|(resource, _)| *resource != PODS);
    let amounts = amounts.map(|(resource, amount)| {
        format!("{} {resource}", Measured::of_resource(resource, amount).0)
    });
    let claims = own
        .pod
        .claims
        .iter()
        .map(|claim| format!("the claim {}", claim.name));
    let all = Vec::from_iter(amounts.chain(claims));
    if all.is_empty() {
        "no requests".into()
    } else {
        all.join(", ")
    }
}
