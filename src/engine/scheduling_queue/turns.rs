//! A set of positions whose first depends on whose turn it is.
//!
//! Each queue has a line of its children, or of its namespaces, by rank and then by their own first.
//! A change of a position or of a rank costs O(log n) for each level of the tree.

use std::collections::{BTreeMap, BTreeSet};

use super::{Position, Ranks, Urgency};

use crate::model::{Account, Map, Name, SYSTEM_CRITICAL};

#[derive(Default)]
pub struct Turns {
    all: BTreeMap<Position, Account>,
    /// Whether two accounts have met here. Until then the order of the positions is enough.
    is_mixed: bool,
    lines: Option<Box<Lines>>,
}

#[derive(Default)]
struct Lines {
    accounts: Map<Account, BTreeSet<Position>>,
    /// By queue. `None` is the top.
    lines: Map<Option<Name>, BTreeSet<Key>>,
    keys: Map<Contender, Key>,
    /// The accounts whose first position may have changed.
    outdated: Vec<Account>,
    seen: u64,
}

/// Among namespaces, priority and replacements come before the rank.
type Key = ([i64; 2], u64, Position);

#[derive(PartialEq, Eq, Hash)]
enum Contender {
    Queue(Name),
    Account(Account),
}

impl Turns {
    pub fn insert(&mut self, at: Position, account: Account) {
        self.is_mixed |= (self.all.first_key_value()).is_some_and(|it| *it.1 != account);
        if let Some(lines) = &mut self.lines {
            let own = lines.accounts.entry(account.clone()).or_default();
            own.insert(at);
            (lines.outdated).extend((own.first() == Some(&at)).then(|| account.clone()));
        }
        self.all.insert(at, account);
        self.forget_if_far_behind();
    }

    pub fn remove(&mut self, at: &Position) -> Option<Account> {
        let account = self.all.remove(at)?;
        if self.all.is_empty() {
            *self = Self::default();
        } else if let Some(lines) = &mut self.lines
            && let Some(own) = lines.accounts.get_mut(&account)
        {
            (lines.outdated).extend((own.first() == Some(at)).then(|| account.clone()));
            own.remove(at);
        }
        self.forget_if_far_behind();
        Some(account)
    }

    /// The one whose turn it is. Urgent and system-critical work, and all work `in_order`, goes by its position alone.
    pub fn first(&mut self, ranks: &Ranks, in_order: bool) -> Option<(Position, &Account)> {
        let mut first = *self.all.first_key_value()?.0;
        let is_critical = first.key[0] <= -i64::from(SYSTEM_CRITICAL);
        if self.is_mixed && first.urgency == Urgency::Ordinary && !(in_order || is_critical) {
            let lines = self.lines.take().and_then(|it| it.caught_up(ranks));
            let lines = self
                .lines
                .insert(lines.unwrap_or_else(|| Lines::of(&self.all, ranks)));
            first = lines.lines.get(&None)?.first()?.2;
        }
        Some((first, self.all.get(&first)?))
    }

    fn forget_if_far_behind(&mut self) {
        self.lines
            .take_if(|it| it.outdated.len() > 2 * self.all.len() + 64);
    }
}

impl Lines {
    fn of(all: &BTreeMap<Position, Account>, ranks: &Ranks) -> Box<Self> {
        let mut lines = Box::new(Self {
            seen: ranks.version(),
            ..Self::default()
        });
        for (at, account) in all {
            lines
                .accounts
                .entry(account.clone())
                .or_default()
                .insert(*at);
        }
        (Vec::from_iter(lines.accounts.keys().cloned()).iter())
            .for_each(|it| lines.refresh(it, ranks));
        lines
    }

    fn caught_up(mut self: Box<Self>, ranks: &Ranks) -> Option<Box<Self>> {
        let outdated = std::mem::take(&mut self.outdated);
        (ranks.changes_since(self.seen)?.chain(&outdated)).for_each(|it| self.refresh(it, ranks));
        self.seen = ranks.version();
        Some(self)
    }

    fn refresh(&mut self, account: &Account, ranks: &Ranks) {
        let first = self
            .accounts
            .get(account)
            .and_then(|it| it.first().copied());
        if first.is_none() {
            self.accounts.remove(account);
        }
        let key = first.map(|at| ([at.key[0], at.key[1]], ranks.of_account(account), at));
        let mut first = self.set(
            Some(&account.queue),
            Contender::Account(account.clone()),
            key,
        );
        let mut next = Some(&account.queue);
        while let Some(queue) = next {
            let (parent, rank) = ranks.of_queue(queue);
            first = self.set(
                parent,
                Contender::Queue(queue.clone()),
                first.map(|at| ([0; 2], rank, at)),
            );
            next = parent;
        }
    }

    /// Returns the line's first position.
    fn set(&mut self, line: Option<&Name>, who: Contender, key: Option<Key>) -> Option<Position> {
        let old = match key {
            Some(key) => self.keys.insert(who, key),
            None => self.keys.remove(&who),
        };
        let line = self.lines.entry(line.cloned()).or_default();
        old.iter().for_each(|old| _ = line.remove(old));
        line.extend(key);
        line.first().map(|it| it.2)
    }
}
