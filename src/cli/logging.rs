//! Sets up logs on standard error.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

/// kube logs each failed request, which Muster logs itself where it handles the failure.
const DEFAULT_FILTER: &str = "info,kube_client=off,kube_runtime=error";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The format of the logs
    #[arg(long, value_enum, default_value_t = Format::Text)]
    log_format: Format,
    /// What to log, such as `info,muster=debug`
    #[arg(long, env = "RUST_LOG", value_name = "FILTER", default_value = DEFAULT_FILTER, value_parser = check_filter)]
    log_filter: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

fn check_filter(text: &str) -> Result<String, tracing_subscriber::filter::ParseError> {
    EnvFilter::try_new(text).map(|_| text.into())
}

pub fn init(args: &Args) {
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(&args.log_filter))
        .with_writer(std::io::stderr);
    match args.log_format {
        Format::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        Format::Json => logs.json().flatten_event(true).init(),
    }
}
