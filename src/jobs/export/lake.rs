//! Incremental exports. What is there already says where to go on, so a repeated or interrupted run adds each event once.

use super::{Format, UNWRITABLE};
use crate::domain::{
    Context, Error, Result, Tenant,
    event::{Column, Event, Seq, Type},
};
use crate::encoding::{batch::to_arrow, parquet};
use crate::jobs::{Progress, archiver::FILE_WEIGHT_MAX, audit, selection::Selection};
use crate::storage::{archive::Store, input::Input, keys, now, trail::Trail};
use arrow::{
    array::RecordBatch,
    datatypes::{DataType, TimeUnit},
};
use serde_json::{Value, json};
use std::{collections::BTreeMap, path::Path};

const DELTA_LOG: &str = "_delta_log";
/// Starts the `appId` of the transaction that holds a chain's last exported `seq`.
const DELTA_APP: &str = "precedent/";

struct Lake<'a> {
    store: &'a Store,
    format: Format,
    /// The last exported `seq` of each chain.
    reached: BTreeMap<Tenant, Seq>,
    /// The number of the next Delta commit.
    version: u64,
}

/// Adds the selected events that the folder or bucket lacks, and gives how many. `filters` spells the selection.
pub fn to_lake(
    trail: &Trail,
    selection: &Selection,
    filters: &str,
    format: Format,
    store: &Store,
    progress: &dyn Progress,
) -> Result<u64> {
    let mut lake = Lake { store, format, reached: BTreeMap::new(), version: 0 };
    lake.check_source(trail, selection, filters)?;
    if format == Format::Delta {
        lake.read_log()?
    } else {
        lake.read_names()?
    }
    let (mut run, mut weight, mut count) = (Vec::<Event>::new(), 0, 0);
    audit::each(trail, selection, &lake.reached.clone(), |event| {
        if run.first().is_some_and(|first| first.tenant != event.tenant) || weight >= FILE_WEIGHT_MAX {
            weight = 0;
            lake.add(&std::mem::take(&mut run))?;
        }
        (weight, count) = (weight + event.weight(), count + 1);
        run.push(event);
        progress.advance(1).map(|()| true)
    })?;
    lake.add(&run).map(|()| count)
}

/// A folder of JSON Lines exports as one input; `None` if it has none.
pub fn read_lake(folder: &Path) -> Result<Option<Input>> {
    let mut names: Vec<_> = Store::folder(folder).list("")?.into_iter().map(|object| object.name).collect();
    names.retain(|name| name.starts_with("events-") && name.ends_with(".jsonl") && !name.ends_with(".ocsf.jsonl"));
    (!names.is_empty())
        .then(|| Input::joined(&folder.display().to_string(), names.iter().map(|name| folder.join(name)).collect()))
        .transpose()
}

