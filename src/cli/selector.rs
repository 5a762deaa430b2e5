//! Reads a label selector, as `kubectl --selector` takes it.

use crate::model::{Name, Operator, Requirement};

#[derive(Clone, Debug)]
pub struct Selector {
    /// For the API server.
    pub text: String,
    pub requirements: Vec<Requirement>,
}

pub fn parse(text: &str) -> Result<Selector, String> {
    let mut in_set = false;
    let terms = text.split(|c| {
        in_set = c == '(' || (in_set && c != ')');
        c == ',' && !in_set
    });
    let read = |term: &str| {
        requirement(term.trim()).ok_or_else(|| {
            format!("{term:?} is none of KEY, !KEY, KEY=VALUE, KEY!=VALUE, KEY in (A,B) and KEY notin (A,B)")
        })
    };
    Ok(Selector {
        requirements: terms.map(read).collect::<Result<_, _>>()?,
        text: text.into(),
    })
}

fn requirement(term: &str) -> Option<Requirement> {
    let one = |text| Some(vec![value(text)?]);
    let (name, operator) = if let Some(name) = term.strip_prefix('!') {
        (name, Operator::DoesNotExist)
    } else if let Some((name, text)) = term.split_once("!=") {
        (name, Operator::NotIn(one(text)?))
    } else if let Some((name, text)) = term.split_once("==").or(term.split_once('=')) {
        (name, Operator::In(one(text)?))
    } else if let Some((head, set)) = term.split_once('(') {
        let values = set.strip_suffix(')')?.split(',').map(value);
        match head.trim_end().rsplit_once(' ')? {
            (name, "in") => (name, Operator::In(values.collect::<Option<_>>()?)),
            (name, "notin") => (name, Operator::NotIn(values.collect::<Option<_>>()?)),
            _ => return None,
        }
    } else {
        (term, Operator::Exists)
    };
    let key = key(name.trim())?;
    Some(Requirement { key, operator })
}

fn key(text: &str) -> Option<Name> {
    let (domain, name) = text.split_once('/').unwrap_or(("none", text));
    let is_domain = domain.len() <= 253
        && (domain.split('.')).all(|part| is_word(part, "-") && part == part.to_lowercase());
    (is_domain && name.len() <= 63 && is_word(name, "-_.")).then(|| text.into())
}

fn value(text: &str) -> Option<Name> {
    let text = text.trim();
    (text.is_empty() || (text.len() <= 63 && is_word(text, "-_."))).then(|| text.into())
}

/// Letters and digits, with any of `inner` between them.
fn is_word(text: &str, inner: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || inner.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read() {
        let text = "a, !b,example.com/c=1,d == 2,e!=3, f in (4, 5),g notin(6),h=";
        let names = |names: &[&str]| names.iter().map(Name::new).collect();
        let expected = [
            ("a", Operator::Exists),
            ("b", Operator::DoesNotExist),
            ("example.com/c", Operator::In(names(&["1"]))),
            ("d", Operator::In(names(&["2"]))),
            ("e", Operator::NotIn(names(&["3"]))),
            ("f", Operator::In(names(&["4", "5"]))),
            ("g", Operator::NotIn(names(&["6"]))),
            ("h", Operator::In(names(&[""]))),
        ];
        let expected = expected.map(|(key, operator)| Requirement {
            key: key.into(),
            operator,
        });
        assert_eq!(parse(text).unwrap().requirements, expected);
    }

    #[test]
    fn what_the_api_server_would_refuse_is_refused() {
        for text in [
            "", "a,", "a=b=c", "a b", "a in (b", "a of (b)", "=b", "A/b", "!a=b", "a=-",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
