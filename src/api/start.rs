//! The value of the start annotation.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{HeldRecord, Name, StartRecord, Time, Uid};

/// Stored on users' pods, so later releases must keep reading it.
#[derive(Serialize, Deserialize)]
struct Annotation {
    group: Name,
    run: u32,
    start: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    minimum: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    next: Option<Name>,
    #[serde(default, rename = "nextRole", skip_serializing_if = "Option::is_none")]
    next_role: Option<Name>,
    #[serde(default, rename = "heldUntil", skip_serializing_if = "Option::is_none")]
    held_until: Option<Timestamp>,
    #[serde(default, rename = "heldOn", skip_serializing_if = "Vec::is_empty")]
    held_on: Vec<Name>,
}

pub fn encode(record: &StartRecord) -> String {
    let annotation = Annotation {
        group: record.group.0.clone(),
        run: record.run,
        start: record.start,
        minimum: record.minimum,
        next: record.next.clone().map(|uid| uid.0),
        next_role: record.next_role.clone().map(|uid| uid.0),
        held_until: (record.held.as_ref())
            .map(|it| Timestamp::from_millisecond(it.until.0).unwrap_or(Timestamp::MAX)),
        held_on: record
            .held
            .iter()
            .flat_map(|it| it.nodes.iter().cloned())
            .collect(),
    };
    serde_json::to_string(&annotation).unwrap_or_default()
}

/// A value that cannot be read proves nothing, like none at all.
pub fn decode(text: &str) -> Option<StartRecord> {
    let Annotation {
        group,
        run,
        start,
        minimum,
        next,
        next_role,
        held_until,
        held_on,
    } = serde_json::from_str(text).ok()?;
    Some(StartRecord {
        group: Uid(group),
        run,
        minimum,
        start,
        next: next.map(Uid),
        next_role: next_role.map(Uid),
        held: held_until.map(|until| HeldRecord {
            until: Time(until.as_millisecond()),
            nodes: held_on.into(),
        }),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_stays_as_it_is() {
        let stored = r#"{"group":"g","run":2,"start":1,"minimum":3,"next":"p","nextRole":"q"}"#;
        let record = StartRecord {
            group: Uid("g".into()),
            run: 2,
            minimum: Some(3),
            start: 1,
            next: Some(Uid("p".into())),
            next_role: Some(Uid("q".into())),
            held: None,
        };
        assert_eq!(encode(&record), stored);
        assert_eq!(decode(stored), Some(record.clone()));
        assert_eq!(decode("yes"), None);

        let held = Some(HeldRecord {
            until: Time(60_000),
            nodes: ["n".into()].into(),
        });
        let staged = StartRecord { held, ..record };
        let stored = stored.replace(
            '}',
            r#","heldUntil":"1970-01-01T00:01:00Z","heldOn":["n"]}"#,
        );
        assert_eq!((encode(&staged), decode(&stored)), (stored, Some(staged)));
    }
}
