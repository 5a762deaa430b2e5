//! Takes victims off their nodes in a trial, and puts them back.

use super::VictimCandidates;
use super::cost::step;
use crate::model::{Occupant, Trial};

pub struct Removals<'a, 'b> {
    pub trial: &'a mut Trial<'b>,
    pub candidates: &'a VictimCandidates,
    /// For each claim, how many of its users are gone.
    departed: Vec<u32>,
}

impl<'a, 'b> Removals<'a, 'b> {
    pub fn new(trial: &'a mut Trial<'b>, candidates: &'a VictimCandidates) -> Self {
        Self {
            trial,
            candidates,
            departed: vec![0; candidates.claims.len()],
        }
    }

    pub fn suppose(&mut self, index: usize, gone: bool) {
        let victim = &self.candidates.victims[index];
        self.trial
            .suppose(Occupant::Pod(victim.node, victim.shape.clone()), !gone);
        for &index in &victim.claims {
            let claim = &self.candidates.claims[index];
            if step(&mut self.departed[index], gone) + 1 == claim.users {
                for device in &claim.devices {
                    self.trial.suppose(Occupant::Device(device.clone()), !gone);
                }
            }
        }
    }
}
