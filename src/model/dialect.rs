//! The PodGroups of other projects.

use super::Name;

/// An API whose PodGroups Muster serves beside its own.
///
/// Two APIs can each have a group of the same name, so the model knows such a group by a qualified
/// one: `scheduling.volcano.sh/train`. No object's own name has a slash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Dialect {
    Native,
    Coscheduling,
    Volcano,
}

impl Dialect {
    pub const ALL: [Self; 3] = [Self::Native, Self::Coscheduling, Self::Volcano];

    pub fn api_group(self) -> &'static str {
        match self {
            Self::Native => "scheduling.k8s.io",
            Self::Coscheduling => "scheduling.x-k8s.io",
            Self::Volcano => "scheduling.volcano.sh",
        }
    }

    pub fn qualify(self, name: &str) -> Name {
        smol_str::format_smolstr!("{}/{name}", self.api_group())
    }

    /// The dialect of a group of that name. `None` for one of Muster's own.
    pub fn of(name: &str) -> Option<Self> {
        let (group, _) = name.split_once('/')?;
        Self::ALL.into_iter().find(|own| own.api_group() == group)
    }

    /// The name that the API server knows a group by.
    pub fn unqualified(name: &str) -> &str {
        name.split_once('/').map_or(name, |(_, own)| own)
    }
}
