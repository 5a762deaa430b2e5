//! Quantities as they are written.

use std::collections::BTreeMap;

use crate::api::quantity::{self, MAX_MILLIS, QuantityError};
use crate::model::{Amount, Name};

/// Quantities by resource name, as written.
pub type ResourceList = BTreeMap<Name, Name>;

/// In thousandths, for a quantity whose form the API server has checked. Its size is clamped to the model's.
pub fn clamped_millis(text: &str) -> Amount {
    quantity::parse_millis(text).unwrap_or_else(nearest_millis)
}

pub fn nearest_millis(error: QuantityError) -> Amount {
    match error {
        QuantityError::TooLarge => MAX_MILLIS,
        _ => 0,
    }
}
