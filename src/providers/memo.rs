//! Facts about a group that seldom change, and that an inspection can do without.

use std::time::Duration;

use tokio::time::Instant;

use crate::model::ProviderError;

const FRESH_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Memo<T> {
    value: Option<T>,
    fresh_until: Option<Instant>,
    last_error: Option<ProviderError>,
}

impl<T: Clone> Memo<T> {
    /// Awaits `fetch` unless the last answer is fresh. If it fails, the last answer stands, and the
    /// next call tries again.
    pub async fn get(
        &mut self,
        group: &str,
        fetch: impl Future<Output = Result<T, ProviderError>>,
    ) -> Option<T> {
        if self.fresh_until.is_none_or(|until| until <= Instant::now()) {
            let fetched = fetch.await;
            let error = fetched.as_ref().err().cloned();
            if let Some(error) = error.as_ref().filter(|_| error != self.last_error) {
                tracing::warn!(group, %error, "the provider cannot describe the group in full");
            }
            self.last_error = error;
            if let Ok(value) = fetched {
                self.value = Some(value);
                self.fresh_until = Some(Instant::now() + FRESH_FOR);
            }
        }
        self.value.clone()
    }
}
