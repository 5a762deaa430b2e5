//! What a process has used, from `/proc`.

use std::io;

use muster::unstable::sandbox::Process;

use crate::error::Error;

/// User and system time of all threads, since the process began.
pub fn cpu_seconds(process: &Process) -> Result<f64, Error> {
    read(process, "stat", |stat| {
        // The second field is the name, which may hold spaces; utime and stime are 14 and 15.
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11);
        let mut next = || fields.next()?.parse::<f64>().ok();
        Some((next()? + next()?) / rustix::param::clock_ticks_per_second() as f64)
    })
}

/// The most resident memory that the process has had.
pub fn peak_mib(process: &Process) -> Result<f64, Error> {
    read(process, "status", |status| {
        let kib = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
        Some(kib.parse::<f64>().ok()? / 1024.0)
    })
}

fn read(process: &Process, file: &str, parse: fn(&str) -> Option<f64>) -> Result<f64, Error> {
    let path = format!("/proc/{}/{file}", process.id());
    std::fs::read_to_string(&path)
        .and_then(|text| parse(&text).ok_or(io::ErrorKind::InvalidData.into()))
        .map_err(|source| Error::Proc { path, source })
}
