//! The rules for volumes.

mod availability;
pub mod builders;
mod limits;
mod properties;
