//! What a queue has used over time.

use std::collections::BTreeMap;

use crate::engine::context::Ctx;
use crate::model::{Name, PODS, PastUse, QueueStatus, Resources, Time};

/// An average below this is forgotten.
pub const NEGLIGIBLE: f64 = 1e-9;

#[derive(Default)]
pub struct History {
    at: Time,
    /// Since `at`.
    used: Resources,
    borrowed: Resources,
    average: BTreeMap<Name, f64>,
    hours: BTreeMap<Name, f64>,
}

/// How much an average as of `since` still counts.
pub fn weight_of_past(ctx: &Ctx, since: Time) -> f64 {
    let hours = ctx.now.since(since).as_secs_f64() / 3600.0;
    match ctx.settings.planner.sharing.half_life_hours {
        0 => 0.0,
        half_life => 0.5_f64.powf(hours / f64::from(half_life)),
    }
}

impl History {
    /// The time since the status was written is taken to have gone by at the use that it shows.
    pub fn resumed(stored: Option<&QueueStatus>, now: Time) -> Self {
        let Some(QueueStatus {
            used,
            borrowed,
            past,
            ..
        }) = stored
        else {
            return Self {
                at: now,
                ..Self::default()
            };
        };
        let sound = |all: &[(Name, f64)]| {
            all.iter()
                .filter(|it| it.1.is_finite() && it.1 > 0.0)
                .cloned()
                .collect()
        };
        Self {
            at: past.at.min(now),
            used: used.clone(),
            borrowed: borrowed.clone(),
            average: sound(&past.borrowed),
            hours: sound(&past.hours),
        }
    }

    /// Closes the time until now, and goes on at this use.
    pub fn advance(&mut self, ctx: &Ctx, used: &Resources, borrowed: Resources) {
        if self.at < ctx.now {
            (self.average, self.hours) = self.as_of_now(ctx);
            self.at = ctx.now;
        }
        self.used.clone_from(used);
        self.borrowed = borrowed;
    }

    pub fn average(&self, resource: &str) -> f64 {
        self.average.get(resource).copied().unwrap_or(0.0)
    }

    pub fn past_use(&self, ctx: &Ctx) -> PastUse {
        let (average, hours) = self.as_of_now(ctx);
        PastUse {
            at: ctx.now.whole_seconds(),
            borrowed: average.into_iter().collect(),
            hours: hours.into_iter().collect(),
        }
    }

    fn as_of_now(&self, ctx: &Ctx) -> (BTreeMap<Name, f64>, BTreeMap<Name, f64>) {
        let (mut average, mut hours) = (self.average.clone(), self.hours.clone());
        let weight = weight_of_past(ctx, self.at);
        let passed = ctx.now.since(self.at).as_secs_f64() / 3600.0;
        average.values_mut().for_each(|it| *it *= weight);
        for (all, amounts, factor) in [
            (&mut average, &self.borrowed, 1.0 - weight),
            (&mut hours, &self.used, passed),
        ] {
            for (name, amount) in amounts.iter().filter(|it| it.0 != PODS) {
                *all.entry(name.into()).or_default() += amount as f64 * factor;
            }
            all.retain(|_, it| *it > NEGLIGIBLE);
        }
        (average, hours)
    }
}
