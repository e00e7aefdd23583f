//! A run of events as Arrow columns, read in place.

use crate::domain::{
    Context, Error, Result,
    event::{Cell, Column, Event, Row, Seq, SeqRanges, Type},
    time::Time,
};
use arrow::{
    array::{
        Array, ArrayRef, AsArray, BooleanArray, Int32Array, Int64Array, ListBuilder, MapBuilder, MapFieldNames,
        RecordBatch, StringArray, StringBuilder, StringViewArray, TimestampMillisecondArray,
    },
    buffer::{NullBuffer, OffsetBuffer},
    compute::cast,
    datatypes::{
        DataType, Field, Int32Type, Int64Type, Schema, TimeUnit, TimestampMicrosecondType, TimestampMillisecondType,
    },
};
use std::sync::Arc;

/// The archive's columns for these events.
pub fn to_arrow<R: Row>(events: &[R]) -> RecordBatch {
    let arrays: Vec<_> = Column::ALL.iter().map(|column| array(events, *column)).collect();
    let field = |(column, array): (&Column, &ArrayRef)| {
        Field::new(column.name(), array.data_type().clone(), column.is_optional())
    };
    let schema = Schema::new(Column::ALL.iter().zip(&arrays).map(field).collect::<Vec<_>>());
    RecordBatch::try_new(Arc::new(schema), arrays).expect("whole events fill every required column")
}

fn array<R: Row>(events: &[R], column: Column) -> ArrayRef {
    let (rows, cells) = (events.iter(), events.iter().map(|event| event.cell(column)));
    match column.kind() {
        Type::Int => Arc::new(rows.map(|event| event.int(column)).collect::<Int64Array>()),
        Type::Bool => Arc::new(
            cells.map(|cell| if let Cell::Bool(flag) = cell { Some(flag) } else { None }).collect::<BooleanArray>(),
        ),
        Type::Time => Arc::new(
            rows.map(|event| Some(event.time(column)?.0)).collect::<TimestampMillisecondArray>().with_timezone("UTC"),
        ),
        Type::Label | Type::Text | Type::Json => {
            Arc::new(rows.map(|event| event.text(column)).collect::<StringArray>())
        }
        Type::List => {
            let mut lists =
                ListBuilder::new(StringBuilder::new()).with_field(Field::new("element", DataType::Utf8, true));
            lists.extend(
                cells.map(|cell| if let Cell::List(items) = cell { Some(items.into_iter().map(Some)) } else { None }),
            );
            Arc::new(lists.finish())
        }
        Type::Map => {
            let names = MapFieldNames { entry: "key_value".into(), key: "key".into(), value: "value".into() };
            let mut maps = MapBuilder::new(Some(names), StringBuilder::new(), StringBuilder::new());
            for cell in cells {
                let pairs = if let Cell::Map(pairs) = &cell { &pairs[..] } else { &[] };
                for (key, value) in pairs {
                    maps.keys().append_value(key);
                    maps.values().append_value(value);
                }
                maps.append(cell != Cell::Null).expect("keys and values are added in pairs");
            }
            Arc::new(maps.finish())
        }
    }
}

#[derive(Clone)]
enum Values {
    /// Not read, or null throughout.
    None,
    Int(Int64Array),
    Time(Int64Array),
    Bool(BooleanArray),
    Dictionary(Int32Array, StringArray),
    View(StringViewArray),
    Plain(StringArray),
    /// Offsets, which rows are there, the items or keys, and a map's values.
    Nested(OffsetBuffer<i32>, Option<NullBuffer>, StringArray, Option<StringArray>),
}

/// Consecutive events of one chain. Columns that were not read are null.
#[derive(Clone)]
pub struct Batch {
    columns: Vec<Values>,
    rows: std::ops::Range<usize>,
    /// Events whose inputs are erased, though their bytes may still be there.
    hidden: Option<Arc<SeqRanges>>,
}

impl Batch {
    pub fn new(record: &RecordBatch) -> Result<Self> {
        let read = |column: &Column| match record.column_by_name(column.name()) {
            Some(array) if array.null_count() < array.len() => values(array, column.kind()).ok_or_else(|| {
                Error::damaged(format!("the column `{column}` has the wrong type, {}", array.data_type()))
            }),
            _ => Ok(Values::None),
        };
        Ok(Self {
            columns: Column::ALL.iter().map(read).collect::<Result<_>>()?,
            rows: 0..record.num_rows(),
            hidden: None,
        })
    }

