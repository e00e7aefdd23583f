//! Adapts the Parquet decoder: chooses the Arrow types that it produces, and turns its panics into errors.

use crate::domain::{
    Context, Result,
    event::{Column, Type},
    panics,
};
use arrow::datatypes::{DataType, FieldRef, Schema};
use parquet::{
    arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions},
    errors::ParquetError,
    file::metadata::ParquetMetaData,
};
use std::{panic::AssertUnwindSafe, sync::Arc};

/// Runs the decoder on the file at `url`. The decoder can panic on damaged bytes, so a panic is reported like any
/// other reason for the file to be unreadable.
pub(super) fn guarded<T>(url: &str, decode: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    let decoded = match panics::catch_expected(AssertUnwindSafe(decode)) {
        Ok(decoded) => decoded,
        Err(_) => Err(ParquetError::General("invalid encoding".to_owned())),
    };
    decoded.or_damaged(format_args!("{url} is unreadable"))
}

/// Makes the decoder read text as views of the page, or as keys of the dictionary, so that no text is copied.
pub(super) fn with_zero_copy_text(footer: ParquetMetaData) -> Result<ArrowReaderMetadata, ParquetError> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let inferred = ArrowReaderMetadata::try_new(Arc::new(footer), options)?;
    with_types(&inferred, |field| {
        if *field.data_type() != DataType::Utf8 {
            return None;
        }
        let is_label = Column::named(field.name()).is_some_and(|column| column.kind() == Type::Label);
        if is_label {
            Some(DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8)))
        } else {
            Some(DataType::Utf8View)
        }
    })
}

/// Makes the decoder read the columns in `names` as views, where it would have built a dictionary.
pub(super) fn without_dictionaries(
    metadata: &ArrowReaderMetadata,
    names: &[&str],
) -> Result<ArrowReaderMetadata, ParquetError> {
    with_types(metadata, |field| match field.data_type() {
        DataType::Dictionary(..) if names.contains(&field.name().as_str()) => Some(DataType::Utf8View),
        _ => None,
    })
}

/// The same metadata with other Arrow types. A field for which `new_type` returns `None` keeps its type.
fn with_types(
    metadata: &ArrowReaderMetadata,
    new_type: impl Fn(&FieldRef) -> Option<DataType>,
) -> Result<ArrowReaderMetadata, ParquetError> {
    let retype = |field: &FieldRef| match new_type(field) {
        Some(data_type) => Arc::new(field.as_ref().clone().with_data_type(data_type)),
        None => field.clone(),
    };
    let fields: Vec<FieldRef> = metadata.schema().fields().iter().map(retype).collect();
    let schema = Schema::new_with_metadata(fields, metadata.schema().metadata().clone());
    let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
    ArrowReaderMetadata::try_new(metadata.metadata().clone(), options)
}
