//! The columns of an event, in the types that Delta has.

use super::errors::UNWRITABLE;
use crate::domain::{
    Context, Result,
    event::{Column, Type},
};
use arrow::{
    array::RecordBatch,
    compute::cast,
    datatypes::{DataType, TimeUnit},
};
use serde_json::{Value, json};

/// The table's schema, as the `schemaString` of its metadata.
pub(super) fn schema_string() -> String {
    let fields: Vec<_> = Column::ALL.iter().copied().map(field).collect();
    json!({"type": "struct", "fields": fields}).to_string()
}

fn field(column: Column) -> Value {
    let delta_type = match column.kind() {
        Type::Int => json!("long"),
        Type::Bool => json!("boolean"),
        Type::Time => json!("timestamp"),
        Type::Label | Type::Text | Type::Json => json!("string"),
        Type::List => json!({"type": "array", "elementType": "string", "containsNull": true}),
        Type::Map => json!({"type": "map", "keyType": "string", "valueType": "string", "valueContainsNull": true}),
    };
    json!({"name": column.name(), "type": delta_type, "nullable": column.is_optional(), "metadata": {}})
}

/// The Arrow type of Delta's `timestamp`. Delta has no other unit of time than microseconds.
pub(super) fn timestamp_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()))
}

/// Converts the times in a batch of events to Delta's unit.
pub(super) fn in_microseconds(batch: &RecordBatch) -> Result<RecordBatch> {
    let mut fields = Vec::new();
    for (column, array) in Column::ALL.iter().zip(batch.columns()) {
        let data_type = if column.kind() == Type::Time { timestamp_type() } else { array.data_type().clone() };
        let converted = cast(array, &data_type).or_failed(UNWRITABLE)?;
        fields.push((column.name(), converted, column.is_optional()));
    }
    RecordBatch::try_from_iter_with_nullable(fields).or_failed(UNWRITABLE)
}
