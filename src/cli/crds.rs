//! `muster crds`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<(), std::io::Error> {
    Err(std::io::ErrorKind::Unsupported.into())
}
