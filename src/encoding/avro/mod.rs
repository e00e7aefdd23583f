//! Records on the topics: Avro's single-object encoding, with the schemas in schemas/.

mod direct;

use crate::domain::{
    Context, Error, Result, Tenant,
    event::Event,
    json,
    message::{Answer, Decision, SourceOffset, Status, Submission},
    proposal::TOOL_CALL,
    time::Time,
};
use apache_avro::{Schema, rabin::Rabin, reader::datum::GenericDatumReader, writer::datum::GenericDatumWriter};
use direct::Datum;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::sync::LazyLock;

pub const MAGIC: [u8; 2] = [0xC3, 0x01];

pub struct Codec {
    name: &'static str,
    header: Vec<u8>,
    writer: GenericDatumWriter<'static>,
    reader: GenericDatumReader<'static>,
}

impl Codec {
    fn new(name: &'static str, schema: &str) -> Self {
        // A length in a hostile record must not reserve more than a record can hold.
        apache_avro::util::max_allocation_bytes(16 << 20);
        // The library leaves a logical type's braces in its canonical form. The specification, and other libraries, do not.
        let plain =
            Schema::parse_str(&schema.replace(r#"{"type": "long", "logicalType": "timestamp-millis"}"#, r#""long""#));
        let fingerprint = plain.expect("the schemas are part of the build").fingerprint::<Rabin>().bytes;
        let schema = Box::leak(Box::new(Schema::parse_str(schema).expect("the schemas are part of the build")));
        Self {
            name,
            header: [&MAGIC[..], &fingerprint].concat(),
            writer: GenericDatumWriter::builder(schema).human_readable(false).build().expect("the schema stands alone"),
            reader: GenericDatumReader::builder(schema).human_readable(false).build().expect("the schema stands alone"),
        }
    }

    fn start(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(1536);
        out.extend(&self.header);
        out
    }

    fn read<T>(&self, bytes: &[u8], get: impl FnOnce(&mut &[u8]) -> Option<T>) -> Result<T> {
        let name = self.name;
        let mut datum = bytes.strip_prefix(&self.header[..]).ok_or_else(|| {
            Error::damaged(format!("the record lacks the Avro single-object header of schemas/{name}; encode it with that schema, or upgrade precedent"))
        })?;
        get(&mut datum)
            .filter(|_| datum.is_empty())
            .ok_or_else(|| Error::damaged(format!("the record does not fit schemas/{name}")))
    }

    /// Whether the bytes are an Avro record of some other schema, as a later version may write one.
    pub(crate) fn is_of_another_schema(&self, bytes: &[u8]) -> bool {
        bytes.starts_with(&MAGIC) && bytes.len() >= self.header.len() && !bytes.starts_with(&self.header)
    }

    /// Encodes through the library, by the schema.
    pub fn encode(&self, record: &impl Serialize) -> Result<Vec<u8>> {
        let mut out = self.start();
        self.writer.write_ser(&mut out, record).or_failed(format_args!("cannot encode a record as {}", self.name))?;
        Ok(out)
    }

    pub fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        // The library's message may quote the record, which may hold a value to mask.
        self.read(bytes, |datum| self.reader.read_deser(datum).ok())
    }
}

pub trait Record: Serialize + DeserializeOwned {
    fn codec() -> &'static Codec;

    fn encode(&self) -> Result<Vec<u8>> {
        Self::codec().encode(self)
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        Self::codec().decode(bytes)
    }
}

macro_rules! records {
    ($($type:ty = $file:literal $(as $direct:ident)?,)+) => {$(
        impl Record for $type {
            fn codec() -> &'static Codec {
                static CODEC: LazyLock<Codec> = LazyLock::new(|| Codec::new($file, include_str!(concat!("../../../schemas/", $file))));
                &CODEC
            }
            $(
                fn encode(&self) -> Result<Vec<u8>> {
                    let mut out = Self::codec().start();
                    $direct::put(self, &mut out);
                    Ok(out)
                }

                fn decode(bytes: &[u8]) -> Result<Self> {
                    Self::codec().read(bytes, $direct::get)
                }
            )?
        }
    )+};
}

records! {
    Request = "request.avsc",
    Submission = "submission.avsc" as Datum,
    Event = "event.avsc" as Datum,
    FleetAnswer = "answer.avsc" as Datum,
    Rejected = "rejected.avsc",
    Reply = "reply.avsc" as Datum,
    Setting = "setting.avsc",
    State = "state.avsc",
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub id: Option<String>,
    pub tenant: Option<String>,
    pub agent: String,
    pub model: Option<String>,
    pub on_behalf_of: Option<String>,
    pub session: Option<String>,
    pub action: String,
    pub target: Option<String>,
    pub environment: Option<String>,
    pub project: Option<String>,
    pub args: Option<String>,
    pub context: Option<String>,
    pub model_output: Option<String>,
    pub time: Option<Time>,
}

impl Request {
    /// The same proposal as JSON, so that both forms pass one set of checks.
    pub fn into_json(mut self) -> Result<String> {
        let inputs = [("args", self.args.take()), ("context", self.context.take())];
        let mut text = serde_json::to_string(&self).or_input("the request cannot be read")?;
        for (name, input) in inputs {
            let stored = json::compact(input.as_deref().unwrap_or("null"))
                .map_err(|error| error.at(format_args!("in `{name}`")))?;
            // Quotes inside strings are escaped, so this text can only be the key itself; the last is ours.
            let hole = format!(",\"{name}\":null");
            let at = text.rfind(&hole).unwrap_or_default() + hole.len();
            text.replace_range(at - "null".len()..at, &stored);
        }
        Ok(text)
    }
}

/// A request in any of the schemas that were ever published, as JSON.
pub(crate) fn request_as_json(bytes: &[u8]) -> Result<String> {
    static SECOND: LazyLock<Codec> =
        LazyLock::new(|| Codec::new("request-2.avsc", include_str!("../../../schemas/request-2.avsc")));
    if !bytes.starts_with(&SECOND.header) {
        return Request::decode(bytes)?.into_json();
    }
    // The second schema is the first followed by `tool_call`.
    let (request, is_tool_call) = SECOND.read(bytes, |datum| {
        let request: Request = Request::codec().reader.read_deser(datum).ok()?;
        Some((request, bool::get(datum)?))
    })?;
    let fields = request.into_json()?;
    let flag = is_tool_call.to_string();
    let members = json::Json(&fields).entries().chain([(TOOL_CALL.into(), json::Json(&flag))]);
    let mut text = String::new();
    json::write_object(&mut text, members, |value, out| out.push_str(value.0));
    Ok(text)
}

/// What an agent reads on the answers topic.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename = "Answer")]
pub struct FleetAnswer {
    pub request: SourceOffset,
    pub id: Option<String>,
    pub tenant: Option<Tenant>,
    #[serde(with = "serde_bytes")]
    pub correlation: Vec<u8>,
    pub status: Status,
    pub decision: Option<Decision>,
    pub error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Rejected {
    pub request: SourceOffset,
    pub tenant: Option<Tenant>,
    pub cause: String,
    pub recorded_at: Time,
    #[serde(with = "serde_bytes")]
    pub record: Vec<u8>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reply {
    #[serde(with = "serde_bytes")]
    pub correlation: Vec<u8>,
    pub answer: Answer,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Setting {
    pub value: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct State {
    pub generation: i64,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}
