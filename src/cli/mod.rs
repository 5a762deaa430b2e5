//! The command line.

mod config;
mod crds;
mod demo;
mod election;
mod logging;
mod run;
mod selector;

use std::error::Error;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Starts a distributed job on Kubernetes whole or not at all.
#[derive(Parser)]
#[command(name = "muster", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Schedule pods and reconcile Workloads
    Run(Box<run::Args>),
    /// Take a tour on a throwaway local control plane
    Demo(demo::Args),
    /// Print the CustomResourceDefinitions
    Crds(crds::Args),
}

/// Runs the `muster` command with the process's arguments.
pub fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Run(args) => report(run::run(*args)),
        Command::Demo(args) => report(demo::run(args)),
        Command::Crds(args) => report(crds::run(args)),
    }
}

fn report(result: Result<(), impl Error>) -> ExitCode {
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", crate::api::with_causes(&error));
            ExitCode::FAILURE
        }
    }
}
