//! Makes a request for what an asker wants.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use super::asker::{Asker, AskerKey, CREATE_TIMEOUT, Creating, Want};
use super::notices;
use crate::engine::{Effect, Engine, NewPodSet, NewRequest, pods};
use crate::model::{Dialect, Name, ObjectKey, Origin, RequestClass, Time, Uid};
use crate::planner::{Ask, Demand};

/// The API's limit.
pub(super) const MAX_POD_SETS: usize = 32;

/// Of a batch's pods, so many own its request.
const MAX_OWNERS: usize = 32;

impl Engine {
    /// Makes a request, or says why not.
    pub(super) fn ask(
        &mut self,
        key: &AskerKey,
        asker: &mut Asker,
        mut wants: Vec<Want>,
    ) -> Result<(), Name> {
        if self.capacity.requests_absent {
            return Err(Name::new_static(
                "the ProvisioningRequest CRD is not installed, so no capacity can be requested",
            ));
        }
        let kinds = wants.len();
        if kinds > MAX_POD_SETS {
            let limit = format!("a ProvisioningRequest takes {MAX_POD_SETS} kinds of pod at most");
            return Err(format!("{limit}, and the gang has {kinds}").into());
        }
        if let (AskerKey::Pods { class, .. }, [want]) = (key, wants.as_mut_slice())
            && *class == RequestClass::AtomicScaleUp
            && self.is_autoscaler()
        {
            want.count = self.obtainable(want)?;
        }
        let class = self
            .gangs_of(asker)
            .find_map(|gang| gang.group.as_ref()?.provisioning.as_ref());
        let may_buy = self.is_autoscaler() && class == Some(&RequestClass::AtomicScaleUp);
        self.choose_domains(&mut wants, may_buy)?;
        if let (AskerKey::Pods { namespace, .. }, [want]) = (key, wants.as_mut_slice())
            && let Some(allowance) = self.allowance(namespace)
        {
            // Where it allows none, a request for one says so.
            want.count = allowance.covers(&want.shape, want.count).max(1);
        }
        if self.now < asker.not_before {
            asker.wake_at(asker.not_before, &mut self.timers);
            return Err(asker.last_failure.clone().unwrap_or_default());
        }
        let request = self
            .new_request(key, asker, &wants)
            .ok_or_else(Name::default)?;
        asker.creating = Some(Creating {
            key: request.key.clone(),
            give_up_at: self.now + CREATE_TIMEOUT,
        });
        self.effects.push(Effect::CreateRequest(Box::new(request)));
        Ok(())
    }

    /// How many of the pods a request could be met for now; at least one.
    fn obtainable(&mut self, want: &Want) -> Result<u32, Name> {
        let shape = self.shapes.intern(want.shape.booked(true));
        let ask = Ask {
            demands: vec![Demand {
                shape,
                count: want.count,
            }],
            needed: want.count,
        };
        match self
            .planner
            .provision(&mut self.cluster.trial(), &ask, &self.capacity.options)
        {
            Ok(_) => Ok(want.count),
            Err(unmet) if unmet.fit > 0 => Ok(unmet.fit),
            Err(unmet) => Err(notices::obstacles(&unmet).into()),
        }
    }

    fn new_request(&mut self, key: &AskerKey, asker: &Asker, wants: &[Want]) -> Option<NewRequest> {
        let pod = |uid: &Uid| Some(&pods::member(&self.pods, uid)?.pod);
        let pod_set = |want: &Want| {
            Some(NewPodSet {
                example: pod(&want.example)?.into(),
                count: want.count,
                domain: want.domain.clone(),
            })
        };
        let pod_sets = wants.iter().map(pod_set).collect::<Option<_>>()?;
        let mut foreign_version = None;
        let (namespace, origin, class, owners): (_, _, _, Vec<_>) = match key {
            AskerKey::Gang {
                namespace,
                group: uid,
            } => {
                let group = self.gangs_of(asker).next()?.group.as_deref()?;
                foreign_version.clone_from(&group.foreign_version);
                let owners = vec![(
                    Dialect::unqualified(&group.key.name).into(),
                    group.uid.clone(),
                )];
                (
                    namespace,
                    Origin::Gang(uid.clone()),
                    group.provisioning.clone()?,
                    owners,
                )
            }
            AskerKey::Pods {
                namespace,
                shape,
                class,
                ..
            } => {
                let alike = self
                    .gangs_of(asker)
                    .flat_map(|gang| gang.members.ready())
                    .filter_map(|(own, alike)| (own.before_extenders() == shape).then_some(alike));
                let mut owners: Vec<_> = alike.flatten().filter_map(pod).collect();
                // The youngest start last. The request would go with owners that finish early.
                owners.sort_by_key(|pod| Reverse(pod.created));
                let owners = owners.iter().take(MAX_OWNERS);
                let owners = owners.map(|pod| (pod.key.name.clone(), pod.uid.clone()));
                (namespace, Origin::Pods, class.clone(), owners.collect())
            }
        };
        self.capacity.requests_made += 1;
        let name = request_name(owners.first()?, self.now, self.capacity.requests_made);
        Some(NewRequest {
            key: ObjectKey::new(namespace.clone(), name),
            class,
            origin,
            owners,
            foreign_version,
            pod_sets,
        })
    }
}

/// Named after its first owner, and never twice the same.
fn request_name((owner, uid): &(Name, Uid), now: Time, serial: u64) -> String {
    let suffix = foldhash::quality::FixedState::default().hash_one((uid, now, serial)) as u32;
    format!(
        "{}-{suffix:08x}",
        owner[..owner.floor_char_boundary(40)].trim_end_matches(['-', '.'])
    )
}
