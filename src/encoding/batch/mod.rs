//! Reads consecutive events from Arrow columns, in place.

mod column;
mod write;

pub use write::to_arrow;

use crate::domain::{
    Context, Error, Result,
    event::{Cell, Column, Event, Row, Seq, SeqRanges},
    time::Time,
};
use arrow::array::{Array, Int64Array, RecordBatch};
use column::ColumnData;
use std::{iter, ops::Range, sync::Arc};

/// A `Memo` pays off when a column has more than this many rows for each distinct value.
const ROWS_PER_MEMO_ENTRY: usize = 8;

/// Consecutive events of one chain. A column that was not read is null in every row.
#[derive(Clone)]
pub struct Batch {
    /// One entry for each of `Column::ALL`.
    columns: Vec<ColumnData>,
    /// The part of the columns that this batch covers.
    rows: Range<usize>,
    /// The events whose inputs are erased. Their inputs read as null, even if the columns still hold them.
    erased: Option<Arc<SeqRanges>>,
}

impl Batch {
    pub fn new(record: &RecordBatch) -> Result<Self> {
        let columns = Column::ALL.iter().map(|&column| read_column(record, column)).collect::<Result<_>>()?;
        Ok(Self { columns, rows: 0..record.num_rows(), erased: None })
    }

    pub fn of_events(events: &[Event]) -> Result<Self> {
        Self::new(&to_arrow(events)).or_failed("cannot lay events out in columns")
    }

    /// Events of which only the `seq` is known.
    pub(crate) fn of_seqs(seqs: Range<Seq>) -> Self {
        let seqs = Int64Array::from_iter_values(seqs);
        let rows = 0..seqs.len();
        let mut columns = vec![ColumnData::Absent; Column::ALL.len()];
        columns[Column::Seq as usize] = ColumnData::Int(seqs);
        Self { columns, rows, erased: None }
    }

    /// Takes these columns from another batch of the same rows.
    pub(crate) fn add_columns(&mut self, columns: &[Column], other: &Self) {
        for &column in columns {
            self.columns[column as usize] = other.data(column).clone();
        }
    }

    /// The same batch, in which the inputs of the `erased` events read as null.
    pub fn hiding(self, erased: &Arc<SeqRanges>) -> Self {
        let erased = if erased.0.is_empty() { None } else { Some(erased.clone()) };
        Self { erased, ..self }
    }

    #[inline(always)]
    fn data(&self, column: Column) -> &ColumnData {
        &self.columns[column as usize]
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Whether the column may hold a value. If this is false, the column is null in every row.
    pub fn has(&self, column: Column) -> bool {
        !matches!(self.data(column), ColumnData::Absent)
    }

    /// Whether the column has so few distinct values that a `memo` of it would mostly reuse its results.
    pub fn has_few(&self, column: Column) -> bool {
        match self.data(column) {
            ColumnData::Dictionary { values, .. } => values.len() * ROWS_PER_MEMO_ENTRY < self.len(),
            _ => false,
        }
    }

    /// The dictionary of a column, which may have values that no row has. A column without one gives nothing.
    pub(crate) fn distinct(&self, column: Column) -> impl Iterator<Item = &str> {
        let dictionary = match self.data(column) {
            ColumnData::Dictionary { values, .. } => Some(values),
            _ => None,
        };
        dictionary.into_iter().flatten().flatten()
    }

    /// Drops the first `skip` rows, and then keeps at most `keep`.
    pub fn narrow(&mut self, skip: usize, keep: usize) {
        let start = self.rows.end.min(self.rows.start + skip);
        let end = self.rows.end.min(start.saturating_add(keep));
        self.rows = start..end;
    }

    pub fn row(&self, index: usize) -> BatchRow<'_> {
        BatchRow { batch: self, index: self.rows.start + index }
    }

    pub fn rows(&self) -> impl DoubleEndedIterator<Item = BatchRow<'_>> {
        self.rows.clone().map(|index| BatchRow { batch: self, index })
    }

    /// How many rows at the start are numbered `first`, `first + 1` and so on.
    pub fn numbered_from(&self, first: Seq) -> usize {
        if let ColumnData::Int(column) = self.data(Column::Seq)
            && column.null_count() == 0
        {
            let seqs = &column.values()[self.rows.clone()];
            return seqs.iter().zip(first..).take_while(|(seq, expected)| *seq == expected).count();
        }
        self.rows().zip(first..).take_while(|(row, expected)| row.seq() == *expected).count()
    }

    /// Clears the flag of each row whose text in `column` fails the test.
    ///
    /// A row whose flag is already clear is not tested. On a dictionary column, no value is tested twice.
    pub fn sift(&self, flags: &mut [bool], column: Column, mut test: impl FnMut(Option<&str>) -> bool) {
        let ColumnData::Dictionary { keys, values } = self.data(column) else {
            for (flag, row) in flags.iter_mut().zip(self.rows()) {
                *flag = *flag && test(row.text(column));
            }
            return;
        };
        let mut result_by_key = vec![None; values.len()];
        let mut result_for_null = None;
        let row_keys = keys.values()[self.rows.clone()].iter().zip(self.rows.clone());
        for (flag, (&key, index)) in flags.iter_mut().zip(row_keys) {
            if !*flag {
                continue;
            }
            let key = key as usize;
            *flag = if keys.is_valid(index) {
                *result_by_key[key].get_or_insert_with(|| test(Some(values.value(key))))
            } else {
                *result_for_null.get_or_insert_with(|| test(None))
            };
        }
    }

    /// Clears the flag of each row that does not have this number in `column`.
    pub(crate) fn sift_number(&self, flags: &mut [bool], column: Column, number: i64) {
        match self.data(column) {
            ColumnData::Int(numbers) => {
                for (flag, index) in flags.iter_mut().zip(self.rows.clone()) {
                    *flag &= numbers.values()[index] == number;
                }
                if let Some(nulls) = numbers.nulls() {
                    for (flag, index) in flags.iter_mut().zip(self.rows.clone()) {
                        *flag &= nulls.is_valid(index);
                    }
                }
            }
            _ => flags.fill(false),
        }
    }

    /// Clears the flag of each row that has an item in this column of lists or maps.
    pub(crate) fn sift_empty(&self, flags: &mut [bool], column: Column) {
        let ColumnData::Nested(nested) = self.data(column) else { return };
        for (flag, index) in flags.iter_mut().zip(self.rows.clone()) {
            *flag &= nested.is_empty(index);
        }
    }

    /// Each row's `at` in milliseconds, if every row has one.
    pub fn times(&self) -> Option<&[i64]> {
        match self.data(Column::At) {
            ColumnData::Time(times) if times.null_count() == 0 => Some(&times.values()[self.rows.clone()]),
            _ => None,
        }
    }

    /// Wraps a function of a text column. On a dictionary column, it is computed once for each distinct value.
    pub fn memo<T, F: FnMut(Option<&str>) -> T>(&self, column: Column, compute: F) -> Memo<T, F> {
        let distinct_values = match self.data(column) {
            ColumnData::Dictionary { values, .. } => values.len(),
            _ => 0,
        };
        let results = iter::repeat_with(|| None).take(distinct_values + 1).collect();
        Memo { column, compute, results }
    }
}