impl Lake<'_> {
    /// Going on from where the last run ended is right only for the same chains and the same filters.
    fn check_source(&self, trail: &Trail, selection: &Selection, filters: &str) -> Result<()> {
        let same = |name: String, text: String| {
            Ok::<_, Error>(
                self.store.create(&name, text.clone())? || self.store.get(&name)?.is_some_and(|stored| stored == text),
            )
        };
        if !same(format!(".claims/{}-filters", self.format), filters.to_owned())? {
            return Err(Error::input(format!(
                "{} was filled with other filters, so events would be passed over; use the same ones, or a new folder",
                self.store.url
            )));
        }
        for tenant in selection.tenants(trail)? {
            if !same(format!(".claims/chain-{tenant}"), trail.event(&tenant, trail.start(&tenant))?.hash)? {
                return Err(Error::input(format!(
                    "{} holds another trail's chain of {tenant}; export to a new folder",
                    self.store.url
                )));
            }
        }
        Ok(())
    }

    fn extension(&self) -> &'static str {
        match self.format {
            Format::Ocsf => "ocsf.jsonl",
            Format::Delta => "parquet",
            other => other.name(),
        }
    }

    fn read_names(&mut self) -> Result<()> {
        for object in self.store.list("")? {
            let parts = || {
                let (rest, last) = object
                    .name
                    .strip_prefix("events-")?
                    .strip_suffix(self.extension())?
                    .strip_suffix('.')?
                    .rsplit_once('-')?;
                Some((rest.rsplit_once('-')?.0.parse::<Tenant>().ok()?, last.parse::<Seq>().ok()?))
            };
            if let Some((tenant, last)) = parts() {
                self.reached.entry(tenant).and_modify(|reached| *reached = last.max(*reached)).or_insert(last);
            }
        }
        Ok(())
    }

    fn read_log(&mut self) -> Result<()> {
        let commits = self.store.list(DELTA_LOG)?;
        for object in
            commits.iter().filter(|object| object.name.ends_with(".json") && object.name.len() == DELTA_LOG.len() + 26)
        {
            if object.name != self.commit_name() {
                return Err(Error::failed(format!(
                    "{} lacks {}, so what it holds cannot be told; export to a new folder",
                    self.store.url,
                    self.commit_name()
                )));
            }
            let text = self.store.get(&object.name)?.unwrap_or_default();
            let actions = serde_json::Deserializer::from_slice(&text)
                .into_iter::<Value>()
                .collect::<Result<Vec<_>, _>>()
                .or_damaged(&object.name)?;
            if self.version == 0 && !actions.iter().any(|action| action["metaData"]["name"] == "precedent") {
                return Err(Error::input(format!(
                    "{} is another program's Delta table; export to a new folder",
                    self.store.url
                )));
            }
            let reached = |action: &Value| {
                Some((
                    action["txn"]["appId"].as_str()?.strip_prefix(DELTA_APP)?.parse().ok()?,
                    action["txn"]["version"].as_i64()?,
                ))
            };
            self.reached.extend(actions.iter().filter_map(reached));
            self.version += 1;
        }
        if self.version > 0 {
            return Ok(());
        }
        let metadata = json!({"id": uuid()?, "name": "precedent", "format": {"provider": "parquet", "options": {}}, "schemaString": delta_schema(),
            "partitionColumns": [], "configuration": {}, "createdTime": now().0});
        self.commit(&[
            json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}),
            json!({"metaData": metadata}),
        ])
    }

    fn commit_name(&self) -> String {
        format!("{DELTA_LOG}/{:020}.json", self.version)
    }

    fn commit(&mut self, actions: &[Value]) -> Result<()> {
        let info = json!({"commitInfo": {"timestamp": now().0, "operation": "WRITE", "engineInfo": "precedent"}});
        if !self.store.create(
            &self.commit_name(),
            [&info].into_iter().chain(actions).map(|action| format!("{action}\n")).collect::<String>(),
        )? {
            return Err(self.contended());
        }
        self.version += 1;
        Ok(())
    }

    fn contended(&self) -> Error {
        Error::failed(format!("another export is writing to {}; when it has ended, run this one again", self.store.url))
    }

    fn add(&mut self, run: &[Event]) -> Result<()> {
        let (Some(first), Some(last)) = (run.first(), run.last()) else { return Ok(()) };
        let mut name = format!("events-{}-{:020}-{:020}.{}", first.tenant, first.seq, last.seq, self.extension());
        let bytes = match self.format {
            Format::Parquet | Format::Delta => {
                let table = |events| {
                    if self.format == Format::Delta { in_microseconds(to_arrow(events)) } else { Ok(to_arrow(events)) }
                };
                let mut writer = parquet::writer(Vec::new(), &table(&[])?)?;
                run.chunks(4096).try_for_each(|chunk| writer.write(&table(chunk)?).or_failed(UNWRITABLE))?;
                writer.into_inner().or_failed(UNWRITABLE)?
            }
            format => (format.header() + &run.iter().map(|event| format.line(event)).collect::<String>()).into_bytes(),
        };
        let size = bytes.len();
        if self.format != Format::Delta {
            // Of two runs at once, the one that claims a first `seq` writes it. The same run again finds its own claim.
            let claim = format!(".claims/{}-{}-{:020}", self.format, first.tenant, first.seq);
            let claimed = if self.store.create(&claim, last.seq.to_string())? {
                last.seq
            } else {
                self.store.get_json(&claim)?.unwrap_or(0)
            };
            return match run.iter().position(|event| event.seq == claimed) {
                Some(end) if end + 1 < run.len() => self.add(&run[..=end]).and_then(|()| self.add(&run[end + 1..])),
                Some(_) => self.store.create(&name, bytes).map(drop),
                None => Err(self.contended()),
            };
        }
        name = format!("{:.8}-{name}", keys::random()?);
        self.store.put(&name, bytes)?;
        let add = json!({"path": name, "partitionValues": {}, "size": size, "modificationTime": now().0, "dataChange": true,
            "stats": json!({"numRecords": run.len()}).to_string()});
        self.commit(&[
            json!({"txn": {"appId": format!("{DELTA_APP}{}", first.tenant), "version": last.seq}}),
            json!({"add": add}),
        ])
    }
}

/// Delta knows no other unit of time.
fn in_microseconds(batch: RecordBatch) -> Result<RecordBatch> {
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
