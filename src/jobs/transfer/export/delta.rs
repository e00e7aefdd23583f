//! The log of a Delta table: what it holds, and adding a commit. Other programs may compact and clean the table.

use super::{UNWRITABLE, lake::contended};
use crate::domain::{
    Context, Error, Result, Tenant,
    event::{Column, Seq, Type},
};
use crate::storage::{archive::Store, keys, now};
use arrow::{
    array::{Array, AsArray, RecordBatch},
    datatypes::{DataType, Int64Type, TimeUnit},
};
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

const LOG: &str = "_delta_log";
const TABLE_NAME: &str = "precedent";
/// Starts the `appId` of the transaction that holds a chain's last exported `seq`.
const APP: &str = "precedent/";

pub(super) struct Table<'a> {
    store: &'a Store,
    /// The number of the next commit.
    version: u64,
    is_ours: bool,
    /// The last exported `seq` of each chain.
    pub reached: BTreeMap<Tenant, Seq>,
    /// The files that are part of the table, each with whether another program has marked rows of it as deleted.
    pub files: BTreeMap<String, bool>,
}

impl<'a> Table<'a> {
    /// Reads the log from its last checkpoint on, or starts a table.
    pub fn open(store: &'a Store) -> Result<Self> {
        let mut table = Self { store, version: 0, is_ours: false, reached: BTreeMap::new(), files: BTreeMap::new() };
        let (commits, checkpoint) = list_log(store)?;
        if let Some((version, parts)) = checkpoint {
            parts.iter().try_for_each(|part| table.read_checkpoint(part))?;
            table.version = version + 1;
        }
        for version in commits.range(table.version..) {
            if *version != table.version {
                return Err(Error::failed(format!(
                    "{} lacks {}, so what it holds cannot be told; export to a new folder",
                    store.url,
                    table.commit_name()
                )));
            }
            table.read_commit()?;
        }
        if table.version == 0 {
            table.create()?;
        } else if !table.is_ours {
            return Err(Error::input(format!(
                "{} is another program's Delta table; export to a new folder",
                store.url
            )));
        }
        Ok(table)
    }

    fn create(&mut self) -> Result<()> {
        let metadata = json!({
            "id": uuid()?,
            "name": TABLE_NAME,
            "format": {"provider": "parquet", "options": {}},
            "schemaString": delta_schema(),
            "partitionColumns": [],
            "configuration": {},
            "createdTime": now().0,
        });
        self.commit(&[
            json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}),
            json!({"metaData": metadata}),
        ])
    }

    fn read_commit(&mut self) -> Result<()> {
        let name = self.commit_name();
        let text = self.store.get(&name)?.unwrap_or_default();
        let actions: Result<Vec<Value>, _> = serde_json::Deserializer::from_slice(&text).into_iter().collect();
        self.apply(&actions.or_damaged(&name)?);
        Ok(())
    }

    /// Takes in the actions of the next commit.
    fn apply(&mut self, actions: &[Value]) {
        // One commit may remove a file and add it again, in either order.
        for path in actions.iter().filter_map(|action| action["remove"]["path"].as_str()) {
            self.files.remove(path);
        }
        for action in actions {
            self.is_ours |= action["metaData"]["name"] == TABLE_NAME;
            if let Some((app, version)) = action["txn"]["appId"].as_str().zip(action["txn"]["version"].as_i64()) {
                self.note_transaction(app, version);
            }
            if let Some(path) = action["add"]["path"].as_str() {
                self.files.insert(path.to_owned(), !action["add"]["deletionVector"].is_null());
            }
        }
        self.version += 1;
    }

    fn note_transaction(&mut self, app: &str, version: i64) {
        if let Some(tenant) = app.strip_prefix(APP).and_then(|name| name.parse().ok()) {
            self.reached.insert(tenant, version);
        }
    }

    /// A checkpoint is Parquet with one action a row, and a column for each kind of action.
    fn read_checkpoint(&mut self, name: &str) -> Result<()> {
        let bytes = self.store.get(name)?.unwrap_or_default();
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let reader =
            ParquetRecordBatchReaderBuilder::try_new_with_options(bytes, options).and_then(|builder| builder.build());
        for batch in reader.or_damaged(name)? {
            let batch = batch.or_damaged(name)?;
            for row in 0..batch.num_rows() {
                let field = |action: &str, field: &str| {
                    let actions =
                        batch.column_by_name(action)?.as_struct_opt().filter(|actions| actions.is_valid(row))?;
                    actions.column_by_name(field).filter(|values| values.is_valid(row))
                };
                let text = |action, name| Some(field(action, name)?.as_string_opt::<i32>()?.value(row));
                if text("sidecar", "path").is_some() {
                    return Err(Error::failed(format!(
                        "{name} has sidecar files, which are not read; export to a new folder"
                    )));
                }
                self.is_ours |= text("metaData", "name") == Some(TABLE_NAME);
                let versions = field("txn", "version").and_then(|values| values.as_primitive_opt::<Int64Type>());
                if let Some((app, versions)) = text("txn", "appId").zip(versions) {
                    self.note_transaction(app, versions.value(row));
                }
                if let Some(path) = text("add", "path") {
                    self.files.insert(path.to_owned(), field("add", "deletionVector").is_some());
                }
            }
        }
        Ok(())
    }

    fn commit_name(&self) -> String {
        format!("{LOG}/{:020}.json", self.version)
    }

    fn commit(&mut self, actions: &[Value]) -> Result<()> {
        let info = json!({"commitInfo": {"timestamp": now().0, "operation": "WRITE", "engineInfo": "precedent"}});
        let lines: String = [&info].into_iter().chain(actions).map(|action| format!("{action}\n")).collect();
        if !self.store.create(&self.commit_name(), lines)? {
            return Err(contended(self.store));
        }
        self.apply(actions);
        Ok(())
    }

    /// Writes a file under a new name that ends in `name`, and gives the action that adds it.
    fn write(&self, name: &str, bytes: Vec<u8>, rows: usize) -> Result<Value> {
        let path = format!("{:.8}-{name}", keys::random()?);
        let size = bytes.len();
        self.store.put(&path, bytes)?;
        Ok(json!({"add": {
            "path": path,
            "partitionValues": {},
            "size": size,
            "modificationTime": now().0,
            "dataChange": true,
            "stats": json!({"numRecords": rows}).to_string(),
        }}))
    }

    /// Adds a file of one chain's events up to `last`.
    pub fn append(&mut self, tenant: &Tenant, last: Seq, name: &str, bytes: Vec<u8>, rows: usize) -> Result<()> {
        let add = self.write(name, bytes, rows)?;
        self.commit(&[json!({"txn": {"appId": format!("{APP}{tenant}"), "version": last}}), add])
    }

    /// Puts other bytes in the place of a file, and deletes it, so that no earlier version of the table can show it.
    pub fn replace(&mut self, old: &str, name: &str, bytes: Vec<u8>, rows: usize) -> Result<()> {
        match self.files.get(old) {
            Some(true) => {
                return Err(Error::failed(format!(
                    "{}/{old} holds erased inputs, but has a deletion vector; run REORG TABLE … APPLY (PURGE), and export again",
                    self.store.url
                )));
            }
            Some(false) => {
                let add = self.write(name, bytes, rows)?;
                self.commit(&[
                    json!({"remove": {"path": old, "deletionTimestamp": now().0, "dataChange": true}}),
                    add,
                ])?;
            }
            // Another export may be about to add this file. An empty commit makes that fail first.
            None => self.commit(&[])?,
        }
        self.store.delete(old)
    }
}

