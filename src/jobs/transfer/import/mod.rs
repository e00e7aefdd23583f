//! Outside records in: proposals, other tools' history, and other tools' policies.

mod otel;
mod peers;
pub mod policy;
mod transcripts;

use crate::domain::{
    Error, Result, Tenant,
    decision::{Cause, Outcome},
    json::{self, Json},
    named_enum,
    proposal::{self, ParseOptions, Proposal},
    time::Time,
};
use crate::storage::{
    foreign::{Database, SQLITE_MAGIC},
    input::{Input, first_keys, is_export},
};
use jiff::tz::TimeZone;
use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
};

named_enum! {
    Format, "format" {
        Proposals = "proposals",
        ClaudeCode = "claude-code",
        OpenAi = "openai",
        Otel = "otel",
        Opa = "opa",
        ShadowAudit = "shadowaudit",
        Memnox = "memnox",
    }
}

/// Another tool's record can be a whole conversation or trace.
const RECORD_BYTES_MAX: usize = 128 << 20;
/// A wrapper such as OTLP's nests deeper than what it carries.
const DEPTH_MAX: usize = 2 * json::DEPTH_MAX;

pub struct Imported {
    /// If its outcome is set, that is what the source recorded.
    pub proposal: Proposal,
    /// The source keeps no times.
    untimed: bool,
}

impl From<Proposal> for Imported {
    fn from(proposal: Proposal) -> Self {
        Self { proposal, untimed: false }
    }
}

impl Imported {
    pub fn time(&self, now: Time) -> Option<Time> {
        self.proposal.0.proposed_at.or(self.untimed.then_some(now))
    }
}

#[derive(Clone, Default)]
pub struct Options {
    /// Detected if left out.
    pub format: Option<Format>,
    /// The tenant of every record.
    pub tenant: Option<Tenant>,
    /// The agent, where the source names none.
    pub agent: Option<String>,
    pub zone: Option<TimeZone>,
    /// ShadowAudit traces or approvals that hold the arguments of its audit rows.
    pub payloads: Vec<PathBuf>,
}

/// Takes each record, or its fault, with its line.
pub type Sink<'a> = &'a mut dyn FnMut(u64, Result<Imported>) -> Result<()>;

fn detect(input: &mut Input) -> Result<Format> {
    const SIGNS: [(Format, &[&str]); 6] = [
        (Format::Memnox, &["occurredAt", "schemaVersion"]),
        (Format::ShadowAudit, &["entry_hash", "tool_name", "capfence_replay_version"]),
        (Format::Opa, &["decision_id"]),
        (Format::Otel, &["resourceSpans", "batches", "span_id", "spanId"]),
        (Format::ClaudeCode, &["parentUuid", "leafUuid", "sessionId"]),
        (Format::OpenAi, &["role", "messages", "choices", "call_id"]),
    ];
    let of = |keys: &BTreeSet<String>| match keys.contains("agent") && keys.contains("action") {
        true => Some(Format::Proposals),
        false => {
            SIGNS.iter().find(|(_, signs)| signs.iter().any(|sign| keys.contains(*sign))).map(|(format, _)| *format)
        }
    };
    Ok(first_keys(input)?.iter().find_map(of).unwrap_or(Format::Proposals))
}

/// Reads one file, and gives its format.
pub fn read(path: &Path, mut input: Input, options: &Options, sink: Sink) -> Result<Format> {
    let database = (input.peek(SQLITE_MAGIC.len())? == SQLITE_MAGIC).then(|| Database::open(path)).transpose()?;
    let format = match (options.format, &database) {
        (Some(format), _) => format,
        (None, Some(database)) if database.has_table("events")? => Format::Memnox,
        (None, Some(database)) if !database.has_table("audit_events")? => {
            return Err(Error::input(format!(
                "{} is no audit log of ShadowAudit or Memnox; give ShadowAudit's approvals.db as --payloads",
                input.name
            )));
        }
        (None, Some(_)) => Format::ShadowAudit,
        (None, None) if is_export(&mut input)? => {
            return Err(Error::input(format!(
                "{} is an export of a trail, not proposals; use `precedent replay` or `precedent audit verify` on it",
                input.name
            )));
        }
        (None, None) => detect(&mut input)?,
    };
    let parse_options = ParseOptions { tenant: options.tenant.clone(), zone: options.zone.clone() };
    let (name, mut reader) =
        (input.name.clone(), Reader { format, options, parse_options, sink, line: 0, ids: HashMap::new(), emitted: 0 });
    let mut state = (transcripts::State::default(), peers::State::new(options)?);
    let mut take = |reader: &mut Reader, record: Json| match format {
        Format::ClaudeCode => state.0.claude(reader, record),
        Format::OpenAi => state.0.openai(reader, record),
        Format::Otel => otel::read(reader, record),
        Format::Opa => peers::opa(reader, record),
        Format::ShadowAudit => state.1.shadowaudit(reader, record),
        Format::Memnox | Format::Proposals => state.1.memnox(reader, record),
    };
    if let Some(database) = database {
        database.rows(if format == Format::Memnox { "events" } else { "audit_events" }, |row| {
            reader.line += 1;
            take(&mut reader, Json(&row))
        })?;
    } else {
        for record in input.records(if format == Format::Proposals { proposal::BYTES_MAX } else { RECORD_BYTES_MAX }) {
            reader.line = record.as_ref().map_or(reader.line + 1, |record| record.line);
            match record.and_then(|record| record.bytes.ok_or_else(proposal::too_large)) {
                Ok(bytes) if format == Format::Proposals => {
                    let proposal = Proposal::parse(&bytes, &reader.parse_options);
                    (reader.sink)(reader.line, proposal.map(Imported::from))?;
                }
                Ok(bytes) => match str::from_utf8(&bytes)
                    .map_err(|_| Error::input("this is not UTF-8"))
                    .and_then(|text| json::compact_to_depth(text, DEPTH_MAX))
                {
                    Ok(stored) => take(&mut reader, Json(&stored))?,
                    Err(error) => reader.fault(error)?,
                },
                Err(error) => reader.fault(error)?,
            }
        }
    }
    state.1.finish(&mut reader)?;
    if format != Format::Proposals && reader.emitted == 0 {
        reader.fault(Error::input(format!(
            "{name} holds no tool call or decision in the format {format}; check --from"
        )))?;
    }
    Ok(format)
}

