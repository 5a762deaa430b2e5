//! The rules for volumes.

pub mod builders;
mod limits;
mod properties;
mod supply;
