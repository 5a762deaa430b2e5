//! Telling a change that was refused from one whose fate is unknown.

use std::fmt::Display;
use std::time::Duration;

use crate::api::with_causes;
use crate::model::ProviderError;

pub fn refused(why: impl Display) -> ProviderError {
    ProviderError::Refused(why.to_string().into())
}

pub fn unknown(why: impl Display) -> ProviderError {
    ProviderError::Unknown(why.to_string().into())
}

/// Only an API server's verdict on the request itself is a refusal.
pub fn api_error(step: impl Display) -> impl FnOnce(kube::Error) -> ProviderError {
    move |error| match error {
        kube::Error::Api(status) => match status.code {
            400..500 if ![408, 409, 429].contains(&status.code) => {
                refused(format_args!("{step}: {}", status.message))
            }
            _ => unknown(format_args!("{step}: {}", status.message)),
        },
        error => unknown(format_args!("{step}: {}", with_causes(&error))),
    }
}

/// Whether a write with a version precondition went through; if not, it lost a race.
pub fn went_through<T>(write: kube::Result<T>) -> kube::Result<bool> {
    match write {
        Ok(_) => Ok(true),
        Err(kube::Error::Api(status)) if status.is_conflict() => Ok(false),
        Err(error) => Err(error),
    }
}

/// For a write that has nothing left to do if its object is gone.
pub fn unless_gone<T>(write: kube::Result<T>) -> kube::Result<()> {
    match write {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        write => write.map(drop),
    }
}

pub async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T, ProviderError>>,
) -> Result<T, ProviderError> {
    let late = |_| {
        let deadline = humantime::format_duration(deadline);
        unknown(format_args!("no answer within {deadline}"))
    };
    tokio::time::timeout(deadline, call).await.map_err(late)?
}
