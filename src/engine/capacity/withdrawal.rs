//! Follows Muster's own requests, and withdraws them when they are not needed.

use std::cmp::Reverse;

use super::asker::{Asker, AskerKey, CREATE_TIMEOUT, Want};
use super::booking::{BookedSet, Booking, Turn};
use super::notices;
use super::places::node_of;
use crate::engine::gang::Gang;
use crate::engine::{Effect, Engine};
use crate::model::{GangId, Origin, ShapeRef, Time, Wait};

enum Verdict {
    Keep,
    /// Keep it, less so many places.
    Trim(u32),
    Withdraw,
}

impl Engine {
    /// Links one of Muster's own requests to its asker, and has that reviewed if there is news.
    pub(super) fn tell_asker(&mut self, id: GangId, status_changed: bool) {
        let is_own = |booking: &&mut Booking| {
            booking.request.origin != Origin::User && booking.addressed && !booking.withdrawn
        };
        let Some(booking) = self.capacity.bookings.get_mut(id).filter(is_own) else {
            return;
        };
        let created = booking.request.created;
        if notices::was_consumed(booking.ended.as_ref()) {
            // It stays for a while, for people to see what was bought.
            let since = booking.provisioned_at.unwrap_or(created);
            self.capacity.stale_askers.extend(booking.asker.take());
            return self.withdraw_at(id, since + self.settings.booking_duration);
        }
        let Some(key) = AskerKey::of_request(booking) else {
            // Its templates are made first, so one that does not show soon has been deleted.
            return self.withdraw_at(id, created + CREATE_TIMEOUT);
        };
        if !self.capacity.askers.contains_key(&key) {
            self.stale.extend(self.queue.parked_gangs());
        }
        let asker = self.capacity.askers.entry(key.clone()).or_default();
        asker
            .creating
            .take_if(|creating| creating.key == booking.request.key);
        let is_news = status_changed || !booking.served || booking.turn == Turn::Refused;
        if asker.requests.insert(id) || is_news {
            self.capacity.stale_askers.insert(key.clone());
        }
        booking.asker = Some(key);
    }

    /// Withdraws the requests that are over or no longer suit, and trims those that are too large.
    pub(super) fn prune_requests(&mut self, key: &AskerKey, asker: &mut Asker, wants: &[Want]) {
        let mut covered = 0u32;
        for id in std::mem::take(&mut asker.requests) {
            let booking = self.capacity.bookings.get(id);
            let Some(booking) = booking.filter(|booking| booking.asker.as_ref() == Some(key))
            else {
                continue;
            };
            let remaining = booking.sum(BookedSet::remaining);
            let verdict = match key {
                _ if booking.ending().is_some() => Verdict::Withdraw,
                // Its last consumers are being bound.
                _ if booking.is_open() && !booking.sets.is_empty() && remaining == 0 => {
                    Verdict::Keep
                }
                _ if !self.may_ask() || asker.gangs.is_empty() => Verdict::Withdraw,
                AskerKey::Gang { .. } if !asker.requests.is_empty() => Verdict::Withdraw,
                AskerKey::Gang { .. } => self.judge_for_gang(booking, asker, wants),
                AskerKey::Pods { shape, .. } => {
                    judge_for_pods(booking, self.pending(asker, shape).saturating_sub(covered))
                }
            };
            match verdict {
                Verdict::Keep => {}
                Verdict::Trim(excess) => self.trim(id, excess),
                Verdict::Withdraw => {
                    asker.fail(notices::withdrawn(booking), self.now);
                    self.withdraw(id);
                    continue;
                }
            }
            covered = covered.saturating_add(remaining);
            asker.requests.insert(id);
        }
    }

