//! JSON values that follow each other, as `jq` prints them, in a form that a YAML parser takes.

use std::io::{self, BufRead, Read};

/// Puts `---` between the objects and arrays of an input that is JSON from its first byte.
///
/// Each value keeps its line, unless it begins on the line where the last one ended.
pub struct Separated<R> {
    input: R,
    scanner: Scanner,
    /// What is left to give of a separator.
    pending: &'static [u8],
}

impl<R> Separated<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            scanner: Scanner::default(),
            pending: &[],
        }
    }
}

impl<R: BufRead> Read for Separated<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.pending.is_empty() {
            let available = self.input.fill_buf()?;
            let bytes = &available[..available.len().min(buffer.len())];
            let count;
            (count, self.pending) = self.scanner.scan(bytes);
            if count > 0 {
                buffer[..count].copy_from_slice(&bytes[..count]);
                self.input.consume(count);
                return Ok(count);
            }
        }
        self.pending.read(buffer)
    }
}

#[derive(Clone, Copy, Default)]
enum Place {
    /// Before a value that needs no separator.
    #[default]
    Start,
    InValue,
    InString,
    AfterBackslash,
    AfterValue {
        at_line_start: bool,
    },
    /// The rest is passed on as it is, since quotes and brackets mean other things in YAML.
    NotJson,
}

#[derive(Default)]
struct Scanner {
    place: Place,
    depth: usize,
}

impl Scanner {
    /// How many of the bytes come before the next separator, and that separator if one is due.
    fn scan(&mut self, bytes: &[u8]) -> (usize, &'static [u8]) {
        for (index, byte) in bytes.iter().enumerate() {
            self.place = match (self.place, byte) {
                (Place::NotJson, _) => break,
                (Place::AfterValue { at_line_start }, b'{' | b'[') => {
                    self.place = Place::Start;
                    let separator = if at_line_start { "--- " } else { "\n--- " };
                    return (index, separator.as_bytes());
                }
                (Place::AfterValue { .. }, _) if byte.is_ascii_whitespace() => Place::AfterValue {
                    at_line_start: *byte == b'\n',
                },
                (Place::Start, _) if byte.is_ascii_whitespace() => Place::Start,
                (Place::Start | Place::InValue, b'{' | b'[') => {
                    self.depth += 1;
                    Place::InValue
                }
                (Place::InValue, b'}' | b']') => {
                    self.depth -= 1;
                    match self.depth {
                        0 => Place::AfterValue {
                            at_line_start: false,
                        },
                        _ => Place::InValue,
                    }
                }
                (Place::InValue, b'"') | (Place::AfterBackslash, _) => Place::InString,
                (Place::InValue, _) if is_unquoted_json(*byte) => Place::InValue,
                (Place::InString, b'"') => Place::InValue,
                (Place::InString, b'\\') => Place::AfterBackslash,
                (Place::InString, _) => Place::InString,
                _ => Place::NotJson,
            };
        }
        (bytes.len(), &[])
    }
}

/// White space, punctuation, or part of a number, `true`, `false` or `null`.
fn is_unquoted_json(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte.is_ascii_digit() || b":,+-.Eaeflnrstu".contains(&byte)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_json_values_are_separated_however_the_input_is_cut() {
        let unchanged = |text| (text, text);
        for (input, expected) in [
            (
                "{\"a\":1}\n{}\r\n\n[null]\n",
                "{\"a\":1}\n--- {}\r\n\n--- [null]\n",
            ),
            (" {\"a\":[{},{}]}{} {}", " {\"a\":[{},{}]}\n--- {} \n--- {}"),
            (
                r#"{"}{\"}{":"\\"}{}"#,
                concat!(r#"{"}{\"}{":"\\"}"#, "\n--- {}"),
            ),
            unchanged(""),
            unchanged("{}\n---\n{}\n"),
            unchanged("{a: '}{'}"),
            unchanged("a: |\n  {}\n  {}\n"),
            unchanged("{}}{}"),
        ] {
            for size in [1, 3, 4096] {
                let chunks = io::BufReader::with_capacity(size, input.as_bytes());
                let output = io::read_to_string(Separated::new(chunks)).unwrap();
                assert_eq!(output, expected, "in chunks of {size}");
            }
        }
    }
}
