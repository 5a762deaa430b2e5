//! Allocates devices.

pub mod cel;