    fn judge_for_gang(&self, booking: &Booking, asker: &Asker, wants: &[Want]) -> Verdict {
        let is_outdated = |gang: &Gang| {
            let class = gang
                .group
                .as_ref()
                .and_then(|group| group.provisioning.as_ref());
            // A refused request would buy once a limit is raised, whether or not the gang could start.
            // One for a topology is made anew, perhaps for another domain.
            class != Some(&booking.request.class)
                || (booking.turn == Turn::Refused
                    && (!lacks_only_room(gang) || gang.topology().is_some()))
        };
        let has_nothing = booking.holds.is_empty() && !booking.awaits_turn();
        if has_nothing && self.gangs_of(asker).any(is_outdated) {
            return Verdict::Withdraw;
        }
        // A request cannot be changed, and one whose nodes are on their way is let be: the next
        // finds them there, where replacing it now would give them back.
        let is_ordered = booking.is_waiting_for_nodes() || booking.awaits_turn();
        let wanted: u32 = wants.iter().map(|want| want.count).sum();
        if wanted == 0 || booking.sets.is_empty() || is_ordered {
            return Verdict::Keep;
        }
        let fitting = booking.sum(|set| set.remaining().min(self.pending(asker, &set.shape)));
        let is_exact = booking.sum(BookedSet::remaining) == wanted;
        if fitting >= wanted && (is_exact || booking.status.holds) {
            Verdict::Keep
        } else {
            Verdict::Withdraw
        }
    }

    /// How many of the asker's pods a template of this shape stands for. It may select a domain too.
    fn pending(&self, asker: &Asker, shape: &ShapeRef) -> u32 {
        let of = |gang: &Gang| {
            let is_copy = |own: &ShapeRef| {
                own == shape
                    || (gang.topology().is_some()
                        && own.confined_to(&shape.node_selector) == **shape)
            };
            let alike = gang
                .members
                .ready()
                .iter()
                .filter(|(own, _)| is_copy(own.before_extenders()));
            alike.map(|(_, alike)| alike.len() as u32).sum::<u32>()
        };
        self.gangs_of(asker).map(of).sum()
    }

    fn withdraw_at(&mut self, id: GangId, at: Time) {
        if at <= self.now {
            self.withdraw(id);
        } else {
            self.set_booking_timer(id, Some(at));
        }
    }

    fn withdraw(&mut self, id: GangId) {
        let Some(booking) = self.capacity.bookings.get_mut(id) else {
            return;
        };
        booking.withdrawn = true;
        self.capacity.stale_askers.extend(booking.asker.take());
        self.effects.push(Effect::DeleteRequest(
            booking.request.key.clone(),
            booking.request.uid.clone(),
        ));
        self.capacity.stale_bookings.insert(id);
    }

    /// Gives up places of a batch whose pods have gone or found room, those on nodes to come first.
    fn trim(&mut self, id: GangId, excess: u32) {
        let Some(booking) = self.capacity.bookings.get_mut(id) else {
            return;
        };
        let Some(set) = booking.sets.first_mut() else {
            return;
        };
        set.consumed += excess;
        let surplus = set.held.saturating_sub(set.remaining()) as usize;
        let mut places: Vec<_> = booking.holds.keys().copied().collect();
        let is_real = |place| node_of(&self.cluster, place).map(|node| node.stage.is_real());
        places.sort_by_key(|place| (is_real(*place), Reverse(*place)));
        places
            .into_iter()
            .take(surplus)
            .for_each(|place| self.drop_place(place));
        self.retry_booking(id);
    }
}

/// `uncovered` is how many pods wait that no earlier request is for.
fn judge_for_pods(booking: &Booking, uncovered: u32) -> Verdict {
    // One that cannot be bought whole is made again, for as many as can.
    let is_too_large = booking.turn == Turn::Refused && booking.may_buy();
    let remaining = booking.sum(BookedSet::remaining);
    if is_too_large || uncovered == 0 || remaining == 0 {
        Verdict::Withdraw
    } else if booking.served && remaining > uncovered {
        Verdict::Trim(remaining - uncovered)
    } else {
        Verdict::Keep
    }
}

fn lacks_only_room(gang: &Gang) -> bool {
    matches!(
        gang.wait,
        None | Some(Wait::NoRoom(_) | Wait::BindingFailed(_))
    )
}
