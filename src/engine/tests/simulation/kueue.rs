//! What Kueue does: it asks for room, admits a job whose pods name the request, and preempts it.

use std::time::Duration;

use super::History;
use super::cluster::{is_pending, is_running};
use crate::engine::tests::world::BOOKING_DURATION;
use crate::model::{Ending, Name, Pod, Request, Shape};

impl History {
    /// Moves one of two jobs on, and often lets Muster answer.
    pub(super) fn play_kueue(&mut self) {
        let name = self.dice.of(&["r1", "r2"]);
        let request = self.world.market.requests.get(name).cloned();
        let is_admitted = (self.world.pods.values()).any(|it| is_live_consumer(&it.pod, name));
        match request {
            Some(request) if !is_admitted && was_granted(&request) => self.admit(&request),
            Some(request) if request.stored.ended.is_none() && !self.dice.one_in(4) => {}
            _ => self.request_again(name),
        }
        let seconds = self
            .dice
            .of(&[0, 0, 40, 40, 40, BOOKING_DURATION.as_secs()]);
        if seconds > 0 {
            self.let_pass(seconds, None);
        }
    }

    /// The pods can be more than were booked, or larger, as a webhook may make them.
    fn admit(&mut self, request: &Request) {
        let set = &request.pod_sets[0];
        let count = set.count + u32::from(self.dice.one_in(6));
        let shape = match self.dice.one_in(6) {
            true => self.any_shape(),
            false => (self.world.market.templates[set.template.as_str()].shape).clone(),
        };
        let (job, (priority, _)) = (self.name("j"), self.any_traits());
        let is_gang = !self.dice.one_in(3);
        if is_gang {
            self.world.add_group(&job, count);
        }
        for index in 0..count {
            let name = format!("{job}{}{index}", if is_gang { '-' } else { '.' });
            self.add_consumer(&name, shape.clone(), priority, request.key.name.clone());
        }
    }

    pub(super) fn add_consumer(&mut self, name: &str, shape: Shape, priority: i32, request: Name) {
        self.note(format_args!(
            "pod {name}: {:?}, priority {priority}, consumes {request}",
            shape.requests
        ));
        let edit = |pod: &mut Pod| (pod.priority, pod.request) = (priority, Some(request));
        self.world.add_pod_with(name, shape, edit);
    }

    /// Deletes a request, and tells its consumers to stop.
    pub(super) fn evict_workload(&mut self, request: &str) {
        self.note(format_args!("request {request} goes, with its consumers"));
        for (name, observed) in self.world.pods.clone() {
            if !is_live_consumer(&observed.pod, request) {
                continue;
            }
            if is_pending(&observed.pod) {
                self.delete_pod(&name);
            } else {
                let grace = Duration::from_secs(self.dice.of(&[30, 600]));
                let ends = Some(self.world.now + grace);
                (self.world).edit_pod(&name, |pod| (pod.deleting, pod.grace_ends) = (true, ends));
            }
        }
        self.world.delete_request(request);
    }

    /// Kueue keeps the request of an admitted job, so its pods must run with no other help.
    pub(super) fn is_kept_by_kueue(&self, request: &Request) -> bool {
        let mut pods = self.world.pods.values();
        was_granted(request) && pods.any(|it| is_live_consumer(&it.pod, &request.key.name))
    }
}

fn is_live_consumer(pod: &Pod, request: &str) -> bool {
    let is_live = is_pending(pod) || (is_running(pod) && !pod.deleting);
    is_live && pod.request.as_deref() == Some(request)
}

/// Kueue acts on what it last saw, so pods can come after the booking has expired.
fn was_granted(request: &Request) -> bool {
    let stored = &request.stored;
    match &stored.ended {
        Some((ending, _)) => *ending == Ending::BookingExpired,
        None => (stored.provisioned.as_ref()).is_some_and(|(status, _)| status.holds),
    }
}
