//! Finds devices for several claims at once: it counts first, and enumerates within a budget.

use super::candidates::{self, Candidate};
use super::matching;
use super::selectors::Selectors;
use crate::model::{
    AllocatedDevice, Amount, Attribute, Count, Counter, DeviceKey, DeviceOption, DeviceUse, Map,
    Name, Need, NodeView, OrderedSet, Pick, PoolKey, Resources, Shape, node_footprint,
};

const MAX_STEPS: u64 = 100_000;

/// The API's limit on one claim's allocation.
const MAX_DEVICES_PER_CLAIM: usize = 32;

/// The enumeration recurses once for each device.
const MAX_DEVICES: usize = 512;

/// One claim to allocate.
pub struct Task<'a> {
    pub need: &'a Need,
    /// Where its pods are. The first pays for what the devices take of a node.
    pub nodes: Vec<NodeView<'a>>,
    /// Equal for the claims of one pod.
    pub pod: usize,
    pub shape: &'a Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Impossible,
    GaveUp,
}

pub struct Solution {
    /// For each task, its devices and what they take of the node.
    pub result: Result<Vec<(Vec<Pick>, Resources)>, Failure>,
    pub steps: u64,
}

/// An option of a request, with the devices that are free for it.
struct Choice<'a> {
    option: &'a DeviceOption,
    /// The request, or `request/subrequest`.
    name: Name,
    count: usize,
    /// Each with its number among all devices of the problem.
    candidates: Vec<(usize, Candidate<'a>)>,
    /// Indexes into the claim's constraints.
    constraints: Vec<usize>,
}

struct Step<'a> {
    task: usize,
    choices: Vec<Choice<'a>>,
}

type Picked<'a> = (&'a Choice<'a>, usize, &'a Candidate<'a>);

struct Search<'a> {
    tasks: &'a [Task<'a>],
    steps: &'a [Step<'a>],
    /// By device number.
    uses: Vec<DeviceUse>,
    free_counters: Map<(&'a PoolKey, &'a Name, &'a Name), Amount>,
    /// By task.
    picked: Vec<Vec<Picked<'a>>>,
    /// By task: all that its devices take of the node, and the part that the pod's own requests do not cover.
    footprints: Vec<(Resources, Resources)>,
    budget: u64,
}

pub fn solve(selectors: &mut Selectors, tasks: &[Task<'_>]) -> Solution {
    let (mut steps, uses) = gather(selectors, tasks);
    let gathered = steps
        .iter()
        .flat_map(|step| &step.choices)
        .map(|choice| 1 + choice.candidates.len() as u64)
        .sum();
    let most = |step: &Step<'_>| step.choices.iter().map(|choice| choice.count).max();
    let refusal = match steps.iter().map(most).sum::<Option<usize>>() {
        Some(devices) if devices.max(steps.len()) > MAX_DEVICES => Some(Failure::GaveUp),
        Some(_) if prefer_matched(&mut steps, uses.len()) => None,
        _ => Some(Failure::Impossible),
    };
    if let Some(failure) = refusal {
        return Solution {
            result: Err(failure),
            steps: gathered,
        };
    }
    let (picked, footprints) = (
        vec![Vec::new(); tasks.len()],
        vec![Default::default(); tasks.len()],
    );
    let mut search = Search {
        tasks,
        steps: &steps,
        uses,
        free_counters: Map::default(),
        picked,
        footprints,
        budget: MAX_STEPS,
    };
    let result = match search.meet_request(0) {
        true => Ok(search
            .picked
            .iter()
            .zip(&search.footprints)
            .map(|(picked, (_, extra))| (picked.iter().map(pick).collect(), extra.clone()))
            .collect()),
        false if search.budget == 0 => Err(Failure::GaveUp),
        false => Err(Failure::Impossible),
    };
    Solution {
        result,
        steps: gathered + MAX_STEPS - search.budget,
    }
}

/// One step for each request, with only the options that have enough free devices.
fn gather<'a>(selectors: &mut Selectors, tasks: &[Task<'a>]) -> (Vec<Step<'a>>, Vec<DeviceUse>) {
    let (mut steps, mut numbers, mut uses) = (Vec::new(), OrderedSet::default(), Vec::new());
    for (index, task) in tasks.iter().enumerate() {
        for request in &task.need.spec.requests {
            let mut choices = Vec::new();
            for option in &request.options {
                let mut found = candidates::find(selectors, task.need, option, &task.nodes);
                let count = match option.count {
                    Count::Exactly(count) => count as usize,
                    Count::All => found.len().max(1),
                };
                found.retain(|candidate| candidate.times_free_now() > 0);
                if found.len() < count || count > MAX_DEVICES_PER_CLAIM {
                    continue;
                }
                let mut number = |candidate: &Candidate<'a>| {
                    let (number, is_new) =
                        numbers.insert_full((candidate.key, &candidate.device.name));
                    uses.extend(is_new.then(|| {
                        candidate
                            .pool
                            .use_of(&candidate.device.name)
                            .cloned()
                            .unwrap_or_default()
                    }));
                    number
                };
                let name = option.name.as_ref().map_or(request.name.clone(), |own| {
                    format!("{}/{own}", request.name).into()
                });
                let constraints =
                    task.need
                        .spec
                        .constraints
                        .iter()
                        .enumerate()
                        .filter(|(_, constraint)| {
                            constraint.requests.is_empty()
                                || constraint.requests.contains(&request.name)
                                || constraint.requests.contains(&name)
                        });
                let constraints = constraints.map(|(index, _)| index).collect();
                let candidates = found
                    .into_iter()
                    .map(|candidate| (number(&candidate), candidate))
                    .collect();
                choices.push(Choice {
                    option,
                    name,
                    count,
                    candidates,
                    constraints,
                });
            }
            steps.push(Step {
                task: index,
                choices,
            });
        }
    }
    (steps, uses)
}

