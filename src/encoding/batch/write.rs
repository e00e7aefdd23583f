//! Lays events out as Arrow columns.

use crate::domain::event::{Cell, Column, Row, Type};
use arrow::{
    array::{
        Array, ArrayRef, BooleanArray, Int64Array, ListArray, ListBuilder, MapArray, MapBuilder, MapFieldNames,
        RecordBatch, StringArray, StringBuilder, TimestampMillisecondArray,
    },
    datatypes::{DataType, Field, Schema},
};
use std::sync::Arc;

/// The events in the archive's schema, with one column for each field.
pub fn to_arrow<R: Row>(events: &[R]) -> RecordBatch {
    let mut fields = Vec::with_capacity(Column::ALL.len());
    let mut arrays = Vec::with_capacity(Column::ALL.len());
    for &column in Column::ALL {
        let array = column_array(events, column);
        fields.push(Field::new(column.name(), array.data_type().clone(), column.is_optional()));
        arrays.push(array);
    }
    let schema = Arc::new(Schema::new(fields));
    RecordBatch::try_new(schema, arrays).expect("whole events fill every required column")
}

fn column_array<R: Row>(events: &[R], column: Column) -> ArrayRef {
    match column.kind() {
        Type::Int => Arc::new(int_array(events, column)),
        Type::Bool => Arc::new(bool_array(events, column)),
        Type::Time => Arc::new(time_array(events, column)),
        Type::Label | Type::Text | Type::Json => Arc::new(text_array(events, column)),
        Type::List => Arc::new(list_array(events, column)),
        Type::Map => Arc::new(map_array(events, column)),
    }
}

fn int_array<R: Row>(events: &[R], column: Column) -> Int64Array {
    events.iter().map(|event| event.int(column)).collect()
}

fn bool_array<R: Row>(events: &[R], column: Column) -> BooleanArray {
    let flag_of = |event: &R| match event.cell(column) {
        Cell::Bool(flag) => Some(flag),
        _ => None,
    };
    events.iter().map(flag_of).collect()
}

fn time_array<R: Row>(events: &[R], column: Column) -> TimestampMillisecondArray {
    let millis_of = |event: &R| event.time(column).map(|time| time.0);
    let times: TimestampMillisecondArray = events.iter().map(millis_of).collect();
    times.with_timezone("UTC")
}

fn text_array<R: Row>(events: &[R], column: Column) -> StringArray {
    events.iter().map(|event| event.text(column)).collect()
}

fn list_array<R: Row>(events: &[R], column: Column) -> ListArray {
    // `element` is the name that the Parquet specification gives to a list's items.
    let item_field = Field::new("element", DataType::Utf8, true);
    let mut lists = ListBuilder::new(StringBuilder::new()).with_field(item_field);
    for event in events {
        match event.cell(column) {
            Cell::List(items) => lists.append_value(items.into_iter().map(Some)),
            _ => lists.append_null(),
        }
    }
    lists.finish()
}

fn map_array<R: Row>(events: &[R], column: Column) -> MapArray {
    // These are the names that the Parquet specification gives to a map's parts.
    let names = MapFieldNames { entry: "key_value".into(), key: "key".into(), value: "value".into() };
    let mut maps = MapBuilder::new(Some(names), StringBuilder::new(), StringBuilder::new());
    for event in events {
        let cell = event.cell(column);
        if let Cell::Map(pairs) = &cell {
            for (key, value) in pairs {
                maps.keys().append_value(key);
                maps.values().append_value(value);
            }
        }
        let is_present = cell != Cell::Null;
        maps.append(is_present).expect("keys and values are added in pairs");
    }
    maps.finish()
}
