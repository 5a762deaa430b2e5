//! Short ways to write volumes and the pods that mount them, and a scene to plan in.

use std::sync::Arc;

use crate::model::{
    Amount, CPU, Cluster, Mounts, NodeSpec, NodeTerm, ObjectKey, Operator, Provisioner, Rejection,
    Requirement, Shape, Shapes, SharedClaim, Shortfall, Source, Volume, VolumeNeed, VolumeRequest,
};
use crate::planner::tests::builders::{ask_for_all, labels, node, option_of, shape};
use crate::planner::{Ask, ExpansionOption, Planner, PlannerConfig};

pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";

pub fn among(key: &str, values: &[&str]) -> Option<Vec<NodeTerm>> {
    let operator = Operator::In(values.iter().copied().map(Into::into).collect());
    let labels = vec![Requirement {
        key: key.into(),
        operator,
    }];
    Some(vec![NodeTerm {
        labels,
        ..NodeTerm::default()
    }])
}

/// Its zone is the first letter of its name.
pub fn host(name: &str, cpu: Amount) -> NodeSpec {
    NodeSpec {
        labels: labels(&[(HOST, name), (ZONE, &name[..1])]),
        ..node(name, &[(CPU, cpu)])
    }
}

pub fn volume(name: &str, size: Amount, nodes: Option<Vec<NodeTerm>>) -> Volume {
    Volume {
        name: name.into(),
        class: "c".into(),
        available: true,
        size,
        nodes,
        ..Volume::default()
    }
}

pub fn need(size: Amount) -> VolumeNeed {
    let request = VolumeRequest {
        class: Some("c".into()),
        size,
        ..VolumeRequest::default()
    };
    VolumeNeed {
        request,
        ..VolumeNeed::default()
    }
}

pub fn provisioned(
    size: Amount,
    nodes: Option<Vec<NodeTerm>>,
    tracks_capacity: bool,
) -> VolumeNeed {
    VolumeNeed {
        provisioner: Some(Provisioner {
            nodes,
            tracks_capacity,
        }),
        ..need(size)
    }
}

pub fn shared(need: VolumeNeed, one_node: bool) -> Shape {
    let shared = Some(SharedClaim {
        key: claim("shared"),
        one_node,
    });
    mounting(Mounts {
        claims: vec![claim("shared")],
        needs: vec![VolumeNeed { shared, ..need }],
        ..Mounts::default()
    })
}

pub fn claim(name: &str) -> ObjectKey {
    ObjectKey::new("ns", name)
}

/// A pod of one CPU.
pub fn mounting(mounts: Mounts) -> Shape {
    Shape {
        volumes: Some(Arc::new(mounts)),
        ..shape(&[(CPU, 1)])
    }
}

pub fn needing(needs: impl IntoIterator<Item = VolumeNeed>) -> Shape {
    mounting(Mounts {
        needs: needs.into_iter().collect(),
        ..Mounts::default()
    })
}

pub fn naming(claims: &[&str], own: usize) -> Shape {
    let claims = claims.iter().copied().map(claim).collect();
    mounting(Mounts {
        claims,
        own: vec!["csi".into(); own],
        ..Mounts::default()
    })
}

/// The planner lasts, so that what it caches is tested too.
pub struct Scene {
    pub cluster: Cluster,
    pub planner: Planner,
    pub shapes: Shapes,
}

impl Scene {
    pub fn of(
        nodes: impl IntoIterator<Item = NodeSpec>,
        volumes: impl IntoIterator<Item = Volume>,
    ) -> Self {
        let mut cluster = Cluster::default();
        nodes
            .into_iter()
            .for_each(|node| _ = cluster.put_node(node));
        for volume in volumes {
            cluster.count_free_volume(&Arc::new(volume), true);
        }
        cluster.announce_storage();
        let planner = Planner::new(&PlannerConfig::default());
        Self {
            cluster,
            planner,
            shapes: Shapes::default(),
        }
    }

    pub fn ask(&mut self, members: &[(Shape, u32)]) -> Ask {
        ask_for_all(&mut self.shapes, members)
    }

    /// Each member as its node and the existing volumes that it gets, in alphabetical order.
    pub fn plan(&mut self, members: &[(Shape, u32)]) -> Result<Vec<String>, Shortfall> {
        let ask = self.ask(members);
        let mut trial = self.cluster.trial();
        self.planner.plan(&mut trial, &ask)?;
        let mut places = Vec::from_iter(
            trial
                .placements()
                .map(|(node, _)| trial.name_of(node).unwrap().to_string()),
        );
        for pick in trial.volume_picks() {
            if let Some(Source::Existing(volume)) = &pick.source {
                places[pick.placement] += &format!(" {}", volume.name);
            }
        }
        places.sort();
        Ok(places)
    }

    #[track_caller]
    pub fn assert_refused(&mut self, pod: Shape, count: u32, why: Rejection) {
        let shortfall = self.plan(&[(pod, count)]).unwrap_err();
        let rejections = &shortfall.diagnosis.rejections;
        assert!(
            shortfall.proved && rejections.iter().any(|(own, _)| *own == why),
            "{shortfall:?}"
        );
    }

    /// The groups that nodes are bought from: `a` and `b`, each in its zone, with 2 CPUs a node.
    pub fn buy(&mut self, pod: Shape, count: u32) -> Option<Vec<String>> {
        let options = ["a", "b"].map(|zone| ExpansionOption {
            priority: i32::from(zone == "a"),
            ..option_of(host(zone, 2), 10)
        });
        let ask = self.ask(&[(
            Shape {
                can_wait: true,
                ..pod
            },
            count,
        )]);
        let bought = self
            .planner
            .provision(&mut self.cluster.trial(), &ask, &options)
            .ok()?;
        Some(
            bought
                .iter()
                .map(|one| options[one.option].group.to_string())
                .collect(),
        )
    }
}
