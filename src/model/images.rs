//! Container images, as far as they make one node better than another.

use std::hash::BuildHasher;

use super::Map;
use super::collections::count_one;

/// A count is published anew once it has moved by more than one in so many of the nodes.
const STEPS: u32 = 50;

/// A hash of an image's name. A collision costs no more than a wrong score.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImageId(u32);

impl ImageId {
    /// Runtimes report a name in full, where pods leave out Docker's registry and the tag `latest`.
    pub fn of(name: &str) -> Self {
        let short = name.strip_prefix("docker.io/").unwrap_or(name);
        let short = short.strip_prefix("library/").unwrap_or(short);
        let short = match short.split_once('@') {
            // A digest makes the tag irrelevant, and runtimes drop it.
            Some((_, digest)) => digest,
            None => short.strip_suffix(":latest").unwrap_or(short),
        };
        Self(foldhash::quality::FixedState::default().hash_one(short) as u32)
    }
}

/// The images on a node, each with its size in MiB: 8 bytes for each name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Images(Box<[(ImageId, u32)]>);

impl Images {
    pub fn mebibytes(&self, image: ImageId) -> Option<u32> {
        let at = self.0.binary_search_by_key(&image, |(id, _)| *id).ok()?;
        Some(self.0[at].1)
    }

    fn missing_from<'a>(&'a self, other: &'a Images) -> impl Iterator<Item = ImageId> {
        let ids = self.0.iter().map(|(id, _)| *id);
        ids.filter(|id| other.mebibytes(*id).is_none())
    }
}

impl FromIterator<(ImageId, u32)> for Images {
    fn from_iter<I: IntoIterator<Item = (ImageId, u32)>>(images: I) -> Self {
        let mut images: Vec<_> = images.into_iter().collect();
        images.sort_unstable();
        images.dedup_by_key(|(id, _)| *id);
        Self(images.into())
    }
}

/// A count, and its value as scores know it.
#[derive(Clone, Copy, Debug, Default)]
struct Rounded {
    exact: u32,
    published: u32,
}

impl Rounded {
    /// Returns whether the published value has changed.
    fn change(&mut self, arrives: bool, nodes: u32) -> bool {
        count_one(&mut self.exact, arrives);
        let is_due = self.exact.abs_diff(self.published) * STEPS > nodes;
        if is_due {
            self.published = self.exact;
        }
        is_due
    }
}

/// How many nodes have each image. The figures move in steps, since each move alters every node's score.
#[derive(Clone, Debug, Default)]
pub struct ImageSpread {
    nodes: Rounded,
    holders: Map<ImageId, Rounded>,
}

impl ImageSpread {
    /// The share of the nodes that have the image.
    pub fn share(&self, image: ImageId) -> f64 {
        let holders = self.holders.get(&image).map_or(0, |count| count.published);
        (f64::from(holders) / f64::from(self.nodes.published.max(1))).min(1.0)
    }

    /// Follows a node, which does not exist where it is `None`. Returns whether any share has moved.
    pub(super) fn replace(&mut self, old: Option<&Images>, new: Option<&Images>) -> bool {
        let mut moved = old.is_some() != new.is_some()
            && self.nodes.change(new.is_some(), self.nodes.exact)
            && !self.holders.is_empty();
        let none = Images::default();
        let (old, new) = (old.unwrap_or(&none), new.unwrap_or(&none));
        for (these, others, arrives) in [(old, new, false), (new, old, true)] {
            for image in these.missing_from(others) {
                let count = self.holders.entry(image).or_default();
                moved |= count.change(arrives, self.nodes.exact);
                if count.exact == 0 {
                    self.holders.remove(&image);
                }
            }
        }
        moved
    }
}
