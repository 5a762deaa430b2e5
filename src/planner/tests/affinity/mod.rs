//! Inter-pod affinity and topology spread.

pub mod builders;
mod buying;
pub mod checker;
mod properties;
mod rules;
