//! Reads the log of a Delta table, and adds commits to it. Other programs may compact and clean the table.

use super::{delta_schema::schema_string, errors::contended};
use crate::domain::{Context, Error, Result, Tenant, event::Seq};
use crate::storage::{archive::Store, keys, now};
use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    datatypes::Int64Type,
};
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use serde_json::{Deserializer, Value, json};
use std::collections::{BTreeMap, BTreeSet};

const LOG_FOLDER: &str = "_delta_log";
const TABLE_NAME: &str = "precedent";
/// Each chain has a Delta transaction whose `appId` is this prefix and the tenant. The transaction's version is the
/// chain's last exported `seq`.
const APP_ID_PREFIX: &str = "precedent/";

pub(super) struct Table<'a> {
    store: &'a Store,
    next_version: u64,
    /// Whether the table's metadata has `TABLE_NAME`, which shows that an export created it.
    is_ours: bool,
    /// The last exported `seq` of each chain.
    pub last_exported: BTreeMap<Tenant, Seq>,
    /// The files that are part of the table, by path.
    files: BTreeMap<String, DataFile>,
}

struct DataFile {
    /// Whether another program has marked some of the file's rows as deleted.
    has_deletion_vector: bool,
}

impl<'a> Table<'a> {
    /// Reads the log from its last checkpoint on. If there is no log, this creates the table.
    pub fn open(store: &'a Store) -> Result<Self> {
        let url = &store.url;
        let mut table =
            Self { store, next_version: 0, is_ours: false, last_exported: BTreeMap::new(), files: BTreeMap::new() };
        let log = LogListing::of(store)?;
        if let Some(checkpoint) = log.checkpoint {
            for part in &checkpoint.parts {
                table.read_checkpoint_part(part)?;
            }
            table.next_version = checkpoint.version + 1;
        }
        for version in log.commits.range(table.next_version..) {
            if *version != table.next_version {
                let missing = table.next_commit_name();
                return Err(Error::failed(format!(
                    "{url} lacks {missing}, so what it holds cannot be told; export to a new folder"
                )));
            }
            table.read_next_commit()?;
        }
        if table.next_version == 0 {
            table.create()?;
        } else if !table.is_ours {
            return Err(Error::input(format!("{url} is another program's Delta table; export to a new folder")));
        }
        Ok(table)
    }

    /// Adds a file of one chain's events, which end at `last`.
    pub fn append(&mut self, tenant: &Tenant, last: Seq, name: &str, bytes: Vec<u8>, rows: usize) -> Result<()> {
        let add = self.write_file(name, bytes, rows)?;
        let transaction = json!({"txn": {"appId": format!("{APP_ID_PREFIX}{tenant}"), "version": last}});
        self.commit(&[transaction, add])
    }

    /// Replaces the file `old` with a new one. The old file is deleted, so that no earlier version of the table can
    /// show its rows. If `old` is not part of the table, it is only deleted.
    pub fn replace(&mut self, old: &str, name: &str, bytes: Vec<u8>, rows: usize) -> Result<()> {
        match self.files.get(old) {
            Some(file) if file.has_deletion_vector => {
                return Err(Error::failed(format!(
                    "{}/{old} holds erased inputs, but has a deletion vector; run REORG TABLE … APPLY (PURGE), and export again",
                    self.store.url
                )));
            }
            Some(_) => {
                let add = self.write_file(name, bytes, rows)?;
                let remove = json!({"remove": {"path": old, "deletionTimestamp": now().0, "dataChange": true}});
                self.commit(&[remove, add])?;
            }
            // Another export may be about to add this file. An empty commit takes its version, so that it fails.
            None => self.commit(&[])?,
        }
        self.store.delete(old)
    }

