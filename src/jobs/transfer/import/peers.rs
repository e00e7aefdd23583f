//! The decisions of other gates: OPA, ShadowAudit and Memnox. Their own chains are checked on the way in.

use super::{Call, Options, RECORD_BYTES_MAX, Reader, object};
use crate::domain::{
    Error, Result,
    decision::Outcome,
    digest::Digest,
    json::{self, Json, Shape},
    policy::field,
    text::quote,
};
use crate::storage::{
    foreign::{Database, SQLITE_MAGIC},
    input::Input,
};
use std::collections::HashMap;

/// The four outcomes by the names that peers give them.
pub(super) fn outcome(word: &str) -> Option<Outcome> {
    match word {
        "redact" => Some(Outcome::Warn),
        "escalate" | "ask" => Some(Outcome::RequireApproval),
        "withhold" | "deny" => Some(Outcome::Block),
        ours => Outcome::named(ours),
    }
}

pub(super) fn opa(reader: &mut Reader, entry: Json) -> Result<()> {
    // The console log mixes other messages in.
    let Some(id) = entry.at("decision_id") else { return Ok(()) };
    let verdict = ["result", "result.allow", "result.allowed", "result.decision"]
        .iter()
        .filter_map(|path| entry.at(path))
        .find(|value| matches!(value.shape(), Shape::Bool | Shape::Text));
    let path = entry.text_at("path").or(entry.text_at("query")).unwrap_or_default();
    let recorded = match verdict {
        Some(Json(flag @ ("true" | "false"))) => {
            Some(if (flag == "true") != path.ends_with("deny") { Outcome::Allow } else { Outcome::Block })
        }
        Some(word) => outcome(&word.plain()),
        None => entry.at("result").is_none().then_some(Outcome::Block),
    };
    let Some(recorded) = recorded else {
        return reader.fault(Error::input(
            "the result is no boolean and has no `allow`, `allowed` or `decision`, so its outcome is unknown",
        ));
    };
    let text = |paths: &[&str]| {
        paths.iter().find_map(|path| entry.at("input")?.at(path).filter(|value| value.shape() == Shape::Text))
    };
    let method =
        text(&["attributes.request.http.method"]).map(|method| format!("http.{}", method.plain().to_lowercase()));
    let action =
        text(&["action", "action.name", "tool", "tool_name"]).map(|action| action.plain().into_owned()).or(method);
    let mut call = Call { outcome: Some((recorded, true)), reason: Some(path.to_string()), ..Call::default() }
        .with("id", Some(id));
    call = call.with_text("action", Some(&action.unwrap_or_else(|| path.trim_matches('/').replace('/', "."))));
    call = call
        .with("agent", text(&["agent", "subject.id", "user", "attributes.source.principal"]))
        .with("session", text(&["session"]));
    call = call
        .with("target", text(&["target", "resource.id", "attributes.request.http.path"]))
        .with("time", entry.at("timestamp").or(entry.at("time")));
    let pointers: Vec<_> =
        ["erased", "masked"].iter().filter_map(|list| entry.at(list)).flat_map(Json::items).map(Json::plain).collect();
    // An input that is a proposal already keeps its own `args`; any other is the arguments.
    let (root, args) = entry
        .at("input.args")
        .filter(|_| text(&["action"]).is_some())
        .map_or(("/input", entry.at("input")), |args| ("/input/args", Some(args)));
    let below = pointers.iter().filter_map(|pointer| pointer.strip_prefix(root)?.strip_prefix('/'));
    call.masked = below
        .map(|rest| {
            rest.split('/')
                .fold("args".to_owned(), |path, key| field::join(&path, &key.replace("~1", "/").replace("~0", "~")))
        })
        .collect();
    reader.emit(call.with_args(args.filter(|_| !pointers.iter().any(|pointer| pointer == root))))
}

pub(super) struct State {
    /// ShadowAudit arguments by their hash.
    payloads: HashMap<String, String>,
    /// Its audit rows with their lines. An export lists the newest first, so they are checked once all are read.
    rows: Vec<(u64, String)>,
    memnox_tip: Option<String>,
}

