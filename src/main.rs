//! The `muster` binary.

fn main() -> std::process::ExitCode {
    muster::main()
}