    pub fn of_events(events: &[Event]) -> Result<Self> {
        Self::new(&to_arrow(events)).or_failed("cannot lay events out in columns")
    }

    pub fn hiding(self, erased: &Arc<SeqRanges>) -> Self {
        Self { hidden: (!erased.0.is_empty()).then(|| erased.clone()), ..self }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// False if the column is null throughout.
    pub fn has(&self, column: Column) -> bool {
        !matches!(self.columns[column as usize], Values::None)
    }

    /// Whether a `memo` of the column would mostly be reused.
    pub fn has_few(&self, column: Column) -> bool {
        matches!(&self.columns[column as usize], Values::Dictionary(_, values) if values.len() * 8 < self.len())
    }

    /// Drops `skip` rows, then keeps at most `keep`.
    pub fn narrow(&mut self, skip: usize, keep: usize) {
        self.rows.start = (self.rows.start + skip).min(self.rows.end);
        self.rows.end = self.rows.end.min(self.rows.start.saturating_add(keep));
    }

    pub fn row(&self, index: usize) -> BatchRow<'_> {
        BatchRow { batch: self, index: self.rows.start + index }
    }

    pub fn rows(&self) -> impl DoubleEndedIterator<Item = BatchRow<'_>> {
        self.rows.clone().map(|index| BatchRow { batch: self, index })
    }

    /// How many rows at the start are numbered `first`, `first + 1` and so on.
    pub fn numbered_from(&self, first: Seq) -> usize {
        match &self.columns[Column::Seq as usize] {
            Values::Int(seqs) if seqs.null_count() == 0 => {
                seqs.values()[self.rows.clone()].iter().zip(first..).take_while(|(seq, wanted)| *seq == wanted).count()
            }
            _ => self.rows().zip(first..).take_while(|(row, seq)| row.seq() == *seq).count(),
        }
    }

    /// Clears the flag of each row whose text fails the test, which runs once for each distinct value that is reached.
    pub fn sift(&self, flags: &mut [bool], column: Column, mut test: impl FnMut(Option<&str>) -> bool) {
        let Values::Dictionary(keys, values) = &self.columns[column as usize] else {
            return flags.iter_mut().zip(self.rows()).for_each(|(flag, row)| *flag = *flag && test(row.text(column)));
        };
        let (mut known, mut null) = (vec![None; values.len()], None);
        for ((flag, key), index) in flags.iter_mut().zip(&keys.values()[self.rows.clone()]).zip(self.rows.clone()) {
            *flag = *flag
                && match keys.is_valid(index) {
                    true => *known[*key as usize].get_or_insert_with(|| test(Some(values.value(*key as usize)))),
                    false => *null.get_or_insert_with(|| test(None)),
                };
        }
    }

    /// Each row's `at` in milliseconds, if all have one.
    pub fn times(&self) -> Option<&[i64]> {
        let Values::Time(times) = &self.columns[Column::At as usize] else { return None };
        (times.null_count() == 0).then(|| &times.values()[self.rows.clone()])
    }

    /// A function of a text column that is worked out once for each distinct value, where the file lists them.
    pub fn memo<T, F: FnMut(Option<&str>) -> T>(&self, column: Column, compute: F) -> Memo<T, F> {
        let distinct =
            if let Values::Dictionary(_, values) = &self.columns[column as usize] { values.len() } else { 0 };
        Memo { column, compute, known: (0..=distinct).map(|_| None).collect() }
    }
}

