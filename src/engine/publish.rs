//! Tells the world where a gang stands, and only what it has not been told.

use std::collections::VecDeque;

use super::capacity::AskStatus;
use super::gang::Gang;
use super::members::{Member, State};
use super::{Effect, Engine, PodCondition, Settings, dialects, notices, pods};
use crate::model::{
    Condition, Counts, GangId, Group, GroupReport, OrderedSet, Phase, Time, Uid, Wait,
};

const TIMELINE_LENGTH: usize = 12;

/// Pending pods, by kube-scheduler's queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub active: u32,
    pub backoff: u32,
    pub unschedulable: u32,
    /// Not tried at all: gated, blocked, or waiting for their group.
    pub gated: u32,
}

impl Backlog {
    fn replace_share(&mut self, old: Backlog, new: Backlog) {
        self.active = self.active - old.active + new.active;
        self.backoff = self.backoff - old.backoff + new.backoff;
        self.unschedulable = self.unschedulable - old.unschedulable + new.unschedulable;
        self.gated = self.gated - old.gated + new.gated;
    }
}

#[derive(Default)]
pub struct Published {
    report: Option<Box<GroupReport>>,
    /// What its ready members have been told.
    condition: Option<Condition>,
    /// Members whose pod changed since their condition was last compared.
    unchecked: OrderedSet<Uid>,
    backlog: Backlog,
    /// When each of its latest phases began.
    pub timeline: VecDeque<(Time, Phase)>,
}

impl Published {
    pub fn report(&self) -> Option<&GroupReport> {
        self.report.as_deref()
    }

    fn set_report(&mut self, report: Option<Box<GroupReport>>, now: Time) {
        if self.report().map(|old| &old.uid) != report.as_ref().map(|new| &new.uid) {
            self.timeline.clear();
        }
        let last = self.timeline.back().map(|(_, phase)| *phase);
        if let Some(new) = report.as_ref().filter(|new| last != Some(new.phase)) {
            if self.timeline.len() == TIMELINE_LENGTH {
                self.timeline.pop_front();
            }
            self.timeline.push_back((now, new.phase));
        }
        self.report = report;
    }

    pub fn look_at(&mut self, member: Uid) {
        self.unchecked.insert(member);
    }
}

impl Engine {
    pub(super) fn publish(&mut self, id: GangId) {
        let Some(gang) = self.gangs.get_mut(id) else {
            return;
        };
        let active = self.queue.is_active(id);
        let share = backlog_share(gang, active);
        self.backlog
            .replace_share(std::mem::replace(&mut gang.published.backlog, share), share);
        // Whatever could be said of a gang that is about to be tried would be stale when written.
        if active {
            return;
        }

        let name = gang.key.as_ref().map_or("", |key| &key.name);
        let waiting = gang
            .wait
            .as_ref()
            .filter(|_| gang.members.ready_count() > 0);
        let asked = self.capacity.ask_status(gang);
        let condition = waiting
            .map(|wait| notices::with_capacity(notices::for_members(name, wait), asked, false));
        if condition != gang.published.condition {
            gang.published
                .unchecked
                .extend(gang.members.ready().values().flatten().cloned());
            gang.published.condition = condition;
        }
        for uid in std::mem::take(&mut gang.published.unchecked) {
            let member = pods::member_mut(&mut self.pods, &uid)
                .filter(|member| member.gang == id && member.state == State::Pending);
            let Some(Member {
                pod,
                blocker,
                history,
                ..
            }) = member
            else {
                continue;
            };
            let nomination = self.stakes.nomination(id, &uid);
            if pod.nominated.as_ref() != nomination {
                self.effects
                    .push(Effect::Nominate((&*pod).into(), nomination.cloned()));
            }
            let condition =
                notices::for_pod(pod, blocker.as_ref(), gang.published.condition.as_ref());
            if let Some(condition) =
                condition.filter(|condition| pod.condition.as_ref() != Some(condition))
            {
                history.notified = true;
                self.effects.push(Effect::Notify(PodCondition {
                    pod: (&*pod).into(),
                    resource_version: pod.resource_version.clone(),
                    generation: pod.generation,
                    condition,
                    replaces: pod.condition.is_some(),
                }));
            }
        }

        let is_served = dialects::is_served(gang, &self.settings.scheduler_names);
        let reported = gang.published.report.as_ref().map(|report| &report.uid);
        let report = gang
            .group
            .as_deref()
            .filter(|group| is_served || reported == Some(&group.uid))
            .map(|group| {
                Box::new(report(
                    gang,
                    group,
                    asked,
                    self.stakes.is_reserving(id),
                    &self.settings,
                ))
            });
        if report != gang.published.report {
            self.effects.extend(report.clone().map(Effect::Report));
            gang.published.set_report(report, self.now);
        }
    }
}

fn backlog_share(gang: &Gang, active: bool) -> Backlog {
    let mut share = Backlog {
        gated: gang.members.blocked_count(),
        ..Backlog::default()
    };
    let queue = match gang.wait {
        _ if active => &mut share.active,
        Some(Wait::NoRoom(_) | Wait::Preempting(_)) => &mut share.unschedulable,
        Some(Wait::BindingFailed(_) | Wait::RolledBack(_) | Wait::EvictionRefused) => {
            &mut share.backoff
        }
        _ => &mut share.gated,
    };
    *queue += gang.members.ready_count();
    share
}

fn report(
    gang: &Gang,
    group: &Group,
    asked: Option<&AskStatus>,
    reserves: bool,
    settings: &Settings,
) -> GroupReport {
    let members = &gang.members;
    GroupReport {
        key: group.key.clone(),
        uid: group.uid.clone(),
        generation: group.generation,
        foreign_version: group.foreign_version.clone(),
        instance: (settings.node_selector.as_ref()).and(settings.scheduler_names.first().cloned()),
        phase: phase(gang, group, asked),
        counts: Counts {
            pending: members.count(State::Pending),
            held: members.count(State::Held),
            bound: members.count(State::Bound),
            terminating: members.count(State::Terminating),
            succeeded: gang.run.record.succeeded,
            failed: members.count(State::Failed),
        },
        run: gang.run.record,
        waiting: gang.wait.as_ref().map(|wait| {
            let condition =
                notices::with_capacity(notices::for_group(&group.key.name, wait), asked, true);
            if reserves {
                notices::with_reservation(condition)
            } else {
                condition
            }
        }),
        shortfall: match &gang.wait {
            Some(Wait::NoRoom(shortfall)) => Some(shortfall.clone()),
            _ => None,
        },
    }
}

fn phase(gang: &Gang, group: &Group, asked: Option<&AskStatus>) -> Phase {
    let Gang {
        run, members, wait, ..
    } = gang;
    if run.is_over(group.min_count, members) {
        Phase::Finished
    } else if run.is_met(group.min_count, members.count(State::Bound)) {
        Phase::Scheduled
    } else if run.is_met(group.min_count, members.placed()) {
        if matches!(gang.barrier_wait(), Some(Wait::Attaching(_))) {
            Phase::AttachingDevices
        } else {
            Phase::Binding
        }
    } else if matches!(wait, Some(Wait::Preempting(_))) {
        Phase::Preempting
    } else if matches!(wait, Some(Wait::NoRoom(_))) {
        match asked {
            Some(AskStatus::Requested { stuck: false, .. }) => Phase::Provisioning,
            _ => Phase::Unschedulable,
        }
    } else {
        Phase::Waiting
    }
}
