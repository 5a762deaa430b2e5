//! Turns pods in Kubernetes' protobuf into JSON with only the fields that Muster reads.
//!
//! The API server encodes a pod many times faster as protobuf. Going through JSON keeps one decoder,
//! [`WirePod`](super::wire::WirePod), for the watch, for files and for servers that answer in JSON.

mod message;
mod schema;
#[cfg(test)]
mod tests;

use self::message::{Message, Value};
use self::schema::{Form, Schema};

/// For the `Accept` header.
pub const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";

const MAGIC: &[u8] = b"k8s\0";

/// Far above what etcd stores. A longer event is a corrupt length, and would be waited for in vain.
const MAX_EVENT_BYTES: usize = 64 << 20;

/// Why a reply cannot be read.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the reply is not valid protobuf")]
    Malformed,
    #[error("the reply is not valid protobuf")]
    Field(#[from] prost::DecodeError),
    #[error("the reply is of the unexpected kind {0:?}")]
    Kind(String),
    #[error("the reply has a time that is out of range")]
    Time(#[from] jiff::Error),
    #[error("cannot write the reply as JSON")]
    Json(#[from] serde_json::Error),
}

/// Of a Pod, a PodList or a Status.
pub fn to_json(reply: &[u8]) -> Result<Vec<u8>, Error> {
    let mut json = Json::default();
    json.envelope(reply)?;
    Ok(json.0)
}

/// Follows a watch, which may be split anywhere.
#[derive(Default)]
pub struct Events {
    unread: Vec<u8>,
}

impl Events {
    /// A line for each event that `chunk` completes.
    pub fn feed(&mut self, chunk: &[u8]) -> Result<Vec<u8>, Error> {
        self.unread.extend(chunk);
        let (mut rest, mut json) = (&self.unread[..], Json::default());
        while let Some((length, after)) = rest.split_first_chunk() {
            let length = u32::from_be_bytes(*length) as usize;
            if length > MAX_EVENT_BYTES {
                return Err(Error::Malformed);
            }
            let Some((event, after)) = after.split_at_checked(length) else {
                break;
            };
            json.event(&Message::read(event)?)?;
            rest = after;
        }
        self.unread.drain(..self.unread.len() - rest.len());
        Ok(json.0)
    }
}

/// Every value is followed by a comma, which closing its parent takes back.
#[derive(Default)]
struct Json(Vec<u8>);

impl Json {
    fn event(&mut self, event: &Message<'_>) -> Result<(), Error> {
        self.0.push(b'{');
        self.fields(event, &[(1, "type", Form::Text)])?;
        self.key("object");
        self.envelope(Message::read(event.one(2).bytes)?.one(1).bytes)?;
        self.0.extend(b"}\n");
        Ok(())
    }

    fn envelope(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let envelope = Message::read(bytes.strip_prefix(MAGIC).ok_or(Error::Malformed)?)?;
        let types = Message::read(envelope.one(1).bytes)?;
        let kind = types.one(2).bytes;
        let unexpected = || Error::Kind(String::from_utf8_lossy(kind).into());
        let schema = schema::of(kind).ok_or_else(unexpected)?;
        self.0.push(b'{');
        self.fields(&types, schema::TYPE)?;
        self.fields(&Message::read(envelope.one(2).bytes)?, schema)?;
        self.close(b'}');
        Ok(())
    }

    fn fields(&mut self, message: &Message<'_>, schema: Schema) -> Result<(), Error> {
        for &(tag, name, form) in schema {
            let always = matches!(form, Form::Items(_)).then(Value::default);
            let Some(last) = message.all(tag).last().or(always) else {
                continue;
            };
            match form {
                Form::Text | Form::Time if last.bytes.is_empty() => {}
                Form::Inline(schema) => self.fields(&Message::read(last.bytes)?, schema)?,
                _ => {
                    self.key(name);
                    self.value(form, last, &mut message.all(tag))?;
                }
            }
        }
        Ok(())
    }

    /// Lists and maps are made of `all` the values with the tag, and the other forms of the last.
    fn value(
        &mut self,
        form: Form,
        last: Value<'_>,
        all: &mut dyn Iterator<Item = Value<'_>>,
    ) -> Result<(), Error> {
        let first_field = || Ok::<_, Error>(Message::read(last.bytes)?.one(1));
        match form {
            Form::Text | Form::ExactText => self.text(last)?,
            Form::Quantity => self.text(first_field()?)?,
            Form::Number => serde_json::to_writer(&mut self.0, &last.number)?,
            Form::Flag => serde_json::to_writer(&mut self.0, &(last.number != 0))?,
            Form::Time => {
                let time = jiff::Timestamp::from_second(first_field()?.number)?;
                serde_json::to_writer(&mut self.0, &time)?;
            }
            Form::Object(schema) | Form::Inline(schema) => {
                self.0.push(b'{');
                self.fields(&Message::read(last.bytes)?, schema)?;
                self.close(b'}');
            }
            Form::List(form) | Form::Items(form) => {
                self.0.push(b'[');
                for item in all {
                    self.value(*form, item, &mut std::iter::empty())?;
                }
                self.close(b']');
            }
            Form::Map(form) => {
                self.0.push(b'{');
                for entry in all {
                    let entry = Message::read(entry.bytes)?;
                    self.text(entry.one(1))?;
                    self.0.push(b':');
                    self.value(*form, entry.one(2), &mut std::iter::empty())?;
                }
                self.close(b'}');
            }
        }
        self.0.push(b',');
        Ok(())
    }

    /// The schema's names need no escapes.
    fn key(&mut self, name: &str) {
        self.0.push(b'"');
        self.0.extend(name.as_bytes());
        self.0.extend(b"\":");
    }

    /// The server stores any bytes, and in JSON it too replaces those that are not UTF-8.
    fn text(&mut self, value: Value<'_>) -> serde_json::Result<()> {
        serde_json::to_writer(&mut self.0, &String::from_utf8_lossy(value.bytes))
    }

    fn close(&mut self, bracket: u8) {
        self.0.pop_if(|last| *last == b',');
        self.0.push(bracket);
    }
}
