//! What Muster keeps in a request's `status.provisioningClassDetails`.
//!
//! It is stored in users' objects, so later releases must keep reading it.

use std::collections::BTreeMap;

use super::names::MUSTER;
use crate::model::{BookedPlace, BookingRecord};

/// `muster` on each request that Muster has accepted.
const ACCEPTED_BY: &str = "scheduling.muster.dev/accepted-by";

/// The bound consumers of each pod set, as in `2,0`.
const CONSUMED: &str = "scheduling.muster.dev/consumed";

/// The places of each pod set by its index, as in `0:a,b*2;1:c`. No node's name has these signs.
const PLACES: &str = "scheduling.muster.dev/places";

/// The CRD's limit for one value.
const MAX_VALUE_BYTES: usize = 32_768;

pub type Details = BTreeMap<String, String>;

pub fn is_accepted_by_muster(details: &Details) -> bool {
    details.get(ACCEPTED_BY).is_some_and(|who| who == MUSTER)
}

/// Sets Muster's keys, and leaves any others.
pub fn encode(record: &BookingRecord, details: &mut Details) {
    let consumed: Vec<_> = record.consumed.iter().map(u32::to_string).collect();
    for (key, value) in [
        (ACCEPTED_BY, MUSTER.into()),
        (CONSUMED, consumed.join(",")),
        (PLACES, encode_places(&record.places)),
    ] {
        if value.is_empty() {
            details.remove(key);
        } else {
            details.insert(key.into(), value);
        }
    }
}

/// Ends with the last place that fits whole.
fn encode_places(places: &[BookedPlace]) -> String {
    let (mut text, mut current_set) = (String::new(), None);
    for place in places {
        let lead = match current_set.replace(place.pod_set) {
            Some(set) if set == place.pod_set => ",".into(),
            Some(_) => format!(";{}:", place.pod_set),
            None => format!("{}:", place.pod_set),
        };
        let entry = match place.count {
            1 => format!("{lead}{}", place.node),
            count => format!("{lead}{}*{count}", place.node),
        };
        if text.len() + entry.len() > MAX_VALUE_BYTES {
            break;
        }
        text += &entry;
    }
    text
}

/// What cannot be read is left out, and so is planned anew.
pub fn decode(details: &Details) -> BookingRecord {
    let parts = |key, sign| {
        details
            .get(key)
            .into_iter()
            .flat_map(move |v| v.split(sign))
    };
    let pod_sets = parts(PLACES, ';').filter_map(|set| {
        let (index, places) = set.split_once(':')?;
        let index = index.parse().ok()?;
        Some(
            places
                .split(',')
                .filter_map(move |p| decode_place(index, p)),
        )
    });
    BookingRecord {
        consumed: (parts(CONSUMED, ',').map(|count| count.parse().unwrap_or(0))).collect(),
        places: pod_sets.flatten().collect(),
    }
}

fn decode_place(pod_set: usize, text: &str) -> Option<BookedPlace> {
    let (node, count) = text.split_once('*').unwrap_or((text, "1"));
    Some(BookedPlace {
        pod_set,
        node: Some(node).filter(|node| !node.is_empty())?.into(),
        count: count.parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(pod_set: usize, node: &str, count: u32) -> BookedPlace {
        BookedPlace {
            pod_set,
            node: node.into(),
            count,
        }
    }

    fn details(pairs: &[(&str, &str)]) -> Details {
        pairs.iter().map(|&(k, v)| (k.into(), v.into())).collect()
    }

    #[test]
    fn the_stored_form_stays_as_it_is() {
        let record = BookingRecord {
            consumed: vec![2, 0],
            places: vec![place(0, "a", 1), place(0, "b.c", 2), place(1, "a", 1)],
        };
        let mut stored = details(&[("theirs", "kept")]);
        encode(&record, &mut stored);
        let expected = [
            ("theirs", "kept"),
            ("scheduling.muster.dev/accepted-by", "muster"),
            ("scheduling.muster.dev/consumed", "2,0"),
            ("scheduling.muster.dev/places", "0:a,b.c*2;1:a"),
        ];
        assert_eq!(stored, details(&expected));
        assert_eq!(decode(&stored), record);

        encode(&BookingRecord::default(), &mut stored);
        assert_eq!(stored, details(&expected[..2]));
        assert_eq!(decode(&stored), BookingRecord::default());
    }

    #[test]
    fn a_long_list_is_cut_between_two_places() {
        let record = BookingRecord {
            consumed: vec![0],
            places: Vec::from_iter((0..5000).map(|i| place(0, &format!("node-{i}"), 16))),
        };
        let mut stored = Details::new();
        encode(&record, &mut stored);
        assert!((MAX_VALUE_BYTES - 13..=MAX_VALUE_BYTES).contains(&stored[PLACES].len()));
        assert!(record.places.starts_with(&decode(&stored).places));
    }

    #[test]
    fn nonsense_is_skipped() {
        let record = decode(&details(&[(CONSUMED, "x,3"), (PLACES, "a;x:b;1:,c*-1,d")]));
        assert_eq!(record.consumed, [0, 3]);
        assert_eq!(record.places, [place(1, "d", 1)]);
    }
}
