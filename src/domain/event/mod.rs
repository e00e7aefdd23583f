//! The event: one link of a tenant's chain. `events!` lists each field once, for every encoding to walk.

pub use super::seq_ranges::SeqRanges;
pub use crate::compat::types::domain_event::*;

use super::{Error, Result, Tenant, decision::Outcome, digest::Digest, json::Json, named_enum, time::Time};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The version of the event format that this build writes, and the newest that it reads.
pub const FORMAT: i64 = 1;

/// A place in a tenant's chain, from 1.
pub type Seq = i64;

named_enum! {
    /// The kinds that this version knows. An event keeps its kind as text, so that others pass through.
    Kind, "kind" {
        Decided = "action.decided",
        Escalation = "escalation.fired",
        Refused = "request.refused",
        PolicyActivated = "policy.activated",
        Granted = "approval.granted",
        Denied = "approval.denied",
        Expired = "approval.expired",
        Released = "action.released",
        Receipt = "receipt.recorded",
        Erased = "payload.erased",
        SessionEnded = "session.ended",
        SessionEscalated = "session.escalated",
    }
}

impl Kind {
    pub fn is_decision(self) -> bool {
        matches!(self, Self::Decided | Self::Escalation)
    }

    /// Whether an event of this kind moves the tenant's clock.
    pub fn keeps_time(self) -> bool {
        matches!(self, Self::Decided | Self::Escalation | Self::Granted | Self::Denied | Self::Released)
    }
}

/// One field's value, borrowed.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    Int(i64),
    Bool(bool),
    Time(Time),
    Text(&'a str),
    List(Vec<&'a str>),
    Map(Vec<(&'a str, &'a str)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Int,
    Bool,
    Time,
    /// Text with few distinct values.
    Label,
    Text,
    /// JSON in stored form, held as text.
    Json,
    List,
    Map,
}

/// An event wherever it lies: in memory, or in a row of columns.
pub trait Row {
    fn cell(&self, column: Column) -> Cell<'_>;

    fn text(&self, column: Column) -> Option<&str> {
        if let Cell::Text(text) = self.cell(column) { Some(text) } else { None }
    }

    fn int(&self, column: Column) -> Option<i64> {
        if let Cell::Int(number) = self.cell(column) { Some(number) } else { None }
    }

    fn time(&self, column: Column) -> Option<Time> {
        if let Cell::Time(time) = self.cell(column) { Some(time) } else { None }
    }

    fn list(&self, column: Column) -> Vec<&str> {
        if let Cell::List(items) = self.cell(column) { items } else { Vec::new() }
    }

    fn seq(&self) -> Seq {
        self.int(Column::Seq).unwrap_or(0)
    }

    fn at(&self) -> Time {
        self.time(Column::At).unwrap_or_default()
    }

    fn kind(&self) -> Option<Kind> {
        Kind::named(self.text(Column::Kind)?)
    }

    fn outcome(&self) -> Option<Outcome> {
        Outcome::named(self.text(Column::Outcome)?)
    }

    fn enforced(&self) -> bool {
        self.cell(Column::Enforced) != Cell::Bool(false)
    }

    fn detail(&self) -> Json<'_> {
        self.text(Column::Detail).map_or(Json::NULL, Json)
    }

    fn flag(&self, name: &str) -> bool {
        self.detail().get(name) == Some(Json("true"))
    }

    /// Whether the input in `column` was stored once and is gone.
    fn lacks(&self, column: Column, hash: Column) -> bool {
        self.text(column).is_none()
            && self.text(hash).is_some()
            && !matches!(self.cell(Column::Withheld), Cell::Map(paths) if paths.contains(&(column.name(), "not_stored")))
    }
}

/// The three inputs, each with the column of its hash.
pub const INPUTS: [(Column, Column); 3] = [
    (Column::Args, Column::PayloadHash),
    (Column::Context, Column::ContextHash),
    (Column::ModelOutput, Column::ModelOutputHash),
];

trait Value: Sized {
    const OPTIONAL: bool = false;
    fn cell(&self) -> Cell<'_>;
    fn read(cell: Cell) -> Option<Self>;
}

macro_rules! values {
    ($($type:ty: |$this:ident| $cell:expr, $pattern:pat => $read:expr;)+) => {$(
        impl Value for $type {
            fn cell(&self) -> Cell<'_> {
                let $this = self;
                $cell
            }
            fn read(cell: Cell) -> Option<Self> {
                if let $pattern = cell { $read } else { None }
            }
        }
    )+};
}