    fn create(&mut self) -> Result<()> {
        let protocol = json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}});
        let metadata = json!({"metaData": {
            "id": random_uuid()?,
            "name": TABLE_NAME,
            "format": {"provider": "parquet", "options": {}},
            "schemaString": schema_string(),
            "partitionColumns": [],
            "configuration": {},
            "createdTime": now().0,
        }});
        self.commit(&[protocol, metadata])
    }

    /// Writes a file under a new name that ends in `name`, and gives the action that adds it to the table.
    fn write_file(&self, name: &str, bytes: Vec<u8>, rows: usize) -> Result<Value> {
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

    /// Writes the next commit. It fails if another writer has taken that version.
    fn commit(&mut self, actions: &[Value]) -> Result<()> {
        let info = json!({"commitInfo": {"timestamp": now().0, "operation": "WRITE", "engineInfo": "precedent"}});
        let mut lines = format!("{info}\n");
        for action in actions {
            lines.push_str(&format!("{action}\n"));
        }
        if !self.store.create(&self.next_commit_name(), lines)? {
            return Err(contended(self.store));
        }
        self.apply_commit(actions);
        Ok(())
    }

    fn next_commit_name(&self) -> String {
        format!("{LOG_FOLDER}/{:020}.json", self.next_version)
    }

    fn read_next_commit(&mut self) -> Result<()> {
        let name = self.next_commit_name();
        let text = self.store.get(&name)?.unwrap_or_default();
        let parsed: Result<Vec<Value>, _> = Deserializer::from_slice(&text).into_iter().collect();
        let actions = parsed.or_damaged(&name)?;
        self.apply_commit(&actions);
        Ok(())
    }

    /// Updates the table's state with the actions of the next commit.
    fn apply_commit(&mut self, actions: &[Value]) {
        // One commit may remove a file and add it again, in either order, so the removals go first.
        for path in actions.iter().filter_map(|action| action["remove"]["path"].as_str()) {
            self.files.remove(path);
        }
        for action in actions {
            self.is_ours |= action["metaData"]["name"] == TABLE_NAME;
            if let Some(app_id) = action["txn"]["appId"].as_str()
                && let Some(version) = action["txn"]["version"].as_i64()
            {
                self.apply_transaction(app_id, version);
            }
            if let Some(path) = action["add"]["path"].as_str() {
                let has_deletion_vector = !action["add"]["deletionVector"].is_null();
                self.files.insert(path.to_owned(), DataFile { has_deletion_vector });
            }
        }
        self.next_version += 1;
    }

    fn apply_transaction(&mut self, app_id: &str, version: i64) {
        if let Some(name) = app_id.strip_prefix(APP_ID_PREFIX)
            && let Ok(tenant) = name.parse()
        {
            self.last_exported.insert(tenant, version);
        }
    }

    fn read_checkpoint_part(&mut self, name: &str) -> Result<()> {
        let bytes = self.store.get(name)?.unwrap_or_default();
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(bytes, options).or_damaged(name)?;
        for batch in builder.build().or_damaged(name)? {
            let batch = batch.or_damaged(name)?;
            for index in 0..batch.num_rows() {
                let row = CheckpointRow { batch: &batch, index };
                if row.text("sidecar", "path").is_some() {
                    return Err(Error::failed(format!(
                        "{name} has sidecar files, which are not read; export to a new folder"
                    )));
                }
                self.apply_checkpoint_row(&row);
            }
        }
        Ok(())
    }

    fn apply_checkpoint_row(&mut self, row: &CheckpointRow) {
        self.is_ours |= row.text("metaData", "name") == Some(TABLE_NAME);
        if let Some(app_id) = row.text("txn", "appId")
            && let Some(version) = row.integer("txn", "version")
        {
            self.apply_transaction(app_id, version);
        }
        if let Some(path) = row.text("add", "path") {
            let has_deletion_vector = row.field("add", "deletionVector").is_some();
            self.files.insert(path.to_owned(), DataFile { has_deletion_vector });
        }
    }
}

/// One action of a Delta checkpoint. A checkpoint is Parquet with one action a row, and a struct column for each kind
/// of action.
struct CheckpointRow<'a> {
    batch: &'a RecordBatch,
    index: usize,
}

impl<'a> CheckpointRow<'a> {
    /// The array that holds an action's field. `None` if this row is another action, or has no value for the field.
    fn field(&self, action: &str, field: &str) -> Option<&'a ArrayRef> {
        let actions = self.batch.column_by_name(action)?.as_struct_opt()?;
        if !actions.is_valid(self.index) {
            return None;
        }
        actions.column_by_name(field).filter(|values| values.is_valid(self.index))
    }

    fn text(&self, action: &str, field: &str) -> Option<&'a str> {
        let values = self.field(action, field)?.as_string_opt::<i32>()?;
        Some(values.value(self.index))
    }

    fn integer(&self, action: &str, field: &str) -> Option<i64> {
        let values = self.field(action, field)?.as_primitive_opt::<Int64Type>()?;
        Some(values.value(self.index))
    }
}

/// What the names in the log's folder tell.
struct LogListing {
    /// The versions that have a commit.
    commits: BTreeSet<u64>,
    /// The last checkpoint of which every part is there.
    checkpoint: Option<DeltaCheckpoint>,
}

struct DeltaCheckpoint {
    version: u64,
    /// The names of the checkpoint's files.
    parts: Vec<String>,
}

impl LogListing {
    fn of(store: &Store) -> Result<Self> {
        let mut commits = BTreeSet::new();
        // The key is a checkpoint's version, and the number of parts that it should have.
        let mut parts_by_checkpoint = BTreeMap::<(u64, usize), Vec<String>>::new();
        for object in store.list(LOG_FOLDER)? {
            let file_name = &object.name[LOG_FOLDER.len() + 1..];
            let segments: Vec<_> = file_name.split('.').collect();
            let Ok(version) = segments[0].parse() else { continue };
            let part_count = match segments[1..] {
                ["json"] => {
                    commits.insert(version);
                    continue;
                }
                ["checkpoint", "parquet"] => 1,
                ["checkpoint", _part, count, "parquet"] => count.parse().unwrap_or(0),
                _ => continue,
            };
            parts_by_checkpoint.entry((version, part_count)).or_default().push(object.name);
        }
        let last_complete = parts_by_checkpoint.into_iter().rfind(|((_, count), parts)| parts.len() == *count);
        let checkpoint = last_complete.map(|((version, _), parts)| DeltaCheckpoint { version, parts });
        Ok(Self { commits, checkpoint })
    }
}

/// A version 4 UUID. The fixed digits `4` and `a` are its version and its variant.
fn random_uuid() -> Result<String> {
    let hex = keys::random()?.to_string();
    Ok(format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30]))
}
