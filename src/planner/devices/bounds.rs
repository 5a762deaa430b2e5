//! Proves by counting that devices cannot be had, where enumerating them would take for ever.

use super::candidates::Candidate;
use super::matching;
use super::problem::{Choice, Step, Task};
use crate::model::{Amount, Attribute, Map, OrderedMap, OrderedSet, Set};
use crate::planner::Meter;

/// At most how many of these devices can be had together, by their pools' counters. Each must be free
/// and exclusive, and be listed once.
pub fn most_by_counters<'a>(candidates: impl Iterator<Item = &'a Candidate<'a>>) -> u64 {
    let (mut most, mut sets) = (0, OrderedMap::<_, Vec<_>>::default());
    for candidate in candidates {
        let free = candidate.pool.free_counters();
        match candidate.device.counters.first() {
            None => most += 1,
            Some(_) if (candidate.draws.iter()).any(|(at, amount)| free[*at] < *amount) => {}
            Some(first) => (sets.entry((candidate.key, &first.set)).or_default()).push(candidate),
        }
    }
    for alike in sets.values() {
        // A counter that all of them draw on lasts for only so many.
        let times = |(counter, _): &(usize, Amount)| {
            let drawn = |it: &&Candidate<'_>| Some(it.draws.iter().find(|it| it.0 == *counter)?.1);
            let least = alike.iter().map(drawn).min()??;
            u64::try_from(alike[0].pool.free_counters()[*counter].checked_div(least)?).ok()
        };
        most += (alike[0].draws.iter().filter_map(times)).fold(alike.len() as u64, u64::min);
    }
    most
}

/// Whether the counters last for all the requests that ask for the same.
pub fn counters_suffice(steps: &[Step<'_>]) -> bool {
    let mut alike = OrderedMap::<_, Vec<_>>::default();
    for choice in steps.iter().filter_map(Step::plain_choice) {
        if choice.candidates.iter().any(|(_, it)| !it.draws.is_empty()) {
            alike
                .entry(&choice.option.selectors)
                .or_default()
                .push(choice);
        }
    }
    alike.values().all(|choices| {
        let mut seen = Set::default();
        let all = choices.iter().flat_map(|choice| &choice.candidates);
        let distinct = all.filter(|(number, _)| seen.insert(*number));
        let wanted: usize = choices.iter().map(|choice| choice.count()).sum();
        most_by_counters(distinct.map(|(_, candidate)| candidate)) >= wanted as u64
    })
}

/// Drops the candidates that a claim's constraints rule out. Returns false if those cannot be kept.
pub fn apply_constraints(tasks: &[Task<'_>], steps: &mut [Step<'_>], meter: &Meter) -> bool {
    steps.chunk_by_mut(|a, b| a.task == b.task).all(|steps| {
        let mut constraints = tasks[steps[0].task]
            .need
            .spec
            .constraints
            .iter()
            .enumerate();
        constraints.all(|(index, constraint)| {
            let is_bound = |choice: &&Choice<'_>| choice.constraints.contains(&index);
            let attribute = &constraint.attribute;
            if constraint.distinct {
                let bound = steps.iter().filter_map(Step::only_choice).filter(is_bound);
                return values_go_round(&Vec::from_iter(bound), attribute, meter);
            }
            let bound =
                Vec::from_iter(steps.iter().filter_map(Step::plain_choice).filter(is_bound));
            if bound.is_empty() {
                return true;
            }
            let values = values_with_enough(&bound, attribute, meter);
            for choice in steps.iter_mut().flat_map(|step| &mut step.choices) {
                if choice.constraints.contains(&index) {
                    (choice.candidates).retain(|(_, it)| {
                        value(it, attribute).is_some_and(|it| values.contains(it))
                    });
                }
            }
            !values.is_empty()
        })
    })
}

fn value<'a>(candidate: &Candidate<'a>, attribute: &str) -> Option<&'a Attribute> {
    candidate.device.facts.attribute(attribute)
}

/// Whether each device that is asked for can have a value of its own.
fn values_go_round(choices: &[&Choice<'_>], attribute: &str, meter: &Meter) -> bool {
    let mut numbers = OrderedSet::default();
    let wants = choices.iter().map(|choice| {
        let values = choice
            .candidates
            .iter()
            .filter_map(|(_, it)| value(it, attribute));
        values.map(|value| numbers.insert_full(value).0).collect()
    });
    let wants = Vec::from_iter(wants);
    go_round(choices, &wants, numbers.len(), meter)
}

/// The values whose devices are enough for all these choices.
fn values_with_enough<'a>(
    choices: &[&Choice<'a>],
    attribute: &str,
    meter: &Meter,
) -> Set<&'a Attribute> {
    let mut by_value = Map::<_, (OrderedSet<usize>, Vec<Vec<usize>>)>::default();
    for (index, choice) in choices.iter().enumerate() {
        for (number, candidate) in &choice.candidates {
            if let Some(value) = value(candidate, attribute) {
                let (devices, wants) = by_value.entry(value).or_default();
                wants.resize(choices.len(), Vec::new());
                wants[index].push(devices.insert_full(*number).0);
            }
        }
    }
    by_value.retain(|_, (devices, wants)| go_round(choices, wants, devices.len(), meter));
    by_value.into_keys().collect()
}

/// Whether each choice can have its count among what it wants, with nothing given twice.
fn go_round(choices: &[&Choice<'_>], wants: &[Vec<usize>], things: usize, meter: &Meter) -> bool {
    let takers = (choices.iter().zip(wants))
        .flat_map(|(choice, wants)| std::iter::repeat_n(wants.as_slice(), choice.count()));
    let takers = Vec::from_iter(takers);
    meter.spend(takers.len() + things);
    takers.len() <= things && matching::assign(&takers, things).is_some()
}
