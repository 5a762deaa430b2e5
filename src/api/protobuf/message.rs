//! One level of a protobuf message, read without its schema.

use prost::encoding::{WireType, decode_key, decode_varint};
use smallvec::SmallVec;

use super::Error;

/// What is absent reads as zero or empty, as in protobuf.
#[derive(Clone, Copy, Default)]
pub struct Value<'a> {
    pub number: i64,
    pub bytes: &'a [u8],
}

pub struct Message<'a>(SmallVec<[(u32, Value<'a>); 32]>);

impl<'a> Message<'a> {
    pub fn read(mut rest: &'a [u8]) -> Result<Self, Error> {
        let mut fields = SmallVec::new();
        while !rest.is_empty() {
            let (tag, wire_type) = decode_key(&mut rest)?;
            let (number, length) = match wire_type {
                WireType::Varint => (decode_varint(&mut rest)?.cast_signed(), 0),
                WireType::LengthDelimited => (0, prost::decode_length_delimiter(&mut rest)?),
                WireType::ThirtyTwoBit => (0, 4),
                WireType::SixtyFourBit => (0, 8),
                WireType::StartGroup | WireType::EndGroup => return Err(Error::Malformed),
            };
            let bytes = rest.split_off(..length).ok_or(Error::Malformed)?;
            fields.push((tag, Value { number, bytes }));
        }
        Ok(Self(fields))
    }

    pub fn all(&self, tag: u32) -> impl Iterator<Item = Value<'a>> {
        let tagged = self.0.iter().filter(move |field| field.0 == tag);
        tagged.map(|field| field.1)
    }

    pub fn one(&self, tag: u32) -> Value<'a> {
        self.all(tag).last().unwrap_or_default()
    }
}
