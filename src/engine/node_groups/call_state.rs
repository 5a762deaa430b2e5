//! How the calls to a group's provider stand.

use std::time::Duration;

use crate::engine::context::RETRY;
use crate::model::{Name, ProviderChange, ProviderError, ProviderHazards, Time};

/// A change whose outcome is unknown may still land. The target stays in force this long after one,
/// so that a surplus is noticed and given back.
const LATE_EFFECT_WINDOW: Duration = Duration::from_secs(30);

/// Most providers that cache their instances list them anew within this time.
pub const USUAL_LISTING_LAG: Duration = Duration::from_secs(65);

#[derive(Default)]
pub struct CallState {
    /// `Some(None)` while the provider is only being asked for its state.
    pub in_flight: Option<Option<ProviderChange>>,
    pub answered_at: Option<Time>,
    /// Whether the provider's status came in since the last reconcile.
    pub just_looked: bool,
    pub look_soon: bool,
    /// Whether the provider's status may be wrong about what is on its way, until a look that starts from now.
    pub in_doubt: bool,
    pub look_error: Option<Name>,
    pub failed_looks: u32,

    /// The latest change, while it has not shown its effect.
    pub last_change: Option<ProviderChange>,
    pub change_error: Option<ProviderError>,
    pub failed_changes: u32,
    pub retry_at: Time,
    pub may_land_until: Time,
    /// No change is made on an answer from before this: an earlier one may have been under way.
    pub repeat_at: Time,
    /// Until then the provider may list an instance that it has deleted unbeknown to Muster.
    pub may_list_deleted_until: Time,
}

impl CallState {
    pub fn has_answered(&self) -> bool {
        self.answered_at.is_some()
    }

    pub fn is_uncertain(&self) -> bool {
        self.in_doubt || !self.has_answered()
    }

    pub fn is_changing(&self) -> bool {
        matches!(self.in_flight, Some(Some(_)))
    }

    pub fn just_looked(&self) -> bool {
        self.just_looked
    }

    pub fn look_soon(&mut self) {
        self.look_soon = true;
    }

    pub fn doubt(&mut self) {
        (self.look_soon, self.in_doubt) = (true, self.look_error.is_none());
    }

    /// For a new spec, which may have cured what failed.
    pub fn start_over(&mut self) {
        self.look_soon = true;
        self.retry_at = Time::default();
    }

    /// For a change that got no answer, or that the last process may have been making.
    pub fn expect_late_effect(&mut self, hazards: ProviderHazards, now: Time) {
        self.repeat_at = self.repeat_at.max(now + hazards.repeat_after);
        self.may_land_until = self.repeat_at + LATE_EFFECT_WINDOW;
        self.may_list_deleted_until = now + hazards.listing_lag.min(USUAL_LISTING_LAG);
    }

    pub fn change_failed(&mut self, error: ProviderError, hazards: ProviderHazards, now: Time) {
        if matches!(error, ProviderError::Unknown(_)) {
            self.expect_late_effect(hazards, now);
        }
        self.failed_changes = self.failed_changes.saturating_add(1);
        self.retry_at = now + RETRY.after(self.failed_changes);
        (self.change_error, self.last_change) = (Some(error), None);
    }

    pub fn forget_failures(&mut self) {
        (self.change_error, self.last_change, self.failed_changes) = (None, None, 0);
    }
}
