//! The least that a queue can be charged for what a gang asks.

use crate::model::{Amount, Resources};
use crate::planner::{Ask, GangSet};

/// Of each resource, what the needed members of the needed roles take at least.
pub fn least_cost(gang_set: &GangSet) -> Resources {
    let roles = Vec::from_iter(gang_set.roles.iter().map(|it| (cost_of(&it.ask), 1)));
    least(&roles, gang_set.needed as u32)
}

pub fn cost_of(ask: &Ask) -> Resources {
    let demands = ask.at_minimum().demands.into_iter();
    least(
        &Vec::from_iter(demands.map(|it| (it.shape.charge().into_owned(), it.count))),
        ask.needed,
    )
}

fn least(parts: &[(Resources, u32)], needed: u32) -> Resources {
    let mut names = Resources::default();
    parts.iter().for_each(|it| names.raise_to(&it.0));
    let of = |name| {
        let mut amounts = Vec::from_iter(parts.iter().map(|(it, count)| (it.get(name), *count)));
        amounts.sort_unstable();
        let mut left = needed;
        let taken = amounts.into_iter().map(|(amount, count)| {
            let taken = count.min(left);
            left -= taken;
            amount * Amount::from(taken)
        });
        taken.sum()
    };
    names.iter().map(|(name, _)| (name, of(name))).collect()
}