/// JSON as Python writes it with sorted keys, which is what ShadowAudit hashes.
fn pythonic(value: Json, out: &mut String) {
    match value.shape() {
        Shape::Object => {
            let mut entries: Vec<_> = value.entries().collect();
            entries.sort_by(|a, b| a.0.cmp(&b.0));
            json::write_object(out, entries, pythonic);
        }
        Shape::List => json::write_list(out, value.items(), pythonic),
        Shape::Number if value.0.contains(['.', 'e', 'E']) => {
            // Rust switches to an exponent at the same sizes, but writes it with no sign and no padding.
            let real = format!("{:?}", value.0.parse::<f64>().unwrap_or(f64::NAN));
            out.push_str(&real.split_once('e').map_or(real.clone(), |(digits, exponent)| {
                format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
            }));
        }
        _ => out.push_str(value.0),
    }
}

fn python_hash(value: Json) -> String {
    let mut text = String::new();
    pythonic(value, &mut text);
    Digest::of(text).to_string()
}

const SHADOW_HASHED: [&str; 11] = [
    "agent_id",
    "task_context",
    "risk_category",
    "decision",
    "risk_score",
    "threshold",
    "payload_hash",
    "reason",
    "latency_ms",
    "timestamp",
    "prev_hash",
];
const CAPFENCE_HASHED: [&str; 9] = [
    "actor",
    "action",
    "resource",
    "environment",
    "capability",
    "approval_state",
    "policy_decision",
    "execution_result",
    "metadata_json",
];

fn broken(source: &str, cause: &str) -> Error {
    Error::input(format!("{source}'s own chain breaks here ({cause}); get an untouched copy of its log"))
}

impl State {
    pub fn new(options: &Options) -> Result<Self> {
        let mut payloads = HashMap::new();
        let mut keep = |record: &str| {
            let stored = json::compact(record)?;
            if let Some(payload) = Json(&stored).at("payload") {
                let payload = json::compact(&payload.plain())?;
                payloads.insert(python_hash(Json(&payload)), payload);
            }
            Ok(())
        };
        for path in &options.payloads {
            let mut input = Input::open(path)?;
            match input.peek(SQLITE_MAGIC.len())? == SQLITE_MAGIC {
                true => Database::open(path)?.rows("approvals", |row| keep(&row)),
                false => input
                    .records(RECORD_BYTES_MAX)
                    .try_for_each(|record| keep(&String::from_utf8_lossy(&record?.bytes.unwrap_or_default()))),
            }
            .map_err(|error| error.at(path.display()))?;
        }
        Ok(Self { payloads, rows: Vec::new(), memnox_tip: None })
    }

    pub fn shadowaudit(&mut self, reader: &mut Reader, record: Json) -> Result<()> {
        if record.get("tool_name").is_none() {
            self.rows
                .extend(record.get("capfence_replay_version").is_none().then(|| (reader.line, record.0.to_owned())));
            return Ok(());
        }
        // Every trace counts its calls from 1, so the content goes into the id.
        let id = format!("{}@{:.8}", record.at("call_id").map_or("call".into(), Json::plain), Digest::of(record.0));
        let (id, context) =
            (reader.unique(&id, &reader.emitted.to_string()), object([("risk_category", record.at("risk_category"))]));
        let call =
            Call { untimed: true, ..Call::default() }.with_text("id", Some(&id)).with("action", record.at("tool_name"));
        reader.emit(call.with_args(record.at("payload")).with("context", context.as_deref().map(Json)))
    }

    pub fn finish(&mut self, reader: &mut Reader) -> Result<()> {
        self.rows.sort_by_cached_key(|(_, row)| Json(row).get("id").and_then(Json::integer));
        let mut tip = None;
        for (line, row) in &self.rows {
            reader.line = *line;
            let (row, hash) = (Json(row), Json(row).text_at("entry_hash").unwrap_or_default());
            let hashed = |names: &[&str]| {
                python_hash(Json(
                    &object(names.iter().map(|name| (*name, Some(row.get(name).unwrap_or(Json::NULL)))))
                        .unwrap_or_default(),
                ))
            };
            // An export may begin in the middle of the chain, but the first row of all links to nothing.
            let expected = tip.replace(hash.clone()).or((row.get("id") == Some(Json("1"))).then(|| "".into()));
            if hashed(&SHADOW_HASHED) != hash && hashed(&[&SHADOW_HASHED[..], &CAPFENCE_HASHED].concat()) != hash {
                reader.fault(broken(
                    "ShadowAudit",
                    &format!("content-mismatch in row {}, which is left out", row.get("id").unwrap_or(Json::NULL).0),
                ))?;
                continue;
            } else if expected.is_some_and(|expected| expected != row.text_at("prev_hash").unwrap_or_default()) {
                reader
                    .fault(broken("ShadowAudit", "prev-hash-mismatch: a row before this one is missing or changed"))?;
            }
            let (reason, passed) =
                (row.text_at("reason").unwrap_or_default(), row.text_at("decision").as_deref() == Some("pass"));
            let recorded = match reason.split([':', ' ']).next().unwrap_or_default() {
                "approval_required" => Outcome::RequireApproval,
                "policy_deny" | "policy_default_deny" | "drift_detected" => Outcome::Block,
                _ if !passed => Outcome::Block,
                "pass" => Outcome::Warn,
                _ => Outcome::Allow,
            };
            let call = Call {
                outcome: Some((recorded, !passed || recorded <= Outcome::Warn)),
                reason: Some(reason.to_string()),
                ..Call::default()
            };
            let args = row.text_at("payload_hash").and_then(|hash| self.payloads.get(&*hash)).map(|args| Json(args));
            let call = call
                .with_text("id", Some(&format!("shadowaudit_{hash:.24}")))
                .with("agent", row.at("agent_id"))
                .with("time", row.at("timestamp"));
            let call = call
                .with("action", row.at("capability").or(row.at("task_context")))
                .with("environment", row.at("environment"))
                .with_args(args);
            reader.emit(
                call.with("context", object([("risk_category", row.at("risk_category"))]).as_deref().map(Json)),
            )?;
        }
        Ok(())
    }