/// Matches the requests that have one option and want whole devices, and has each try its matches
/// first. Returns false if there are too few devices to go round.
fn prefer_matched(steps: &mut [Step<'_>], devices: usize) -> bool {
    let is_plain = |choice: &Choice<'_>| {
        choice
            .candidates
            .iter()
            .all(|(_, candidate)| candidate.share.is_none() && !candidate.admin)
    };
    let mut plain: Vec<_> = steps
        .iter_mut()
        .filter_map(|step| match step.choices.as_mut_slice() {
            [only] if is_plain(only) => Some(only),
            _ => None,
        })
        .collect();
    if plain.len() < 2 {
        return true;
    }
    let numbers: Vec<Vec<usize>> = plain
        .iter()
        .map(|choice| {
            choice
                .candidates
                .iter()
                .map(|(number, _)| *number)
                .collect()
        })
        .collect();
    let owners: Vec<usize> = plain
        .iter()
        .enumerate()
        .flat_map(|(index, choice)| std::iter::repeat_n(index, choice.count))
        .collect();
    let wants: Vec<&[usize]> = owners
        .iter()
        .map(|owner| numbers[*owner].as_slice())
        .collect();
    let Some(takers) = matching::assign(&wants, devices) else {
        return false;
    };
    for (index, choice) in plain.iter_mut().enumerate() {
        choice
            .candidates
            .sort_by_key(|(number, _)| takers[*number].is_none_or(|taker| owners[taker] != index));
    }
    true
}

impl<'a> Search<'a> {
    fn meet_request(&mut self, step: usize) -> bool {
        let steps = self.steps;
        let finished = step.checked_sub(1).map(|previous| steps[previous].task);
        if let Some(task) =
            finished.filter(|task| steps.get(step).is_none_or(|next| next.task != *task))
            && !self.charge_node(task)
        {
            return false;
        }
        let Some(Step { task, choices }) = steps.get(step) else {
            return true;
        };
        choices.iter().any(|choice| {
            self.picked[*task].len() + choice.count <= MAX_DEVICES_PER_CLAIM
                && self.pick_devices(step, choice, 0, choice.count)
        })
    }

    /// Picks `left` more of the choice's candidates, from position `from` on: combinations, not orders.
    fn pick_devices(
        &mut self,
        step: usize,
        choice: &'a Choice<'a>,
        from: usize,
        left: usize,
    ) -> bool {
        if left == 0 {
            return self.meet_request(step + 1);
        }
        let task = self.steps[step].task;
        self.budget = self
            .budget
            .saturating_sub(1 + (choice.candidates.len() - from) as u64 / 8);
        let open: Vec<usize> = (from..choice.candidates.len())
            .filter(|at| self.allows(task, choice, &choice.candidates[*at]))
            .collect();
        for &at in &open[..(open.len() + 1).saturating_sub(left)] {
            if self.budget == 0 {
                break;
            }
            let (number, candidate) = &choice.candidates[at];
            self.count(*number, candidate, true);
            self.picked[task].push((choice, *number, candidate));
            if self.pick_devices(step, choice, at + 1, left - 1) {
                return true;
            }
            self.picked[task].pop();
            self.count(*number, candidate, false);
        }
        false
    }

