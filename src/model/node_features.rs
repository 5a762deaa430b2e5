//! The features of a node's `status.declaredFeatures` that bear on scheduling.

use super::Name;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeFeatures(u8);

impl NodeFeatures {
    pub const RESTART_ALL_CONTAINERS: Self = Self(1);
    pub const USER_NAMESPACES_WITH_HOST_NETWORK: Self = Self(1 << 1);
    pub const BIND_MOUNT_OPTIONS: Self = Self(1 << 2);
    pub const DEVICES_WITH_NODE_RESOURCES: Self = Self(1 << 3);
    pub const DEVICES_WITHOUT_NODE_OPERATIONS: Self = Self(1 << 4);

    const NAMES: [(Self, &str); 5] = [
        (
            Self::RESTART_ALL_CONTAINERS,
            "RestartAllContainersOnContainerExits",
        ),
        (
            Self::USER_NAMESPACES_WITH_HOST_NETWORK,
            "UserNamespacesHostNetworkSupport",
        ),
        (Self::BIND_MOUNT_OPTIONS, "VolumeBindMountOptions"),
        (
            Self::DEVICES_WITH_NODE_RESOURCES,
            "DRANodeAllocatableResources",
        ),
        (
            Self::DEVICES_WITHOUT_NODE_OPERATIONS,
            "DRAOptionalNodeOperations",
        ),
    ];

    pub fn those_set(features: impl IntoIterator<Item = (bool, Self)>) -> Self {
        let set = features.into_iter().filter(|(is_set, _)| *is_set);
        Self(set.fold(0, |all, (_, one)| all | one.0))
    }

    /// Each, with its name.
    pub fn all() -> impl Iterator<Item = (Self, &'static str)> {
        Self::NAMES.into_iter()
    }

    /// Those that a node with this list lacks. The device features are older than the list, so a node
    /// that declares nothing at all is not held to them.
    pub fn missing_from(declared: &[Name]) -> Self {
        let of_devices =
            Self(Self::DEVICES_WITH_NODE_RESOURCES.0 | Self::DEVICES_WITHOUT_NODE_OPERATIONS.0);
        Self::those_set(Self::all().map(|(feature, name)| {
            let is_excused = declared.is_empty() && feature.intersects(of_devices);
            (
                !is_excused && !declared.iter().any(|it| it == name),
                feature,
            )
        }))
    }

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        Self::all().filter_map(move |(feature, name)| self.intersects(feature).then_some(name))
    }

    /// The first that both have.
    pub fn first_shared(self, other: Self) -> Option<&'static str> {
        self.intersects(other)
            .then(|| Self(self.0 & other.0).names().next())?
    }
}
