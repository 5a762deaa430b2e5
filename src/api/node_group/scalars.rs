//! Names, counts and times, between their form in a NodeGroup and the model's.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::model;

pub fn converted<A: Clone + Into<B>, B>(names: &[A]) -> Vec<B> {
    names.iter().cloned().map(Into::into).collect()
}

pub fn unsigned(count: i32) -> u32 {
    count.max(0).unsigned_abs()
}

pub fn signed(count: u32) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

pub fn wire_time(time: model::Time) -> Time {
    Time(Timestamp::from_second(time.0.max(0) / 1000).unwrap_or(Timestamp::MAX))
}