fn read_column(record: &RecordBatch, column: Column) -> Result<ColumnData> {
    let Some(array) = record.column_by_name(column.name()) else {
        return Ok(ColumnData::Absent);
    };
    if array.null_count() >= array.len() {
        return Ok(ColumnData::Absent);
    }
    ColumnData::from_array(array, column.kind())
        .ok_or_else(|| Error::damaged(format!("the column `{column}` has the wrong type, {}", array.data_type())))
}

/// A function of one text column, with its results so far. Use it only on rows of the batch that made it.
pub struct Memo<T, F> {
    column: Column,
    compute: F,
    /// The result for each dictionary key, followed by the result for null. A column that has no dictionary has just
    /// one entry, which holds the latest result.
    results: Vec<Option<T>>,
}

impl<T, F: FnMut(Option<&str>) -> T> Memo<T, F> {
    #[inline(always)]
    pub fn get(&mut self, row: &BatchRow) -> &T {
        let mut compute = || (self.compute)(row.text(self.column));
        match row.batch.data(self.column) {
            ColumnData::Dictionary { keys, values } => {
                let entry = if keys.is_valid(row.index) { keys.value(row.index) as usize } else { values.len() };
                self.results[entry].get_or_insert_with(compute)
            }
            ColumnData::Absent => self.results[0].get_or_insert_with(compute),
            _ => {
                let last = self.results.len() - 1;
                self.results[last].insert(compute())
            }
        }
    }
}

/// One event of a batch.
#[derive(Clone, Copy)]
pub struct BatchRow<'a> {
    batch: &'a Batch,
    /// The row's index in the columns, which may start before the batch does.
    index: usize,
}

impl<'a> BatchRow<'a> {
    /// As `text`, but the text lasts as long as the batch.
    #[inline(always)]
    pub(crate) fn lasting_text(&self, column: Column) -> Option<&'a str> {
        if self.is_erased(column) {
            return None;
        }
        let index = self.index;
        match self.batch.data(column) {
            ColumnData::Dictionary { keys, values } if keys.is_valid(index) => {
                Some(values.value(keys.value(index) as usize))
            }
            ColumnData::View(texts) if texts.is_valid(index) => Some(texts.value(index)),
            ColumnData::Plain(texts) if texts.is_valid(index) => Some(texts.value(index)),
            _ => None,
        }
    }

    #[inline(always)]
    fn is_erased(&self, column: Column) -> bool {
        let Some(erased) = &self.batch.erased else { return false };
        matches!(column, Column::Args | Column::Context | Column::ModelOutput) && erased.contains(self.seq())
    }
}

// The methods after `cell` override the trait's defaults for speed: they read a column without building a `Cell`.
impl Row for BatchRow<'_> {
    #[inline]
    fn cell(&self, column: Column) -> Cell<'_> {
        let index = self.index;
        match self.batch.data(column) {
            ColumnData::Absent => Cell::Null,
            ColumnData::Int(numbers) if numbers.is_valid(index) => Cell::Int(numbers.value(index)),
            ColumnData::Time(times) if times.is_valid(index) => Cell::Time(Time(times.value(index))),
            ColumnData::Bool(flags) if flags.is_valid(index) => Cell::Bool(flags.value(index)),
            ColumnData::Nested(nested) => nested.cell(index),
            _ => self.text(column).map_or(Cell::Null, Cell::Text),
        }
    }

    #[inline(always)]
    fn text(&self, column: Column) -> Option<&str> {
        self.lasting_text(column)
    }

    #[inline]
    fn int(&self, column: Column) -> Option<i64> {
        match self.batch.data(column) {
            ColumnData::Int(numbers) if numbers.is_valid(self.index) => Some(numbers.value(self.index)),
            _ => None,
        }
    }

    #[inline]
    fn time(&self, column: Column) -> Option<Time> {
        match self.batch.data(column) {
            ColumnData::Time(times) if times.is_valid(self.index) => Some(Time(times.value(self.index))),
            _ => None,
        }
    }

    #[inline]
    fn enforced(&self) -> bool {
        match self.batch.data(Column::Enforced) {
            ColumnData::Bool(flags) if flags.is_valid(self.index) => flags.value(self.index),
            _ => true,
        }
    }
}
