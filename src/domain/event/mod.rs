//! The event: one record in a tenant's chain.
//!
//! The call of `define_event!` lists each field once. Every encoding goes through that list, as `Column::ALL`.

mod cell;
mod kind;
mod later_kinds;

pub use super::seq_ranges::SeqRanges;
pub use crate::compat::types::domain_event::*;
pub use cell::{Cell, Type};
pub use kind::Kind;
pub(crate) use later_kinds::LaterKind;

use super::{
    Error, Result, Tenant,
    decision::Outcome,
    digest::Digest,
    json::{self, Json},
    named_enum,
    time::Time,
};
use cell::FieldValue;
use serde::{Deserialize, Serialize};
use std::{borrow::Cow, collections::BTreeMap};

/// The version of the event format that this build writes, and the newest that it reads.
pub const FORMAT: i64 = 1;

/// A position in a tenant's chain. The first event has 1.
pub type Seq = i64;

/// Defines the struct `Event`, the enum `Column`, and access to the one by the other.
///
/// Each entry gives a field's variant of `Column`, its stored name, its `Type`, and its name and type in Rust.
macro_rules! define_event {
    ($($(#[$doc:meta])* $column:ident $name:literal $kind:ident $field:ident: $type:ty,)+) => {
        /// One record in a tenant's chain: a decision, an approval, a policy change and so on.
        ///
        /// Most fields apply to some kinds of event only. [`Event::view`] gives those of the event's own kind.
        /// Hashes are SHA-256, written as 64 lowercase hex digits. docs/event-format.md specifies the format.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        pub struct Event { $($(#[$doc])* pub $field: $type,)+ }

        named_enum! {
            /// Names one field of `Event`.
            Column, "field" { $($column = $name,)+ }
        }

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
                match column { $(Column::$column => self.$field.to_cell(),)+ }
            }

            // This overrides the default for speed: each arm is simplified for its own type.
            fn text(&self, column: Column) -> Option<&str> {
                match column { $(Column::$column => self.$field.to_cell().into_text(),)+ }
            }
        }

        impl Event {
            /// Sets one field. Fails if the cell does not fit the column.
            #[doc(hidden)]
            pub fn set(&mut self, column: Column, cell: Cell) -> Result<()> {
                let invalid = || Error::damaged(format!("the event's `{column}` is missing or holds no valid value"));
                match column { $(Column::$column => self.$field = FieldValue::from_cell(cell).ok_or_else(invalid)?,)+ }
                Ok(())
            }
        }
    };
}

