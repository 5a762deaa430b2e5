//! How soon Muster orders nodes, and whether a burst of requests makes it overbook.

mod burst;
mod delay;
mod error;
mod market;

use std::process::ExitCode;

use muster::unstable::api::with_causes;

use error::Error;
use market::Market;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    // `cargo test --all-targets` runs benchmarks too, but without this flag.
    if !std::env::args_os().any(|argument| argument == "--bench") {
        eprintln!("capacity is a benchmark: run it with `just bench`");
        return ExitCode::SUCCESS;
    }
    match measure().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", with_causes(&error));
            ExitCode::FAILURE
        }
    }
}

async fn measure() -> Result<(), Error> {
    let market = Market::open().await?;
    market.within_patience(delay::measure(&market)).await?;
    drop(market);
    let market = Market::open().await?;
    market.within_patience(burst::measure(&market)).await
}
