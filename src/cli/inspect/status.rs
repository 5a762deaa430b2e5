//! `muster status`.

use std::io::IsTerminal;
use std::time::Duration;

use jiff::Timestamp;

use super::overview::Overview;
use super::{Error, age};
use crate::cli::output::{self, Format, table};

/// Changes that come within this time of each other are shown together.
const GATHER: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub struct Args {
    /// Keep running, and show each change
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    common: super::Args,
}

pub async fn run(Args { watch, common }: Args) -> Result<(), Error> {
    let (mut feed, place) = common.feed(watch).await?;
    let mut shown = None;
    loop {
        let overview = Overview::new(feed.facts(), &common.scheduler_name);
        let state = serde_json::to_string(&overview).ok();
        if state != shown {
            let separator = match common.output {
                Format::Text if watch && std::io::stdout().is_terminal() => "\x1b[H\x1b[2J",
                Format::Text if shown.is_some() => "\n",
                Format::Yaml if shown.is_some() => "---\n",
                _ => "",
            };
            let rendered = common
                .output
                .render(&overview, || text(&overview, &place))?;
            if !(output::print(&format!("{separator}{rendered}"))? && watch) {
                return Ok(());
            }
            shown = state;
        }
        feed.next().await?;
        let until = tokio::time::Instant::now() + GATHER;
        while let Ok(change) = tokio::time::timeout_at(until, feed.next()).await {
            change?;
        }
    }
}

fn text(overview: &Overview, place: &str) -> String {
    let now = Timestamp::now();
    let gangs = overview.gangs.iter().map(|gang| {
        let minimum = gang.min_count.map_or("?".into(), |own| own.to_string());
        let waiting = (gang.waiting.as_ref()).map(|own| format!("{}: {}", own.reason, own.message));
        [
            gang.namespace.to_string(),
            gang.title(),
            format!("{:?}", gang.phase),
            gang.priority.to_string(),
            format!("{}/{minimum}", gang.pods.bound),
            (gang.pods.pending + gang.pods.held).to_string(),
            age(gang.created, now),
            waiting.unwrap_or_default(),
        ]
    });
    let groups = overview.node_groups.iter().map(|group| {
        let ordered = group.orders.iter().map(|order| i64::from(order.count));
        [
            group.name.clone(),
            group.size.map_or("?".into(), |size| size.to_string()),
            group.usable.to_string(),
            ordered.sum::<i64>().to_string(),
            group.min_size.to_string(),
            group.max_size.to_string(),
            group.problem.unwrap_or_default().into(),
        ]
    });
    let bookings = overview.bookings.iter().map(|own| {
        let (pods, age) = (own.pods.to_string(), age(own.created, now));
        [own.namespace, own.name, own.state, &pods, &age, own.message].map(String::from)
    });
    let header = [
        "NAMESPACE",
        "GANG",
        "PHASE",
        "PRIORITY",
        "BOUND",
        "PENDING",
        "AGE",
        "WAITS FOR",
    ];
    output::sections([
        match overview.gangs.is_empty() {
            true => format!("No gangs in {place}.\n"),
            false => table(header, gangs),
        },
        table(
            [
                "NODE GROUP",
                "SIZE",
                "USABLE",
                "ORDERED",
                "MIN",
                "MAX",
                "PROBLEM",
            ],
            groups,
        ),
        table(
            ["NAMESPACE", "BOOKING", "STATE", "PODS", "AGE", "MESSAGE"],
            bookings,
        ),
    ])
}
