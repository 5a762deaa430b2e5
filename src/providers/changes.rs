//! The rules of a change that are the same for every provider.

use super::errors::refused;
use crate::model::{Instance, ProviderError};

/// Whether `Grow` has anything to do.
pub fn must_grow(size: u32, to: u32, max_size: Option<u32>) -> Result<bool, ProviderError> {
    match max_size {
        Some(max) if to > size && to > max => Err(refused(format_args!(
            "a size of {to} exceeds the provider's maximum of {max}"
        ))),
        _ => Ok(to > size),
    }
}

/// Whether `Shrink` has anything to do. `instances` counts those that are part of the size.
pub fn must_shrink(size: u32, to: u32, instances: usize) -> Result<bool, ProviderError> {
    if to < size && (to as usize) < instances {
        return Err(refused(format_args!(
            "a size of {to} would cost some of the group's {instances} instances"
        )));
    }
    Ok(to < size)
}

pub fn not_of_this_group(instance: &Instance) -> ProviderError {
    refused(format_args!(
        "{:?} is not an instance of this group",
        instance.id
    ))
}

pub fn cannot_create_groups() -> ProviderError {
    refused("this provider neither creates nor deletes groups")
}
