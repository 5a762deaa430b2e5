//! The names of images, which are hashed as they are read and never kept.

use serde::de::Visitor;
use serde::{Deserialize, Deserializer};

use crate::model::{ImageId, Images};

#[derive(Clone, Copy, Debug, Default)]
pub struct ImageName(pub ImageId);

impl<'de> Deserialize<'de> for ImageName {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Hasher;

        impl Visitor<'_> for Hasher {
            type Value = ImageName;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("the name of an image")
            }

            fn visit_str<E>(self, name: &str) -> Result<ImageName, E> {
                Ok(ImageName(ImageId::of(name)))
            }
        }

        from.deserialize_str(Hasher)
    }
}

/// An entry of a node's `status.images`.
#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeImage {
    #[serde(deserialize_with = "super::meta::or_default")]
    names: Vec<ImageName>,
    size_bytes: i64,
}

pub fn images(entries: &[NodeImage]) -> Images {
    let sized = entries.iter().flat_map(|entry| {
        let mebibytes = u32::try_from(entry.size_bytes.max(0) >> 20).unwrap_or(u32::MAX);
        entry.names.iter().map(move |name| (name.0, mebibytes))
    });
    sized.collect()
}
