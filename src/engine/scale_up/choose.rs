//! Chooses the members to buy for, where a gang can do with some of them: those that can be bought for.

use super::ScaleUpScope;
use super::demand::{DemandKey, ScaleUpDemand};
use super::wants::{self, Lack, Want};
use crate::engine::gangs::{Gang, Member, State};
use crate::engine::provisioning_requests::obstacles;
use crate::model::{Labels, Name, RequestClass, ShapeRef, Shapes, Trial};
use crate::planner::{Ask, ExpansionOption, Missing, Planner};

pub struct Chosen {
    pub wants: Vec<Want>,
    /// Whether there was a choice, and Muster's own node groups can meet this one.
    pub is_obtainable: bool,
    /// What keeps a gang from growing at all.
    pub obstacle: Option<Name>,
}

/// A trial in which room is found bit by bit.
struct Market<'a> {
    planner: &'a mut Planner,
    trial: Trial<'a>,
    shapes: &'a mut Shapes,
    options: Vec<ExpansionOption>,
    obstacle: Option<Name>,
}

pub fn choose(scope: &mut ScaleUpScope<'_>, key: &DemandKey, demand: &ScaleUpDemand) -> Chosen {
    let gangs = wants::asking(scope, demand);
    let is_atomic = |it: &&Gang| {
        it.group
            .as_ref()
            .is_some_and(|it| it.provisioning == Some(RequestClass::AtomicScaleUp))
    };
    let buys = scope.node_groups.is_autoscaler(scope.ctx) && gangs.iter().all(is_atomic);
    let lacks = Vec::from_iter(gangs.into_iter().map(|gang| {
        (
            gang,
            wants::lack(scope, key, gang),
            running_domain(scope, gang),
        )
    }));
    let has_choice = |lack: &Lack<'_>| match lack {
        Lack::Minimum(ask, _) => ask.demands.len() > 1 && ask.at_minimum().pending() > ask.needed,
        Lack::Growth(_) => true,
    };
    if !lacks.iter().any(|it| has_choice(&it.1)) {
        return Chosen {
            wants: wants::wants(scope, key, demand),
            is_obtainable: false,
            obstacle: None,
        };
    }
    let options = if buys {
        scope.node_groups.options().to_vec()
    } else {
        Vec::new()
    };
    let (planner, trial, shapes) = scope.cluster.plan_with_shapes();
    let mut market = Market {
        planner,
        trial,
        shapes,
        options,
        obstacle: None,
    };
    let (mut wants, mut is_obtainable) = (Vec::new(), buys);
    for (gang, lack, domain) in lacks {
        let (ask, later) = match lack {
            Lack::Minimum(ask, later) => {
                let (ask, is_found) = market.minimum(&ask, &domain, demand.failures as usize);
                is_obtainable &= is_found;
                (ask, later)
            }
            Lack::Growth(sets) if buys => (market.growth(sets, &domain), Vec::new()),
            Lack::Growth(sets) => (wants::of_members(sets.concat()), Vec::new()),
        };
        wants::add(
            &mut wants,
            gang,
            &later,
            ask.demands
                .into_iter()
                .map(|it| (it.shape, it.count, it.count)),
        );
    }
    Chosen {
        wants: wants::merged(wants),
        is_obtainable,
        obstacle: market.obstacle,
    }
}

/// The labels of the required domain in which the gang runs, if it does.
fn running_domain(scope: &ScaleUpScope<'_>, gang: &Gang) -> Labels {
    let domain = gang.topology().and_then(|topology| {
        let mut bound = scope
            .gangs
            .members_of(gang)
            .filter(|it| it.state == State::Bound);
        let (_, node) = bound.find_map(|it| scope.cluster.find(it.pod.node.as_ref()?))?;
        Some(topology.selector(topology.required_depth(), &node.spec.labels))
    });
    domain.unwrap_or_default()
}

impl Market<'_> {
    /// Each task's members before spare ones, and free room before nodes to buy. Also says whether room was
    /// found for all. If not, another autoscaler may find it, and each `attempt` begins with another shape.
    fn minimum(&mut self, ask: &Ask, domain: &Labels, attempt: usize) -> (Ask, bool) {
        let (mut left, mut missing, mut chosen) =
            (ask.demands.clone(), Missing::of(ask), Vec::new());
        let mut take = |missing: &mut Missing, shape: &ShapeRef, left: &mut u32, count: u32| {
            *left -= count;
            missing.place(shape, count);
            chosen.push((shape.clone(), count));
        };
        let parts: [fn(&Missing, &ShapeRef) -> u32; 2] = [Missing::of_minimum, Missing::useful];
        for (part, may_buy) in parts.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            for demand in &mut left {
                let most = part(&missing, &demand.shape).min(demand.count);
                let count = self
                    .obtain(&[(demand.shape.clone(), most)], domain, may_buy)
                    .unwrap_or_else(|fit| {
                        self.obtain(&[(demand.shape.clone(), fit)], domain, may_buy)
                            .unwrap_or(0)
                    });
                take(&mut missing, &demand.shape, &mut demand.count, count);
            }
        }
        let (is_found, shapes) = (missing.total() == 0, left.len().max(1));
        left.rotate_left(attempt % shapes);
        left.sort_by_key(|demand| demand.shape.is_pinned());
        for demand in &mut left {
            let count = missing.useful(&demand.shape).min(demand.count);
            take(&mut missing, &demand.shape, &mut demand.count, count);
        }
        (Ask::all(chosen), is_found)
    }

    /// As many of the sets as room can be had for.
    fn growth(&mut self, sets: Vec<Vec<&Member>>, domain: &Labels) -> Ask {
        let (mut chosen, mut refused) = (Vec::new(), Vec::new());
        for set in sets {
            let shapes = Vec::from_iter(set.iter().map(|it| (it.shape.clone(), 1)));
            if refused.contains(&shapes) {
                continue;
            }
            match self.obtain(&shapes, domain, true) {
                Ok(_) => chosen.extend(shapes),
                Err(_) => refused.push(shapes),
            }
        }
        Ask::all(chosen)
    }

    /// Finds room for all these pods, and returns how many they are. An error says how many would fit.
    fn obtain(
        &mut self,
        pods: &[(ShapeRef, u32)],
        domain: &Labels,
        may_buy: bool,
    ) -> Result<u32, u32> {
        let booked = |(shape, count): &(ShapeRef, u32)| {
            (
                self.shapes
                    .intern(shape.as_copied().confined_to(domain).booked(true)),
                *count,
            )
        };
        let ask = Ask::all(pods.iter().map(booked));
        let options = if may_buy {
            self.options.as_slice()
        } else {
            &[]
        };
        match self.planner.provision(&mut self.trial, &ask, options) {
            Ok(purchases) => {
                purchases
                    .into_iter()
                    .for_each(|it| self.options[it.option].size += 1);
                Ok(ask.needed)
            }
            Err(unmet) => {
                self.obstacle = self
                    .obstacle
                    .take()
                    .or(may_buy.then(|| obstacles(&unmet).into()));
                Err(unmet.fit)
            }
        }
    }
}