    pub fn memnox(&mut self, reader: &mut Reader, event: Json) -> Result<()> {
        let first = |names: &[&str]| names.iter().find_map(|name| event.at(name));
        if event.at("occurredAt").is_some() {
            let (hash, previous) =
                (event.text_at("hash").unwrap_or_default(), event.text_at("prevHash").unwrap_or_default());
            let (mut rest, mut canonical) = (String::new(), String::new());
            json::write_object(
                &mut rest,
                event.entries().filter(|(key, _)| key != "hash" && key != "prevHash"),
                |value, out| out.push_str(value.0),
            );
            Json(&rest).write_sorted(&mut canonical);
            let expected = self.memnox_tip.replace(hash.to_string()).unwrap_or_else(|| Digest::default().to_string());
            if !Digest::of(canonical + &previous).is(&hash) {
                return reader.fault(broken(
                    "Memnox",
                    if hash.is_empty() {
                        "missing-hash; the event is left out"
                    } else {
                        "content-mismatch; the event is left out"
                    },
                ));
            } else if previous != expected {
                reader.fault(broken("Memnox", "prev-hash-mismatch: an event before this one is missing or changed"))?;
            }
        }
        // Votes, outcomes and administration share the log, and an export starts with a header.
        let Some(action) = event.at("operation").or(event.at("action").filter(|_| event.at("policyVersion").is_some()))
        else {
            return Ok(());
        };
        let word = event.text_at("effect").unwrap_or_default();
        let Some(applied) = outcome(&word) else {
            return reader.fault(Error::input(format!("the effect {} is none that Memnox has", quote(&word))));
        };
        let is_watching = first(&["enforcementMode", "mode"]).is_some_and(|mode| mode.plain() != "enforce");
        let withheld =
            first(&["withheldEffect", "shadowEffect"]).filter(|_| is_watching).and_then(|word| outcome(&word.plain()));
        let texts = |list: Json| list.items().map(|item| item.plain().into_owned()).collect::<Vec<_>>();
        let call = Call {
            not_stored: true,
            outcome: Some((withheld.unwrap_or(applied), withheld.is_none())),
            reason: event.text_at("reason").map(Into::into),
            matched: event.at("matchedPolicies").map_or_else(
                || first(&["ruleName", "rule.name"]).iter().map(|name| name.plain().into()).collect(),
                texts,
            ),
            approvers: event.at("approvers").map(texts),
            ..Call::default()
        };
        let context = object(
            ["provider", "dataClassification", "jurisdiction", "workingDirectory", "branch"]
                .map(|name| (name, event.at(name))),
        );
        let fields = [
            ("id", event.at("id")),
            ("action", Some(action)),
            ("agent", first(&["agentName", "agent"])),
            ("time", first(&["occurredAt", "at"])),
            ("session", event.at("sessionId")),
            ("target", event.at("target")),
            ("environment", event.at("environment")),
            ("project", event.at("projectId")),
            ("on_behalf_of", event.at("principal")),
            ("model", event.at("model")),
            ("context", context.as_deref().map(Json)),
        ];
        reader.emit(fields.into_iter().fold(call, |call, (name, value)| call.with(name, value)))
    }
}