values! {
    i64: |number| Cell::Int(*number), Cell::Int(number) => Some(number);
    bool: |flag| Cell::Bool(*flag), Cell::Bool(flag) => Some(flag);
    Time: |time| Cell::Time(*time), Cell::Time(time) => Some(time);
    String: |text| Cell::Text(text), Cell::Text(text) => Some(text.to_owned());
    Tenant: |tenant| Cell::Text(tenant.as_str()), Cell::Text(name) => name.parse().ok();
    Outcome: |outcome| Cell::Text(outcome.name()), Cell::Text(name) => Outcome::named(name);
    Vec<String>: |items| Cell::List(items.iter().map(String::as_str).collect()),
        Cell::List(items) => Some(items.into_iter().map(str::to_owned).collect());
    BTreeMap<String, String>: |map| Cell::Map(map.iter().map(|(key, value)| (&**key, &**value)).collect()),
        Cell::Map(pairs) => Some(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect());
}

impl<T: Value> Value for Option<T> {
    const OPTIONAL: bool = true;

    fn cell(&self) -> Cell<'_> {
        self.as_ref().map_or(Cell::Null, T::cell)
    }

    fn read(cell: Cell) -> Option<Self> {
        if matches!(cell, Cell::Null) { Some(None) } else { T::read(cell).map(Some) }
    }
}

macro_rules! events {
    ($($column:ident $name:literal $kind:ident $field:ident: $type:ty,)+) => {
        /// See docs/event-format.md for the meaning of each field.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        pub struct Event { $(pub $field: $type,)+ }

        named_enum! { Column, "field" { $($column = $name,)+ } }

        impl Column {
            pub fn kind(self) -> Type {
                [$(Type::$kind,)+][self as usize]
            }

            pub fn is_optional(self) -> bool {
                [$(<$type>::OPTIONAL,)+][self as usize]
            }
        }

        impl Row for Event {
            fn cell(&self, column: Column) -> Cell<'_> {
                match column { $(Column::$column => self.$field.cell(),)+ }
            }
        }

        impl Event {
            pub fn set(&mut self, column: Column, cell: Cell) -> Result<()> {
                let wrong = || Error::damaged(format!("the event's `{column}` is missing or holds no valid value"));
                match column { $(Column::$column => self.$field = Value::read(cell).ok_or_else(wrong)?,)+ }
                Ok(())
            }
        }
    };
}

