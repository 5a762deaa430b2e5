//! From a Queue to the model.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::ResourceExt;

use super::{NamespaceSelector, Operator, Queue, QueueSpec};
use crate::api::node_group::Quantity;
use crate::api::quantity::{self, QuantityError};
use crate::api::wire::is_of_pods;
use crate::model::{self, Allotment, Amount, Name, QueuePool, Requirement, Uid};

type Quantities = BTreeMap<String, Quantity>;

/// What the CRD's schema cannot refuse.
#[derive(Debug, thiserror::Error)]
enum SpecError {
    #[error("cannot use the {0} of {1}: {2}")]
    Amount(&'static str, String, QuantityError),
    #[error(
        "the {0} names {1}, which no pod can request; write a name such as cpu, nvidia.com/gpu or CLASS.deviceclass.resource.k8s.io/devices"
    )]
    Resource(&'static str, String),
    #[error("the quota of {0} exceeds its limit")]
    QuotaOverLimit(Name),
    #[error("in the pool {0}, {1}")]
    Pool(String, Box<SpecError>),
}

impl Queue {
    /// A spec that cannot be used fills `invalid`, so that the queue keeps its place in the tree.
    pub fn to_model(&self) -> model::Queue {
        let spec = &self.spec;
        let allotments = spec.allotments();
        let invalid = allotments.as_ref().err().map(|it| it.to_string().into());
        let (allotment, pools) = allotments.unwrap_or_default();
        model::Queue {
            uid: Uid(self.uid().unwrap_or_default().into()),
            generation: self.metadata.generation.unwrap_or_default(),
            namespaces: spec.namespace_selector.requirements(),
            parent: spec.parent.as_ref().map(Name::new),
            allotment,
            pools,
            weight: spec.weight.max(1).unsigned_abs(),
            min_runtime: Duration::from_secs(spec.min_runtime_seconds.try_into().unwrap_or(0)),
            invalid,
            stored: self.status.as_ref().map(|it| Box::new(it.to_model())),
            ..model::Queue::named(self.name_any())
        }
    }
}

impl QueueSpec {
    fn allotments(&self) -> Result<(Allotment, Vec<QueuePool>), SpecError> {
        let pools = self.pools.iter().map(|pool| {
            let labels = pool.node_selector.iter();
            Ok(QueuePool {
                name: Name::new(&pool.name),
                node_selector: (labels.map(|(key, value)| (key.into(), value.into()))).collect(),
                allotment: allotment(&pool.quota, &pool.limit)
                    .map_err(|error| SpecError::Pool(pool.name.clone(), error.into()))?,
            })
        });
        let whole = allotment(&self.quota, &self.limit)?;
        Ok((whole, pools.collect::<Result<_, SpecError>>()?))
    }
}

fn allotment(quota: &Quantities, limit: &Quantities) -> Result<Allotment, SpecError> {
    let (quota, limit) = (amounts("quota", quota)?, amounts("limit", limit)?);
    let quota = model::Resources::from_iter(quota.iter().map(|(name, it)| (name.as_str(), *it)));
    match limit.iter().find(|(name, most)| quota.get(name) > *most) {
        Some((name, _)) => Err(SpecError::QuotaOverLimit(name.clone())),
        None => Ok(Allotment { quota, limit }),
    }
}

fn amounts(field: &'static str, all: &Quantities) -> Result<Vec<(Name, Amount)>, SpecError> {
    let amount = |(name, quantity): (&String, &Quantity)| {
        // A ResourceQuota's `requests.nvidia.com/gpu` would pass for an extended resource.
        if !is_of_pods(name) || name.starts_with("requests.") || name.starts_with("limits.") {
            return Err(SpecError::Resource(field, name.clone()));
        }
        let millis = quantity::parse_millis(&quantity.to_string())
            .map_err(|cause| SpecError::Amount(field, name.clone(), cause))?;
        Ok((name.into(), quantity::in_model_units(name, millis)))
    };
    all.iter().map(amount).collect()
}

impl NamespaceSelector {
    fn requirements(&self) -> Vec<Requirement> {
        let labels = self.match_labels.iter().map(|(key, value)| Requirement {
            key: key.into(),
            operator: model::Operator::In(vec![value.into()]),
        });
        let expressions = self.match_expressions.iter().map(|expression| {
            let values = expression.values.iter().map(Name::new).collect();
            Requirement {
                key: Name::new(&expression.key),
                operator: match expression.operator {
                    Operator::In => model::Operator::In(values),
                    Operator::NotIn => model::Operator::NotIn(values),
                    Operator::Exists => model::Operator::Exists,
                    Operator::DoesNotExist => model::Operator::DoesNotExist,
                },
            }
        });
        labels.chain(expressions).collect()
    }
}