struct Reader<'a> {
    format: Format,
    options: &'a Options,
    parse_options: ParseOptions,
    sink: Sink<'a>,
    line: u64,
    /// For each source id, what tells its uses apart.
    ids: HashMap<String, Vec<String>>,
    emitted: u64,
}

/// A call in another tool's terms. Values are JSON text.
#[derive(Default)]
struct Call {
    fields: Vec<(&'static str, String)>,
    /// The source did not keep `args`.
    not_stored: bool,
    untimed: bool,
    outcome: Option<(Outcome, bool)>,
    reason: Option<String>,
    matched: Vec<String>,
    approvers: Option<Vec<String>>,
    /// Paths that the source had masked.
    masked: Vec<String>,
}

impl Call {
    fn with(mut self, name: &'static str, value: Option<Json>) -> Self {
        self.fields.extend(value.map(|value| (name, value.0.to_owned())));
        self
    }

    fn with_text(self, name: &'static str, text: Option<&str>) -> Self {
        self.with(name, text.filter(|text| !text.is_empty()).map(json::quoted).as_deref().map(Json))
    }

    /// Arguments that are an object, or text that holds one. Anything else is kept under `input`.
    fn with_args(mut self, args: Option<Json>) -> Self {
        let Some(args) = args else { return Self { not_stored: true, ..self } };
        let inner =
            args.text().map(|text| if text.trim().is_empty() { Ok("{}".to_owned()) } else { json::compact(&text) });
        let object = inner.map_or(Some(args.0.to_owned()), Result::ok).filter(|stored| stored.starts_with('{'));
        if object.is_none() && args.text().is_some_and(|text| text.trim_start().starts_with('{')) {
            // The tool could not read these either, so the call did not run.
            (self.outcome, self.reason) = (Some((Outcome::Block, true)), Some("unreadable_arguments".to_owned()));
            self.not_stored = true;
            return self;
        }
        self.fields.push(("args", object.unwrap_or_else(|| format!("{{\"input\":{}}}", args.0))));
        self
    }
}

/// An object of those members that are there.
fn object<'a>(members: impl IntoIterator<Item = (&'a str, Option<Json<'a>>)>) -> Option<String> {
    let mut out = String::new();
    json::write_object(&mut out, members.into_iter().filter_map(|(name, value)| Some((name, value?))), |value, out| {
        out.push_str(value.0)
    });
    Some(out).filter(|out| out != "{}")
}

impl Reader<'_> {
    fn fault(&mut self, error: Error) -> Result<()> {
        self.emitted += 1;
        (self.sink)(self.line, Err(error))
    }

    /// The source's id, numbered from its second use on. A record that is sent twice has one `identity`.
    fn unique(&mut self, id: &str, identity: &str) -> String {
        let uses = self.ids.entry(id.to_owned()).or_default();
        let number = uses.iter().position(|known| known == identity).unwrap_or_else(|| {
            uses.push(identity.to_owned());
            uses.len() - 1
        });
        if number == 0 { id.to_owned() } else { format!("{id}#{}", number + 1) }
    }

    fn emit(&mut self, mut call: Call) -> Result<()> {
        if !call.fields.iter().any(|(name, _)| *name == "agent") {
            call = call.with_text("agent", Some(self.options.agent.as_deref().unwrap_or(self.format.name())));
        }
        call.fields.push((proposal::TOOL_CALL, "true".to_owned()));
        let mut text = String::new();
        json::write_object(&mut text, call.fields, |value, out| out.push_str(&value));
        let imported = Proposal::parse(text.as_bytes(), &self.parse_options).map(|mut proposal| {
            let event = &mut proposal.0;
            event.imported_from = Some(self.format.to_string());
            let withheld = call
                .masked
                .into_iter()
                .map(|path| (path, Cause::Masked))
                .chain(call.not_stored.then(|| ("args".to_owned(), Cause::NotStored)));
            event.withheld = Some(withheld.map(|(path, cause)| (path, cause.to_string())).collect())
                .filter(|paths: &std::collections::BTreeMap<_, _>| !paths.is_empty());
            if let Some((outcome, enforced)) = call.outcome {
                (event.outcome, event.enforced, event.reason, event.approvers) =
                    (Some(outcome), Some(enforced), call.reason, call.approvers);
                (event.rule, event.matched) = (call.matched.first().cloned(), Some(call.matched));
                (event.undetermined, event.signals) = (Some(Vec::new()), Some(Vec::new()));
            }
            Imported { proposal, untimed: call.untimed }
        });
        self.emitted += 1;
        (self.sink)(self.line, imported)
    }
}