events! {
    Format "format" Int format: i64,
    Tenant "tenant" Label tenant: Tenant,
    Seq "seq" Int seq: Seq,
    Id "id" Text id: String,
    Kind "kind" Label kind: String,
    At "at" Time at: Time,
    RecordedAt "recorded_at" Time recorded_at: Time,
    RequestId "request_id" Text request_id: Option<String>,
    ProposedAt "proposed_at" Time proposed_at: Option<Time>,
    Agent "agent" Label agent: Option<String>,
    Model "model" Label model: Option<String>,
    OnBehalfOf "on_behalf_of" Label on_behalf_of: Option<String>,
    Session "session" Label session: Option<String>,
    Action "action" Label action: Option<String>,
    Target "target" Text target: Option<String>,
    Environment "environment" Label environment: Option<String>,
    Project "project" Label project: Option<String>,
    Outcome "outcome" Label outcome: Option<Outcome>,
    Reason "reason" Label reason: Option<String>,
    Rule "rule" Label rule: Option<String>,
    Matched "matched" List matched: Option<Vec<String>>,
    Undetermined "undetermined" List undetermined: Option<Vec<String>>,
    Signals "signals" List signals: Option<Vec<String>>,
    RiskScore "risk_score" Int risk_score: Option<i64>,
    RiskLevel "risk_level" Label risk_level: Option<String>,
    Enforced "enforced" Bool enforced: Option<bool>,
    Category "category" Label category: Option<String>,
    Route "route" Label route: Option<String>,
    Approvers "approvers" List approvers: Option<Vec<String>>,
    Quorum "quorum" Int quorum: Option<i64>,
    ExpiresAt "expires_at" Time expires_at: Option<Time>,
    Ref "ref" Text r#ref: Option<String>,
    Actor "actor" Label actor: Option<String>,
    ImportedFrom "imported_from" Label imported_from: Option<String>,
    PolicyHash "policy_hash" Label policy_hash: Option<String>,
    Engine "engine" Int engine: Option<i64>,
    Withheld "withheld" Map withheld: Option<BTreeMap<String, String>>,
    Detail "detail" Json detail: Option<String>,
    RequestHash "request_hash" Text request_hash: Option<String>,
    PayloadHash "payload_hash" Text payload_hash: Option<String>,
    ContextHash "context_hash" Text context_hash: Option<String>,
    ModelOutputHash "model_output_hash" Text model_output_hash: Option<String>,
    Args "args" Json args: Option<String>,
    Context "context" Json context: Option<String>,
    ModelOutput "model_output" Text model_output: Option<String>,
    PrevHash "prev_hash" Text prev_hash: String,
    Hash "hash" Text hash: String,
}

/// The columns that say who proposed what.
pub const SUBJECT: [Column; 8] = [
    Column::Agent,
    Column::Model,
    Column::OnBehalfOf,
    Column::Session,
    Column::Action,
    Column::Target,
    Column::Environment,
    Column::Project,
];

impl Event {
    /// An event that has no place in the chain yet.
    pub fn draft(tenant: Tenant, kind: &str, now: Time) -> Self {
        Self { format: FORMAT, tenant, kind: kind.to_owned(), at: now, recorded_at: now, ..Self::default() }
    }

    pub fn from_row(row: &impl Row) -> Result<Self> {
        let mut event = Self::default();
        Column::ALL.iter().try_for_each(|column| event.set(*column, row.cell(*column)))?;
        Ok(event)
    }

    /// Sets one key of `detail`, keeping it canonical. The value must hold no fraction and no null.
    pub fn put_detail(&mut self, key: &str, value: impl Serialize) {
        let value = serde_json::to_string(&value).expect("detail values are plain data");
        let others = Row::detail(self).entries().filter(|(other, _)| other != key);
        let (mut joined, mut sorted) = (String::new(), String::new());
        super::json::write_object(&mut joined, others.chain([(key.into(), Json(&value))]), |value, out| {
            out.push_str(value.0)
        });
        Json(&joined).write_sorted(&mut sorted);
        self.detail = Some(sorted);
    }

    /// Sets the hash of each input that is present.
    pub fn hash_inputs(&mut self) {
        for (input, hash) in [
            (&self.args, &mut self.payload_hash),
            (&self.context, &mut self.context_hash),
            (&self.model_output, &mut self.model_output_hash),
        ] {
            if let Some(bytes) = input {
                *hash = Some(Digest::of(bytes).to_string());
            }
        }
    }

    pub fn drop_inputs(&mut self) {
        (self.args, self.context, self.model_output) = (None, None, None);
    }

    /// About how many bytes the event takes, for bounding batches.
    pub fn estimated_bytes(&self) -> usize {
        let texts = [&self.args, &self.context, &self.model_output, &self.detail, &self.target, &self.reason];
        let paths = self.withheld.iter().flatten().map(|(path, _)| path.len() + 16);
        1024 + paths.sum::<usize>() + texts.into_iter().flatten().map(String::len).sum::<usize>()
    }
}

/// Refuses a record that a later version wrote.
pub fn check_format(format: i64) -> Result<()> {
    if format > FORMAT {
        return Err(Error::failed(format!(
            "this record has format {format}, and this precedent reads up to format {FORMAT}; upgrade precedent"
        )));
    }
    Ok(())
}
