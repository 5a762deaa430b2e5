//! Allocating devices.

mod builders;
mod properties;
mod rules;
