//! Writes that are tried until they succeed: marking nodes, making and deleting requests, and the like.
//!
//! An errand may take several exchanges with the API server. Each takes a turn in the lane.

use serde_json::Value;
use tokio::time::Instant;
use tracing::{info, warn};

use super::delayed::Delayed;
use super::device_writes::DeviceWrite;
use super::evictions::EvictionWrite;
use super::send::{RETRY, Reply};
use crate::api::writes::{self, MarkedNode, Target, Write};
use crate::engine::Event;
use crate::model::{GroupWrite, NewRequest, PodRef};
use crate::model::{Map, Name, NodeMarks, ObjectKey, Uid};

pub enum RetriedWrite {
    /// With the node, once it has been read.
    Mark(Name, NodeMarks, Option<Box<MarkedNode>>),
    Ask(Box<NewRequest>, AskStep),
    Delete(Target),
    Device(DeviceWrite),
    /// A pod has one errand at a time, so no nomination overtakes the write that clears it.
    Nominate(PodRef, Option<Name>),
    Evict(EvictionWrite),
    Group(Box<GroupWrite>),
}

/// Each index is a pod set's.
pub enum AskStep {
    ReadPod(usize),
    CreateTemplate(usize, Value),
    CreateRequest,
}

impl AskStep {
    fn for_pod_set(new: &NewRequest, index: usize) -> Self {
        if index < new.pod_sets.len() {
            Self::ReadPod(index)
        } else {
            Self::CreateRequest
        }
    }
}

/// Each has one errand at a time, and a later one replaces it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    Node(Name),
    Request(ObjectKey),
    Object(Uid),
    Victim(Uid),
    Group(ObjectKey),
}

pub(super) enum Outcome {
    Done,
    Next(RetriedWrite),
    /// Behind all that wait now, so that a gang's members are all marked before the first is deleted.
    Later(RetriedWrite),
    Retry(RetriedWrite),
    /// With the news for the engine.
    Abandoned(Event),
}

impl RetriedWrite {
    pub fn ask(new: Box<NewRequest>) -> Self {
        let first = AskStep::for_pod_set(&new, 0);
        Self::Ask(new, first)
    }

    fn subject(&self) -> Subject {
        match self {
            Self::Mark(node, ..) => Subject::Node(node.clone()),
            Self::Ask(new, _) => Subject::Request(new.key.clone()),
            Self::Delete(target) => Subject::Object(target.uid.clone()),
            Self::Device(write) => write.subject(),
            Self::Nominate(pod, _) => Subject::Object(pod.uid.clone()),
            Self::Evict(write) => Subject::Victim(write.eviction.pod.uid.clone()),
            Self::Group(write) => Subject::Group(write.key().clone()),
        }
    }

    /// `None` if there is nothing left to do.
    fn write(&self) -> Option<Write> {
        Some(match self {
            Self::Mark(name, _, None) => writes::read(&Target::node(name.clone())),
            Self::Mark(_, marks, Some(node)) => node.mark(marks)?,
            Self::Ask(new, AskStep::ReadPod(index)) => {
                let pod = &new.pod_sets[*index].example;
                writes::read(&Target::from(pod))
            }
            Self::Ask(new, AskStep::CreateTemplate(index, pod)) => {
                writes::template_copy(new, *index, pod.clone())
            }
            Self::Ask(new, AskStep::CreateRequest) => writes::provisioning_request(new),
            Self::Delete(target) => writes::delete(target),
            Self::Device(write) => write.write(),
            Self::Nominate(pod, node) => writes::nominate(&Target::from(pod), node.as_ref()),
            Self::Evict(write) => write.write(),
            Self::Group(write) => writes::derived_group(write),
        })
    }