// The order of the fields is stored: Avro records, Parquet files and exported lines all follow it.
define_event! {
    /// The version of the event format.
    Format "format" Int format: i64,
    /// The tenant whose chain holds the event.
    Tenant "tenant" Label tenant: Tenant,
    /// The position in the chain: 1, 2, 3, with no gaps.
    Seq "seq" Int seq: Seq,
    /// The event's id, which is `evt_` followed by 24 hex digits.
    Id "id" Text id: String,
    /// What the event records, such as `action.decided`.
    Kind "kind" Label kind: String,
    /// The time that rules read. It never falls from one decision to the next.
    At "at" Time at: Time,
    /// The time by the clock of the process that submitted the event.
    RecordedAt "recorded_at" Time recorded_at: Time,
    /// The proposal's `id`.
    RequestId "request_id" Text request_id: Option<String>,
    /// The proposal's `time`, by the agent's own clock.
    ProposedAt "proposed_at" Time proposed_at: Option<Time>,
    /// The agent that proposed the action.
    Agent "agent" Label agent: Option<String>,
    /// The model behind the agent.
    Model "model" Label model: Option<String>,
    /// The person whom the agent acts for.
    OnBehalfOf "on_behalf_of" Label on_behalf_of: Option<String>,
    /// The session that the action belongs to.
    Session "session" Label session: Option<String>,
    /// What the agent wants to do.
    Action "action" Label action: Option<String>,
    /// What the action is done to.
    Target "target" Text target: Option<String>,
    /// The environment in which the action runs.
    Environment "environment" Label environment: Option<String>,
    /// The project that the action belongs to.
    Project "project" Label project: Option<String>,
    /// What the policy said about the action.
    Outcome "outcome" Label outcome: Option<Outcome>,
    /// The deciding rule's reason, or the cause of an escalation, a refusal or an erasure.
    Reason "reason" Label reason: Option<String>,
    /// The rule that decided. It is `None` if the policy's default did.
    Rule "rule" Label rule: Option<String>,
    /// The rules that fired.
    Matched "matched" List matched: Option<Vec<String>>,
    /// The rules that were neither true nor false, because a value was missing or had the wrong type.
    Undetermined "undetermined" List undetermined: Option<Vec<String>>,
    /// The rules with `mode: observe` that fired.
    Signals "signals" List signals: Option<Vec<String>>,
    /// The action's risk, from 0 to 100.
    RiskScore "risk_score" Int risk_score: Option<i64>,
    /// The risk as a word: `low`, `medium`, `high` or `critical`.
    RiskLevel "risk_level" Label risk_level: Option<String>,
    /// False if the policy only observed, so that the action went ahead whatever the outcome.
    Enforced "enforced" Bool enforced: Option<bool>,
    /// The category of a held action or an escalation.
    Category "category" Label category: Option<String>,
    /// How people hear of a held action or an escalation: `email-immediate` or `digest`.
    Route "route" Label route: Option<String>,
    /// The people and groups that may approve a held action. If the list is empty, anyone may.
    Approvers "approvers" List approvers: Option<Vec<String>>,
    /// How many different people must approve a held action.
    Quorum "quorum" Int quorum: Option<i64>,
    /// When a hold or a standing grant expires.
    ExpiresAt "expires_at" Time expires_at: Option<Time>,
    /// The id of the event that this one is about.
    Ref "ref" Text r#ref: Option<String>,
    /// The person who acted, such as an approver or the author of a policy change.
    Actor "actor" Label actor: Option<String>,
    /// The format from which the event was loaded, if it is imported history.
    ImportedFrom "imported_from" Label imported_from: Option<String>,
    /// The version of the policy. It is `None` on a decision that another tool made.
    PolicyHash "policy_hash" Label policy_hash: Option<String>,
    /// The version of the evaluator's semantics.
    Engine "engine" Int engine: Option<i64>,
    /// The paths of the inputs that were kept out of the record, each with `masked` or `not_stored`.
    Withheld "withheld" Map withheld: Option<BTreeMap<String, String>>,
    /// Further data that depends on the kind, as a JSON object.
    Detail "detail" Json detail: Option<String>,
    /// Identifies the content of the proposal, before any masking.
    RequestHash "request_hash" Text request_hash: Option<String>,
    /// The hash of `args`. It remains after an erasure.
    PayloadHash "payload_hash" Text payload_hash: Option<String>,
    /// The hash of `context`. It remains after an erasure.
    ContextHash "context_hash" Text context_hash: Option<String>,
    /// The hash of `model_output`. It remains after an erasure.
    ModelOutputHash "model_output_hash" Text model_output_hash: Option<String>,
    /// The action's arguments, as JSON. In a receipt, it is what the tool returned. It can be masked or erased.
    Args "args" Json args: Option<String>,
    /// Other facts that a policy may read, as JSON. It can be masked or erased.
    Context "context" Json context: Option<String>,
    /// What the model said. It can be masked or erased.
    ModelOutput "model_output" Text model_output: Option<String>,
    /// The hash of the previous event in the chain, or 64 zeros for the first event.
    PrevHash "prev_hash" Text prev_hash: String,
    /// The hash of this event, which covers `prev_hash` and the hashes of the inputs.
    Hash "hash" Text hash: String,
}

/// The three inputs, each with the column of its hash.
pub const INPUTS: [(Column, Column); 3] = [
    (Column::Args, Column::PayloadHash),
    (Column::Context, Column::ContextHash),
    (Column::ModelOutput, Column::ModelOutputHash),
];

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

/// Read access to an event, whether it is an `Event` or a row of Arrow columns.
pub trait Row {
    fn cell(&self, column: Column) -> Cell<'_>;

    fn text(&self, column: Column) -> Option<&str> {
        self.cell(column).into_text()
    }

    fn int(&self, column: Column) -> Option<i64> {
        let Cell::Int(number) = self.cell(column) else { return None };
        Some(number)
    }

    fn time(&self, column: Column) -> Option<Time> {
        let Cell::Time(time) = self.cell(column) else { return None };
        Some(time)
    }

    /// The items of a list. A null column has none.
    fn list(&self, column: Column) -> Vec<&str> {
        let Cell::List(items) = self.cell(column) else { return Vec::new() };
        items
    }

    #[inline]
    fn seq(&self) -> Seq {
        self.int(Column::Seq).unwrap_or(0)
    }

    #[inline]
    fn at(&self) -> Time {
        self.time(Column::At).unwrap_or_default()
    }

    /// The event's kind, if this version knows it.
    fn kind(&self) -> Option<Kind> {
        Kind::named(self.text(Column::Kind)?)
    }

    fn outcome(&self) -> Option<Outcome> {
        Outcome::named(self.text(Column::Outcome)?)
    }

