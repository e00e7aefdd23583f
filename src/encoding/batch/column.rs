//! Downcasts an Arrow array once, so that reading a row needs no dynamic dispatch.

use crate::domain::event::{Cell, Type};
use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, Int64Array, StringArray, StringViewArray},
    buffer::{NullBuffer, OffsetBuffer},
    compute::cast,
    datatypes::{DataType, Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType, TimestampMillisecondType},
};

/// The values of one column.
#[derive(Clone)]
pub(super) enum ColumnData {
    /// The column was not read, or is null in every row.
    Absent,
    Int(Int64Array),
    /// Times, in milliseconds.
    Time(Int64Array),
    Bool(BooleanArray),
    /// Text for which each row holds a key, which is an index into the distinct values.
    Dictionary {
        keys: Int32Array,
        values: StringArray,
    },
    /// Text in Arrow's view layout.
    View(StringViewArray),
    /// Text in Arrow's plain layout.
    Plain(StringArray),
    Nested(Nested),
}

/// A column of lists or of maps.
#[derive(Clone)]
pub(super) struct Nested {
    /// Where each row starts and ends in `items`.
    offsets: OffsetBuffer<i32>,
    nulls: Option<NullBuffer>,
    /// The items of all the lists, or the keys of all the maps.
    items: StringArray,
    /// The value for each key, if this is a column of maps.
    map_values: Option<StringArray>,
}

impl ColumnData {
    /// Gives `None` if the array's type cannot hold a field of this kind.
    pub(super) fn from_array(array: &ArrayRef, kind: Type) -> Option<Self> {
        match kind {
            Type::Int => read_ints(array).map(Self::Int),
            Type::Bool => array.as_boolean_opt().cloned().map(Self::Bool),
            Type::Time => read_times(array).map(Self::Time),
            Type::Label | Type::Text | Type::Json => read_texts(array),
            Type::List => read_lists(array).map(Self::Nested),
            Type::Map => read_maps(array).map(Self::Nested),
        }
    }
}

impl Nested {
    #[inline]
    pub(super) fn is_empty(&self, index: usize) -> bool {
        self.offsets[index] == self.offsets[index + 1]
    }

    #[inline]
    pub(super) fn cell(&self, index: usize) -> Cell<'_> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(index)) {
            return Cell::Null;
        }
        let start = self.offsets[index] as usize;
        let end = self.offsets[index + 1] as usize;
        match &self.map_values {
            Some(values) => Cell::Map((start..end).map(|at| (self.items.value(at), values.value(at))).collect()),
            None => Cell::List((start..end).map(|at| self.items.value(at)).collect()),
        }
    }
}

fn read_ints(array: &ArrayRef) -> Option<Int64Array> {
    if !array.data_type().is_integer() {
        return None;
    }
    let widened = cast(array, &DataType::Int64).ok()?;
    Some(widened.as_primitive::<Int64Type>().clone())
}

fn read_times(array: &ArrayRef) -> Option<Int64Array> {
    // Other tools write times in microseconds when they rewrite a file.
    if let DataType::Timestamp(TimeUnit::Microsecond, _) = array.data_type() {
        let micros = array.as_primitive::<TimestampMicrosecondType>();
        return Some(micros.unary(micros_to_millis));
    }
    let millis = array.as_primitive_opt::<TimestampMillisecondType>()?;
    Some(millis.reinterpret_cast())
}

/// Every recorded time is a whole millisecond, so any other time was altered. Rounding would hide that. It becomes a
/// time that no event has, which makes the event fail its hash.
fn micros_to_millis(micros: i64) -> i64 {
    const ALTERED_TIME: i64 = -1;
    if micros % 1000 == 0 { micros / 1000 } else { ALTERED_TIME }
}

fn read_texts(array: &ArrayRef) -> Option<ColumnData> {
    match array.data_type() {
        DataType::Dictionary(..) => {
            let dictionary = array.as_dictionary_opt::<Int32Type>()?;
            let values = dictionary.values().as_string_opt()?;
            Some(ColumnData::Dictionary { keys: dictionary.keys().clone(), values: values.clone() })
        }
        DataType::Utf8View => Some(ColumnData::View(array.as_string_view().clone())),
        _ => array.as_string_opt().cloned().map(ColumnData::Plain),
    }
}

fn read_lists(array: &ArrayRef) -> Option<Nested> {
    let lists = array.as_list_opt::<i32>()?;
    let items = strings_without_nulls(lists.values())?;
    Some(Nested { offsets: lists.offsets().clone(), nulls: lists.nulls().cloned(), items, map_values: None })
}

fn read_maps(array: &ArrayRef) -> Option<Nested> {
    let maps = array.as_map_opt()?;
    let keys = strings_without_nulls(maps.keys())?;
    let values = strings_without_nulls(maps.values())?;
    Some(Nested {
        offsets: maps.offsets().clone(),
        nulls: maps.nulls().cloned(),
        items: keys,
        map_values: Some(values),
    })
}

fn strings_without_nulls(array: &ArrayRef) -> Option<StringArray> {
    let strings = array.as_string_opt::<i32>()?;
    if strings.null_count() > 0 {
        return None;
    }
    Some(strings.clone())
}
