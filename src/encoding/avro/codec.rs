//! Encodes and decodes the records of one schema. A record is a header that names its schema, followed by the datum.

use crate::domain::{Context, Error, Result};
use apache_avro::{
    Schema, rabin::Rabin, reader::datum::GenericDatumReader, util::max_allocation_bytes,
    writer::datum::GenericDatumWriter,
};
use serde::{Serialize, de::DeserializeOwned};

/// The first two bytes of every record in the single-object encoding.
pub const MAGIC: [u8; 2] = [0xC3, 0x01];

/// The most that the library may allocate for one value. Without a limit, a false length in a hostile record could
/// reserve far more memory than any record can hold.
const ALLOCATION_BYTES_MAX: usize = 16 << 20;
/// Enough for most records.
const RECORD_CAPACITY: usize = 1536;

/// The encoder and decoder for one schema.
pub struct Codec {
    /// The name of the schema's file in schemas/.
    name: &'static str,
    /// `MAGIC`, followed by the schema's fingerprint.
    header: Vec<u8>,
    writer: GenericDatumWriter<'static>,
    reader: GenericDatumReader<'static>,
}

impl Codec {
    /// Each codec is built once and lives as long as the process, so this leaks the parsed schema.
    pub(super) fn new(name: &'static str, schema_json: &str) -> Self {
        max_allocation_bytes(ALLOCATION_BYTES_MAX);
        let header = [&MAGIC[..], &fingerprint(schema_json)].concat();
        let schema: &'static Schema = Box::leak(Box::new(parse_schema(schema_json)));
        let writer = GenericDatumWriter::builder(schema).human_readable(false).build();
        let reader = GenericDatumReader::builder(schema).human_readable(false).build();
        Self {
            name,
            header,
            writer: writer.expect("the schema stands alone"),
            reader: reader.expect("the schema stands alone"),
        }
    }

    /// A buffer that holds the header, to which the caller appends the datum.
    pub(super) fn start_record(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(RECORD_CAPACITY);
        out.extend(&self.header);
        out
    }

    /// Whether the bytes start with this schema's header.
    pub(super) fn has_header(&self, bytes: &[u8]) -> bool {
        bytes.starts_with(&self.header)
    }

    /// Whether the bytes are an Avro record of some other schema, such as a later version may write.
    pub(crate) fn is_of_another_schema(&self, bytes: &[u8]) -> bool {
        bytes.starts_with(&MAGIC) && bytes.len() >= self.header.len() && !self.has_header(bytes)
    }

    /// Encodes a record with the library, which follows the schema.
    pub fn encode(&self, record: &impl Serialize) -> Result<Vec<u8>> {
        let mut out = self.start_record();
        self.writer.write_ser(&mut out, record).or_failed(format_args!("cannot encode a record as {}", self.name))?;
        Ok(out)
    }

    /// Decodes a record with the library, which follows the schema.
    pub fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        self.decode_with(bytes, |datum| self.read_datum(datum))
    }

    /// Checks the header, and decodes the rest with `read`, which must consume all of it.
    pub(super) fn decode_with<T>(&self, bytes: &[u8], read: impl FnOnce(&mut &[u8]) -> Option<T>) -> Result<T> {
        let name = self.name;
        let Some(mut datum) = bytes.strip_prefix(self.header.as_slice()) else {
            return Err(Error::damaged(format!(
                "the record lacks the Avro single-object header of schemas/{name}; encode it with that schema, or upgrade precedent"
            )));
        };
        match read(&mut datum) {
            Some(record) if datum.is_empty() => Ok(record),
            _ => Err(Error::damaged(format!("the record does not fit schemas/{name}"))),
        }
    }

    /// Reads one datum from the start of `bytes` with the library, and advances past it.
    pub(super) fn read_datum<T: DeserializeOwned>(&self, bytes: &mut &[u8]) -> Option<T> {
        // The library's error is dropped because it may quote the record, which may hold a value to mask.
        self.reader.read_deser(bytes).ok()
    }
}

fn parse_schema(json: &str) -> Schema {
    Schema::parse_str(json).expect("the schemas are part of the build")
}

/// The fingerprint of a schema as the Avro specification defines it.
///
/// The library leaves the braces of a logical type in the canonical form that it hashes, whereas the specification and
/// other libraries do not. So the logical type is replaced by its plain type first.
fn fingerprint(schema_json: &str) -> Vec<u8> {
    let plain_json = schema_json.replace(r#"{"type": "long", "logicalType": "timestamp-millis"}"#, r#""long""#);
    parse_schema(&plain_json).fingerprint::<Rabin>().bytes
}

/// A type that has a schema in schemas/.
pub trait Record: Serialize + DeserializeOwned {
    fn codec() -> &'static Codec;

    fn encode(&self) -> Result<Vec<u8>> {
        Self::codec().encode(self)
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        Self::codec().decode(bytes)
    }
}