    fn after(self, reply: Reply) -> Outcome {
        match (self, reply) {
            (Self::Device(write), reply) => write.after(reply),
            (Self::Nominate(pod, node), reply) => {
                if let Some(error) = reply.error() {
                    warn!(pod = %pod.key, error, "cannot write the nomination");
                }
                match reply {
                    Reply::Done(_) | Reply::Outdated(_) | Reply::Refused(_) => Outcome::Done,
                    _ => Outcome::Retry(Self::Nominate(pod, node)),
                }
            }
            (Self::Evict(write), reply) => write.after(reply),
            (Self::Group(write), reply) => after_group_write(write, &reply),
            (write @ (Self::Ask(..) | Self::Delete(_)), Reply::Throttled(_)) => {
                Outcome::Retry(write)
            }
            (Self::Ask(new, step), reply) => match next_step(&new, step, reply) {
                Ok(Some(step)) => Outcome::Next(Self::Ask(new, step)),
                Ok(None) => Outcome::Done,
                Err(why) => {
                    warn!(request = %new.key, why, "cannot ask for capacity");
                    let (request, why) = (new.key, why.into());
                    Outcome::Abandoned(Event::RequestRefused { request, why })
                }
            },
            (Self::Delete(_), Reply::Done(_) | Reply::Outdated(_)) => Outcome::Done,
            (Self::Delete(target), reply) => {
                warn!(kind = %target.kind, object = %target.key, error = reply.error(), "cannot delete");
                Outcome::Retry(Self::Delete(target))
            }
            (Self::Mark(name, marks, None), Reply::Done(body)) => {
                match serde_json::from_slice(&body) {
                    Ok(node) => Outcome::Next(Self::Mark(name, marks, Some(node))),
                    Err(error) => {
                        warn!(node = %name, %error, "cannot read the node");
                        Outcome::Retry(Self::Mark(name, marks, None))
                    }
                }
            }
            (Self::Mark(_, _, None), Reply::Outdated(_)) | (Self::Mark(..), Reply::Done(_)) => {
                Outcome::Done
            }
            (Self::Mark(name, marks, _), reply) => {
                if let Some(error) = reply.error() {
                    warn!(node = %name, error, "cannot label or taint the node");
                }
                Outcome::Retry(Self::Mark(name, marks, None))
            }
        }
    }
}

/// After a conflict the watch shows what there is, and the engine asks again if it must.
fn after_group_write(write: Box<GroupWrite>, reply: &Reply) -> Outcome {
    let group = write.key().clone();
    if let Some(error) = reply.error() {
        warn!(%group, error, "cannot write the PodGroup of an owner's gang");
    }
    match (&*write, reply) {
        (_, Reply::Done(_) | Reply::Outdated(_)) => Outcome::Done,
        (GroupWrite::Create(_), Reply::Refused(why)) => {
            let why = why.into();
            Outcome::Abandoned(Event::GroupRefused { group, why })
        }
        _ => Outcome::Retry(RetriedWrite::Group(write)),
    }
}

/// `None` once the request exists.
fn next_step(new: &NewRequest, step: AskStep, reply: Reply) -> Result<Option<AskStep>, String> {
    let body = |doing: &str| match reply {
        Reply::Done(body) => Ok(body),
        Reply::Outdated(error) => Err(format!("{doing}: {error}")),
        _ => Err(format!("{doing}: {}", reply.error().unwrap_or_default())),
    };
    match step {
        AskStep::ReadPod(index) => {
            let example = &new.pod_sets[index].example;
            let pod: Value = serde_json::from_slice(&body("reading a pod")?).unwrap_or_default();
            if pod["metadata"]["uid"] != example.uid.0.as_str() {
                return Err(format!("pod {} has been replaced", example.key.name));
            }
            Ok(Some(AskStep::CreateTemplate(index, pod)))
        }
        AskStep::CreateTemplate(index, _) => {
            body("creating a PodTemplate")?;
            Ok(Some(AskStep::for_pod_set(new, index + 1)))
        }
        AskStep::CreateRequest => {
            body("creating the ProvisioningRequest")?;
            info!(request = %new.key, "asked for capacity");
            Ok(None)
        }
    }
}

pub struct RetriedJob {
    write: RetriedWrite,
    failures: u32,
}

pub struct RetriedWrites {
    waiting: Delayed<Subject, RetriedJob>,
    /// Each with the errand that is to replace it.
    in_flight: Map<Subject, Option<RetriedWrite>>,
    /// An errand that has begun is due at this time, so that what it has read is still fresh.
    started: Instant,
}

