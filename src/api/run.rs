//! The value of the run annotation, on a PodGroup of another project.

use serde::{Deserialize, Serialize};

use crate::model::RunRecord;

/// Stored on users' objects, so later releases must keep reading it.
#[derive(Serialize, Deserialize)]
#[serde(remote = "RunRecord", rename_all = "camelCase")]
struct Fields {
    number: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    minimum: Option<u32>,
    succeeded: u32,
    succeeded_deleted: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    whole_start: Option<u32>,
    #[serde(skip)]
    rollbacks: u32,
}

#[derive(Serialize, Deserialize)]
struct Annotation(#[serde(with = "Fields")] RunRecord);

pub fn encode(record: RunRecord) -> String {
    serde_json::to_string(&Annotation(record)).unwrap_or_default()
}

pub fn decode(text: &str) -> Option<RunRecord> {
    serde_json::from_str(text)
        .ok()
        .map(|Annotation(record)| record)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_stays_as_it_is() {
        let stored =
            r#"{"number":2,"minimum":4,"succeeded":3,"succeededDeleted":1,"wholeStart":5}"#;
        let record = decode(stored).unwrap();
        assert_eq!(
            (record.number, record.succeeded, record.succeeded_deleted),
            (2, 3, 1)
        );
        assert_eq!(encode(record), stored);
    }
}