    /// True unless the event says that its policy only observed.
    fn enforced(&self) -> bool {
        self.cell(Column::Enforced) != Cell::Bool(false)
    }

    #[inline]
    fn detail(&self) -> Json<'_> {
        self.text(Column::Detail).map_or(Json::NULL, Json)
    }

    /// Whether the key `name` of `detail` is `true`.
    fn flag(&self, name: &str) -> bool {
        self.detail().get(name) == Some(Json("true"))
    }

    /// Whether the input in `column` was once stored and is now gone. `hash` is the column of that input's hash.
    fn lacks(&self, column: Column, hash: Column) -> bool {
        let has_only_the_hash = self.text(column).is_none() && self.text(hash).is_some();
        if !has_only_the_hash {
            return false;
        }
        let was_never_stored = match self.cell(Column::Withheld) {
            Cell::Map(withheld) => withheld.contains(&(column.name(), "not_stored")),
            _ => false,
        };
        !was_never_stored
    }
}

impl Event {
    /// An event that has no position in a chain yet.
    #[doc(hidden)]
    pub fn draft(tenant: Tenant, kind: &str, now: Time) -> Self {
        Self { format: FORMAT, tenant, kind: kind.to_owned(), at: now, recorded_at: now, ..Self::default() }
    }

    /// About how much memory the event takes, for the queues that are bounded by bytes.
    pub(crate) fn memory_bytes(&self) -> usize {
        let text_bytes = |column: &Column| match self.cell(*column) {
            Cell::Text(text) => text.len(),
            Cell::List(items) => items.iter().map(|item| size_of::<String>() + item.len()).sum(),
            Cell::Map(entries) => {
                entries.iter().map(|(key, value)| 2 * size_of::<String>() + key.len() + value.len()).sum()
            }
            Cell::Null | Cell::Int(_) | Cell::Bool(_) | Cell::Time(_) => 0,
        };
        size_of::<Self>() + Column::ALL.iter().map(text_bytes).sum::<usize>()
    }

    /// Copies a row. Fails if the row lacks a required column.
    #[doc(hidden)]
    pub fn from_row(row: &impl Row) -> Result<Self> {
        let mut event = Self::default();
        for &column in Column::ALL {
            event.set(column, row.cell(column))?;
        }
        Ok(event)
    }

    /// Sets one key of `detail`, and keeps the keys sorted. The value must hold no fraction and no null, because the
    /// canonical form that is hashed has neither.
    #[doc(hidden)]
    pub fn put_detail(&mut self, key: &str, value: impl Serialize) {
        let value = serde_json::to_string(&value).expect("detail values are plain data");
        let other_members = Row::detail(self).entries().filter(|(other_key, _)| other_key != key);
        let members = other_members.chain([(Cow::Borrowed(key), Json(&value))]);
        let mut unsorted = String::new();
        json::write_object(&mut unsorted, members, |value, out| out.push_str(value.0));
        let mut sorted = String::new();
        Json(&unsorted).write_sorted(&mut sorted);
        self.detail = Some(sorted);
    }

    /// Sets the hash of each input that is present.
    #[doc(hidden)]
    pub fn hash_inputs(&mut self) {
        if let Some(args) = &self.args {
            self.payload_hash = Some(Digest::of(args).to_string());
        }
        if let Some(context) = &self.context {
            self.context_hash = Some(Digest::of(context).to_string());
        }
        if let Some(model_output) = &self.model_output {
            self.model_output_hash = Some(Digest::of(model_output).to_string());
        }
    }

    /// Removes the three inputs, and keeps their hashes.
    #[doc(hidden)]
    pub fn drop_inputs(&mut self) {
        self.args = None;
        self.context = None;
        self.model_output = None;
    }

    /// Roughly how many bytes the event takes. Batches are bounded by this figure.
    #[doc(hidden)]
    pub fn estimated_bytes(&self) -> usize {
        const SHORT_FIELDS_BYTES: usize = 1024;
        const WITHHELD_ENTRY_BYTES: usize = 16;

        let long_fields = [&self.args, &self.context, &self.model_output, &self.detail, &self.target, &self.reason];
        let long_fields_bytes: usize = long_fields.into_iter().flatten().map(String::len).sum();
        let withheld = self.withheld.iter().flatten();
        let withheld_bytes: usize = withheld.map(|(path, _)| path.len() + WITHHELD_ENTRY_BYTES).sum();
        SHORT_FIELDS_BYTES + long_fields_bytes + withheld_bytes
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

/// An input with more bytes than this is decided on, but only its hash is stored.
pub(crate) const STORED_BYTES_MAX: usize = 256 << 10;
