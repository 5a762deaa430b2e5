//! The cost of an evaluation. A unit is one step, one element or ten bytes of text.

use super::{COST_LIMIT, Outcome, SelectorError};

#[derive(Default)]
pub struct Meter {
    spent: usize,
}

impl Meter {
    /// Once this has failed it always does, so an expression cannot swallow the error and go on.
    pub fn charge(&mut self, units: usize) -> Outcome<()> {
        self.spent = self.spent.saturating_add(units);
        if self.spent as u64 > COST_LIMIT {
            return Err(SelectorError::TooCostly);
        }
        Ok(())
    }

    pub fn charge_bytes(&mut self, bytes: usize) -> Outcome<()> {
        self.charge(bytes / 10)
    }

    pub fn spent(&self) -> u64 {
        COST_LIMIT.min(self.spent as u64)
    }
}
