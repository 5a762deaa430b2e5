//! Whose turn it is: each queue's rank among its siblings, and each namespace's in its queue.

use std::collections::VecDeque;

use crate::model::{Account, Map, Name};

/// A reader that is further behind starts over.
const CHANGES_KEPT: usize = 1024;

/// Lower goes first. Ranks are never negative, so their bits are in their order.
#[derive(Default)]
pub struct Ranks {
    /// Each with its parent.
    queues: Map<Name, (Option<Name>, u64)>,
    accounts: Map<Account, u64>,
    /// The latest accounts whose rank, or whose queues' ranks, have changed.
    changes: VecDeque<Account>,
    version: u64,
}

/// What work has to show against the work of another account.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Turn {
    pub account: Account,
    /// Whether its queue's quota has room for it.
    pub is_within_quota: bool,
}

impl Ranks {
    pub fn of_queue(&self, name: &Name) -> (Option<&Name>, u64) {
        (self.queues.get(name)).map_or((None, 0), |(parent, rank)| (parent.as_ref(), *rank))
    }

    pub fn of_account(&self, account: &Account) -> u64 {
        self.accounts.get(account).copied().unwrap_or(0)
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    /// `None` if that is no longer known.
    pub fn changes_since(&self, seen: u64) -> Option<impl Iterator<Item = &Account>> {
        let count = usize::try_from(self.version - seen)
            .ok()
            .filter(|it| *it <= self.changes.len())?;
        Some(self.changes.iter().rev().take(count))
    }

    pub fn set_queue(&mut self, name: &Name, parent: Option<&Name>, rank: f64) {
        self.queues
            .insert(name.clone(), (parent.cloned(), rank.abs().to_bits()));
    }

    pub fn set_account(&mut self, account: &Account, rank: f64) {
        self.accounts.insert(account.clone(), rank.abs().to_bits());
    }

    pub fn note(&mut self, account: &Account) {
        if self.changes.len() == CHANGES_KEPT {
            self.changes.pop_front();
        }
        self.changes.push_back(account.clone());
        self.version += 1;
    }

    pub fn clear(&mut self) {
        *self = Self {
            version: self.version + 1,
            ..Self::default()
        };
    }
}
