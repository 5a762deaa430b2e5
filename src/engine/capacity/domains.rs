//! Chooses the topology domain in which a gang's nodes are bought. Its request's templates then select
//! that domain, so whoever serves the request needs to know nothing of topology.

use super::asker::Want;
use super::notices;
use crate::engine::Engine;
use crate::model::{Cluster, GangId, Labels, Name, NodeSpec, OrderedSet};
use crate::planner::{Ask, Demand, ExpansionOption, Role};

impl Engine {
    /// Gives each want of a gang with a topology its domain. `may_buy` is whether Muster's own node
    /// groups will serve them.
    pub(super) fn choose_domains(&mut self, wants: &mut [Want], may_buy: bool) -> Result<(), Name> {
        let gangs: OrderedSet<GangId> = wants.iter().filter_map(|want| want.confined).collect();
        let roles: Vec<_> = (gangs.iter().filter_map(|id| self.gangs.get(*id)))
            .map(|gang| (gang.id, self.role_for(gang, gang.missing())))
            .collect();
        if roles.is_empty() {
            return Ok(());
        }
        if may_buy && self.capacity.uncertain {
            return Err("A domain is chosen once every provider has answered.".into());
        }
        let (mut trial, mut options) = (self.cluster.trial(), self.capacity.options.clone());
        for (id, role) in roles {
            let mut own: Vec<_> = wants
                .iter_mut()
                .filter(|want| want.confined == Some(id))
                .collect();
            let domain = if may_buy {
                let mut domains = domains_on_offer(&trial, &role, &options);
                let mut ask_in = |domain: &Labels| {
                    let demand = |want: &&mut Want| Demand {
                        shape: self
                            .shapes
                            .intern(want.shape.confined_to(domain).booked(true)),
                        count: want.count,
                    };
                    Ask {
                        demands: own.iter().map(demand).collect(),
                        needed: own.iter().map(|want| want.count).sum(),
                    }
                };
                let asks: Vec<_> = domains.iter().map(&mut ask_in).collect();
                let (best, unmet) = (self.planner.best_to_provision(&mut trial, &asks, &options))
                    .ok_or_else(|| notices::no_domain_on_offer(&role))?;
                if let Some(unmet) = unmet {
                    return Err(notices::obstacles_in(&domains[best], &unmet));
                }
                // The next role must not count on the same room.
                let purchases = self.planner.provision(&mut trial, &asks[best], &options);
                purchases
                    .into_iter()
                    .flatten()
                    .for_each(|purchase| options[purchase.option].size += 1);
                domains.swap_remove(best)
            } else {
                let is_selected =
                    |want: &&mut Want| role.topology.admits(&want.shape.node_selector);
                let selected = own.iter().all(is_selected).then(Labels::default);
                let closest = || self.planner.closest_domain(&mut trial, &role);
                selected
                    .or_else(closest)
                    .ok_or_else(|| notices::no_domain_known(&role))?
            };
            own.iter_mut()
                .for_each(|want| want.domain.clone_from(&domain));
        }
        Ok(())
    }
}

/// The selectors of the domains that a node group can add to, the narrowest first.
fn domains_on_offer(cluster: &Cluster, role: &Role, options: &[ExpansionOption]) -> Vec<Labels> {
    let topology = &role.topology;
    let is_admitted = |node: &&NodeSpec| topology.admits(&node.labels);
    let running = (role.placed_on.iter()).filter_map(|id| Some(cluster.node(*id)?.spec));
    let running: Vec<_> = running.filter(is_admitted).collect();
    let mut domains = OrderedSet::default();
    for depth in (topology.required_depth()..=topology.depth()).rev() {
        let selector = |node: &NodeSpec| topology.selector(depth, &node.labels);
        let occupied: OrderedSet<_> = running.iter().copied().map(selector).collect();
        let on_offer = options
            .iter()
            .filter_map(ExpansionOption::node)
            .filter(is_admitted)
            .map(selector);
        let agrees = |domain: &Labels| {
            let mut demands = role.ask.demands.iter();
            demands.all(|demand| {
                domain.iter().all(|(key, value)| {
                    demand
                        .shape
                        .node_selector
                        .get(key)
                        .is_none_or(|own| own == value)
                })
            })
        };
        domains.extend(
            on_offer.filter(|domain| {
                agrees(domain) && (occupied.is_empty() || occupied.contains(domain))
            }),
        );
    }
    domains.into_iter().collect()
}