impl RetriedWrites {
    pub fn new(now: Instant) -> Self {
        Self {
            waiting: Delayed::default(),
            in_flight: Map::default(),
            started: now,
        }
    }

    pub fn add(&mut self, write: RetriedWrite, now: Instant) {
        match self.in_flight.get_mut(&write.subject()) {
            Some(successor) => *successor = Some(write),
            None => self.enqueue(write, 0, now),
        }
    }

    fn enqueue(&mut self, write: RetriedWrite, failures: u32, due: Instant) {
        (self.waiting).put(write.subject(), RetriedJob { write, failures }, due);
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.waiting.next_due()
    }

    /// Looks at the next errand. `None` if it needs no write.
    pub fn pop(&mut self) -> Option<(RetriedJob, Write)> {
        let (subject, job) = self.waiting.pop()?;
        let write = job.write.write()?;
        self.in_flight.insert(subject, None);
        Some((job, write))
    }

    /// Returns what the engine must hear.
    pub fn finish(&mut self, job: RetriedJob, reply: Reply, now: Instant) -> Option<Event> {
        if let Some(successor) = self.in_flight.remove(&job.write.subject()).flatten() {
            self.enqueue(successor, 0, now);
            return None;
        }
        // A node that is starting changes often, so its first conflict is no reason to pause.
        let at_once = job.failures == 0 && matches!(reply, Reply::Outdated(_));
        let failures = job.failures.saturating_add(1);
        match job.write.after(reply) {
            Outcome::Done => {}
            Outcome::Next(write) => self.enqueue(write, job.failures, self.started),
            Outcome::Later(write) => self.enqueue(write, 0, now),
            Outcome::Retry(write) if at_once => self.enqueue(write, failures, self.started),
            Outcome::Retry(write) => self.enqueue(write, failures, now + RETRY.after(failures)),
            Outcome::Abandoned(news) => return Some(news),
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn mark(booked: bool, removing: bool) -> RetriedWrite {
        let group = Some("g".into());
        RetriedWrite::Mark(
            "n".into(),
            NodeMarks {
                group,
                booked,
                removing,
            },
            None,
        )
    }

    fn node(version: &str, taints: Value) -> Reply {
        let node = json!({"metadata": {"name": "n", "resourceVersion": version}, "spec": {"taints": taints}});
        Reply::Done(node.to_string().into())
    }

    /// Answers the next exchange, and returns what it sent.
    fn exchange(retried: &mut RetriedWrites, reply: Reply) -> Value {
        let (job, write) = retried.pop().unwrap();
        retried.finish(job, reply, Instant::now());
        serde_json::from_slice(write.unwrap().body()).unwrap_or_default()
    }

    #[test]
    fn marks_keep_a_taint_that_came_in_between_and_the_latest_win() {
        let mut retried = RetriedWrites::new(Instant::now());
        retried.add(mark(true, false), Instant::now());
        let (read, _) = retried.pop().unwrap();
        retried.add(mark(false, true), Instant::now());
        assert!(retried.pop().is_none(), "two exchanges for one node");
        retried.finish(read, node("1", json!([])), Instant::now());

        exchange(&mut retried, node("1", json!([])));
        exchange(&mut retried, Reply::Outdated("conflict".into()));
        let theirs =
            json!({"key": "theirs", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"});
        let ours =
            |key| json!({"key": format!("scheduling.muster.dev/{key}"), "effect": "NoSchedule"});
        exchange(&mut retried, node("2", json!([ours("booked"), theirs])));
        let patch = exchange(&mut retried, node("3", json!([])));
        assert_eq!(patch["metadata"]["resourceVersion"], "2");
        assert_eq!(patch["spec"]["taints"], json!([theirs, ours("removing")]));
        assert_eq!(retried.len(), 0);
    }

    #[test]
    fn marking_ends_when_the_node_has_gone() {
        let mut retried = RetriedWrites::new(Instant::now());
        retried.add(mark(true, false), Instant::now());
        exchange(&mut retried, Reply::Lost("no answer".into()));
        exchange(&mut retried, Reply::Outdated("not found".into()));
        assert_eq!(retried.len(), 0);
    }
}