/// The version of a checkpoint, and the names of its parts.
type Checkpoint = (u64, Vec<String>);

/// The versions that have a commit, and the last checkpoint of which every part is there.
fn list_log(store: &Store) -> Result<(BTreeSet<u64>, Option<Checkpoint>)> {
    let mut commits = BTreeSet::new();
    let mut checkpoints = BTreeMap::<(u64, usize), Vec<String>>::new();
    for object in store.list(LOG)? {
        let parts: Vec<_> = object.name[LOG.len() + 1..].split('.').collect();
        let Ok(version) = parts[0].parse() else { continue };
        let count = match parts[1..] {
            ["json"] => {
                commits.insert(version);
                continue;
            }
            ["checkpoint", "parquet"] => 1,
            ["checkpoint", _, count, "parquet"] => count.parse().unwrap_or(0),
            _ => continue,
        };
        checkpoints.entry((version, count)).or_default().push(object.name);
    }
    let whole = checkpoints.into_iter().rfind(|((_, count), names)| names.len() == *count);
    Ok((commits, whole.map(|((version, _), names)| (version, names))))
}

/// Delta knows no other unit of time.
pub(super) fn in_microseconds(batch: RecordBatch) -> Result<RecordBatch> {
    let column = |(column, array): (&Column, &arrow::array::ArrayRef)| {
        let kind = if column.kind() == Type::Time {
            DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()))
        } else {
            array.data_type().clone()
        };
        Ok((column.name(), arrow::compute::cast(array, &kind)?, column.is_optional()))
    };
    let columns = Column::ALL.iter().zip(batch.columns()).map(column).collect::<Result<Vec<_>, _>>();
    columns.and_then(RecordBatch::try_from_iter_with_nullable).or_failed(UNWRITABLE)
}

fn delta_schema() -> String {
    let field = |column: &Column| {
        let kind = match column.kind() {
            Type::Int => json!("long"),
            Type::Bool => json!("boolean"),
            Type::Time => json!("timestamp"),
            Type::Label | Type::Text | Type::Json => json!("string"),
            Type::List => json!({"type": "array", "elementType": "string", "containsNull": true}),
            Type::Map => json!({"type": "map", "keyType": "string", "valueType": "string", "valueContainsNull": true}),
        };
        json!({"name": column.name(), "type": kind, "nullable": column.is_optional(), "metadata": {}})
    };
    json!({"type": "struct", "fields": Column::ALL.iter().map(field).collect::<Vec<_>>()}).to_string()
}

fn uuid() -> Result<String> {
    let hex = keys::random()?.to_string();
    Ok(format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30]))
}