fn values(array: &ArrayRef, kind: Type) -> Option<Values> {
    let strings = |array: &ArrayRef| array.as_string_opt::<i32>().filter(|items| items.null_count() == 0).cloned();
    Some(match (kind, array.data_type()) {
        (Type::Int, number) if number.is_integer() => {
            Values::Int(cast(array, &DataType::Int64).ok()?.as_primitive::<Int64Type>().clone())
        }
        (Type::Bool, _) => Values::Bool(array.as_boolean_opt()?.clone()),
        // Other tools rewrite times in microseconds. One that is no whole millisecond was changed.
        (Type::Time, DataType::Timestamp(TimeUnit::Microsecond, _)) => Values::Time(
            array
                .as_primitive::<TimestampMicrosecondType>()
                .unary(|micros| if micros % 1000 == 0 { micros / 1000 } else { -1 }),
        ),
        (Type::Time, _) => Values::Time(array.as_primitive_opt::<TimestampMillisecondType>()?.reinterpret_cast()),
        (Type::List, _) => {
            let lists = array.as_list_opt::<i32>()?;
            Values::Nested(lists.offsets().clone(), lists.nulls().cloned(), strings(lists.values())?, None)
        }
        (Type::Map, _) => {
            let maps = array.as_map_opt()?;
            Values::Nested(
                maps.offsets().clone(),
                maps.nulls().cloned(),
                strings(maps.keys())?,
                Some(strings(maps.values())?),
            )
        }
        (Type::Int, _) => return None,
        (_, DataType::Dictionary(..)) => {
            let dictionary = array.as_dictionary_opt::<Int32Type>()?;
            Values::Dictionary(dictionary.keys().clone(), dictionary.values().as_string_opt()?.clone())
        }
        (_, DataType::Utf8View) => Values::View(array.as_string_view().clone()),
        _ => Values::Plain(array.as_string_opt()?.clone()),
    })
}

pub struct Memo<T, F> {
    column: Column,
    compute: F,
    /// By dictionary key. The last place is for null, or for each value in turn of a column that has no dictionary.
    known: Vec<Option<T>>,
}

impl<T, F: FnMut(Option<&str>) -> T> Memo<T, F> {
    #[inline(always)]
    pub fn get(&mut self, row: &BatchRow) -> &T {
        let mut compute = || (self.compute)(row.text(self.column));
        match &row.batch.columns[self.column as usize] {
            Values::Dictionary(keys, values) => {
                let key = if keys.is_valid(row.index) { keys.value(row.index) as usize } else { values.len() };
                self.known[key].get_or_insert_with(compute)
            }
            Values::None => self.known[0].get_or_insert_with(compute),
            _ => {
                let last = self.known.len() - 1;
                self.known[last].insert(compute())
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct BatchRow<'a> {
    batch: &'a Batch,
    index: usize,
}

impl Row for BatchRow<'_> {
    #[inline]
    fn cell(&self, column: Column) -> Cell<'_> {
        let index = self.index;
        match &self.batch.columns[column as usize] {
            Values::None => Cell::Null,
            Values::Int(numbers) if numbers.is_valid(index) => Cell::Int(numbers.value(index)),
            Values::Time(times) if times.is_valid(index) => Cell::Time(Time(times.value(index))),
            Values::Bool(flags) if flags.is_valid(index) => Cell::Bool(flags.value(index)),
            Values::Nested(offsets, present, items, values)
                if present.as_ref().is_none_or(|present| present.is_valid(index)) =>
            {
                let range = offsets[index] as usize..offsets[index + 1] as usize;
                match values {
                    Some(values) => Cell::Map(range.map(|at| (items.value(at), values.value(at))).collect()),
                    None => Cell::List(range.map(|at| items.value(at)).collect()),
                }
            }
            _ => self.text(column).map_or(Cell::Null, Cell::Text),
        }
    }

    #[inline(always)]
    fn text(&self, column: Column) -> Option<&str> {
        if let (Some(hidden), Column::Args | Column::Context | Column::ModelOutput) = (&self.batch.hidden, column)
            && hidden.contains(self.seq())
        {
            return None;
        }
        let index = self.index;
        match &self.batch.columns[column as usize] {
            Values::Dictionary(keys, values) => keys.is_valid(index).then(|| values.value(keys.value(index) as usize)),
            Values::View(texts) => texts.is_valid(index).then(|| texts.value(index)),
            Values::Plain(texts) => texts.is_valid(index).then(|| texts.value(index)),
            _ => None,
        }
    }

    #[inline]
    fn int(&self, column: Column) -> Option<i64> {
        let Values::Int(numbers) = &self.batch.columns[column as usize] else { return None };
        numbers.is_valid(self.index).then(|| numbers.value(self.index))
    }

    #[inline]
    fn time(&self, column: Column) -> Option<Time> {
        let Values::Time(times) = &self.batch.columns[column as usize] else { return None };
        times.is_valid(self.index).then(|| Time(times.value(self.index)))
    }

    #[inline]
    fn enforced(&self) -> bool {
        !matches!(&self.batch.columns[Column::Enforced as usize], Values::Bool(flags) if flags.is_valid(self.index) && !flags.value(self.index))
    }
}
