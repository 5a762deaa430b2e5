//! Reads and checks the values of flags.

use std::net::SocketAddr;
use std::time::Duration;

use crate::model::Name;

/// `None` is for ever. Under its own name, clap would take it for a flag that may be left out.
pub type DurationOrNever = Option<Duration>;

pub fn name(text: &str) -> Result<Name, &'static str> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    let valid = (1..=63).contains(&text.len())
        && text.chars().all(allowed)
        && text.trim_matches(['-', '.']) == text;
    if valid {
        Ok(text.into())
    } else {
        Err("use up to 63 lower-case letters and digits, with '-' or '.' between them")
    }
}

pub fn duration_or_never(text: &str) -> Result<DurationOrNever, humantime::DurationError> {
    (text != "never")
        .then(|| humantime::parse_duration(text))
        .transpose()
}

/// An allocation's time is stored in whole seconds.
pub fn device_binding_timeout(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(timeout) if timeout.as_secs() == 0 => Err("a device needs at least 1s".into()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

/// In seconds.
pub fn watch_timeout(text: &str) -> Result<u32, String> {
    let timeout = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    match timeout.as_secs() {
        seconds @ 1..=290 => Ok(seconds as u32),
        _ => Err("use 1s to 290s".into()),
    }
}

pub fn above_zero(complaint: &'static str) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err(complaint.into()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

/// Also takes Go's `:8080`, which Kubernetes users are used to.
pub fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = if text.starts_with(':') {
        &format!("0.0.0.0{text}")
    } else {
        text
    };
    text.parse()
        .map_err(|_| "expected an IP address and a port, such as 127.0.0.1:8080")
}
