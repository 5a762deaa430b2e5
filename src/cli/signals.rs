//! The signals that end a command.

use tokio::signal::unix::{SignalKind, signal};

/// Completes at SIGTERM or SIGINT. It listens from this call on, also before it is polled.
pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