    fn allows(
        &mut self,
        task: usize,
        choice: &Choice<'a>,
        (number, candidate): &'a (usize, Candidate<'a>),
    ) -> bool {
        let taken = &self.uses[*number];
        let is_twice =
            candidate.share.is_none() && self.picked[task].iter().any(|(_, own, _)| own == number);
        if is_twice || candidate.times_free(Some(taken)) == 0 {
            return false;
        }
        // A device pays its counters once, however many share it.
        let is_paid = taken.is_taken();
        (is_paid
            || candidate
                .device
                .counters
                .iter()
                .all(|counter| *self.free_counter(candidate, counter) >= counter.amount))
            && choice
                .constraints
                .iter()
                .all(|constraint| self.keeps(task, *constraint, candidate))
    }

    fn keeps(&self, task: usize, index: usize, candidate: &Candidate<'_>) -> bool {
        let constraint = &self.tasks[task].need.spec.constraints[index];
        fn value<'a>(candidate: &'a Candidate<'_>, name: &str) -> Option<&'a Attribute> {
            candidate.device.facts.attribute(name)
        }
        let Some(own) = value(candidate, &constraint.attribute) else {
            return false;
        };
        let mut others = self.picked[task]
            .iter()
            .filter(|(choice, ..)| choice.constraints.contains(&index));
        others.all(|(_, _, other)| {
            (value(other, &constraint.attribute) == Some(own)) != constraint.distinct
        })
    }

    fn count(&mut self, number: usize, candidate: &'a Candidate<'a>, taken: bool) {
        if candidate.admin {
            return;
        }
        let was_taken = self.uses[number].is_taken();
        self.uses[number].change(candidate.share.as_deref(), taken);
        if self.uses[number].is_taken() != was_taken {
            for counter in &candidate.device.counters {
                *self.free_counter(candidate, counter) += if taken {
                    -counter.amount
                } else {
                    counter.amount
                };
            }
        }
    }

    fn free_counter(&mut self, candidate: &Candidate<'a>, counter: &'a Counter) -> &mut Amount {
        self.free_counters
            .entry((candidate.key, &counter.set, &counter.name))
            .or_insert_with(|| candidate.pool.free_counter(counter))
    }

    /// Whether the node, or the pod's own pod-level requests, can pay for the task's devices too.
    fn charge_node(&mut self, index: usize) -> bool {
        let task = &self.tasks[index];
        let devices = self.picked[index]
            .iter()
            .filter(|(.., candidate)| !candidate.admin);
        let all = node_footprint(
            devices.map(|(.., candidate)| (&**candidate.device, candidate.share.as_deref())),
            task.need.containers,
        );
        let spare = |resource: &str| {
            task.shape
                .pod_level_spare
                .iter()
                .find(|(name, _)| name == resource)
                .map(|(_, spare)| *spare)
        };
        let extra = all
            .iter()
            .filter(|(resource, _)| spare(resource).is_none())
            .collect();
        self.footprints[index] = (all, extra);

        let so_far = || self.tasks.iter().zip(&self.footprints).take(index + 1);
        self.footprints[index]
            .0
            .iter()
            .all(|(resource, _)| match spare(resource) {
                Some(spare) => {
                    so_far()
                        .filter(|(other, _)| other.pod == task.pod)
                        .map(|(_, (all, _))| all.get(resource))
                        .sum::<Amount>()
                        <= spare
                }
                None => {
                    let here = so_far()
                        .filter(|(other, _)| other.nodes[0].spec.name == task.nodes[0].spec.name);
                    here.map(|(_, (_, extra))| extra.get(resource))
                        .sum::<Amount>()
                        <= task.nodes[0].free(resource)
                }
            })
    }
}

fn pick((choice, _, candidate): &Picked<'_>) -> Pick {
    let Candidate {
        key: (driver, pool),
        device,
        share,
        admin,
        ..
    } = candidate;
    let allocated = AllocatedDevice {
        request: choice.name.clone(),
        key: DeviceKey {
            driver: driver.clone(),
            pool: pool.clone(),
            device: device.name.clone(),
        },
        admin: *admin,
        share: share.clone(),
        raw_tolerations: choice.option.raw_tolerations.clone(),
        binding_conditions: device.binding_conditions.clone(),
        failure_conditions: device.failure_conditions.clone(),
    };
    Pick {
        allocated,
        device: (*device).clone(),
    }
}
