//! Writes events as OCSF API Activity, with the security control profile.

use super::event_json;
use crate::domain::{
    decision::Outcome,
    event::{Column, Kind, Row},
};
use serde_json::{Value, json};

const OCSF_VERSION: &str = "1.8.0";
const CATEGORY_APPLICATION_ACTIVITY: u32 = 6;
const CLASS_API_ACTIVITY: u32 = 6003;
const ACTIVITY_OTHER: u32 = 99;
/// OCSF derives a record's type from its class and its activity.
const TYPE_UID: u32 = CLASS_API_ACTIVITY * 100 + ACTIVITY_OTHER;

/// The values of OCSF's `action_id`.
#[derive(Clone, Copy)]
enum Action {
    Allowed = 1,
    Denied = 2,
    Observed = 3,
}

/// The values of OCSF's `disposition_id`.
#[derive(Clone, Copy)]
enum Disposition {
    Allowed = 1,
    Blocked = 2,
    Approved = 8,
    Delayed = 14,
    Alert = 19,
    Rejected = 25,
    Error = 27,
}

/// The values of OCSF's `severity_id`.
#[derive(Clone, Copy)]
enum Severity {
    Informational = 1,
    Low = 2,
    Medium = 3,
    High = 4,
}

/// What the gate did, in OCSF's terms.
struct Control {
    action: Action,
    disposition: Option<Disposition>,
    severity: Severity,
}

impl Control {
    fn new(action: Action, disposition: Disposition, severity: Severity) -> Self {
        Self { action, disposition: Some(disposition), severity }
    }

    fn of(event: &impl Row) -> Self {
        match event.kind() {
            Some(Kind::Granted | Kind::Released) => {
                Self::new(Action::Allowed, Disposition::Approved, Severity::Informational)
            }
            Some(Kind::Denied | Kind::Expired) => Self::new(Action::Denied, Disposition::Rejected, Severity::Low),
            Some(Kind::Refused) => Self::new(Action::Denied, Disposition::Error, Severity::Low),
            _ => Self::of_outcome(event),
        }
    }

    fn of_outcome(event: &impl Row) -> Self {
        let Some(outcome) = event.outcome() else {
            return Self { action: Action::Observed, disposition: None, severity: Severity::Informational };
        };
        match outcome {
            Outcome::Allow => Self::new(Action::Allowed, Disposition::Allowed, Severity::Informational),
            _ if !event.enforced() => Self::new(Action::Observed, Disposition::Alert, Severity::Low),
            Outcome::Warn => Self::new(Action::Allowed, Disposition::Alert, Severity::Low),
            Outcome::RequireApproval => Self::new(Action::Denied, Disposition::Delayed, Severity::Medium),
            Outcome::Block => Self::new(Action::Denied, Disposition::Blocked, Severity::High),
        }
    }
}

/// The event as one line of OCSF. The key `unmapped` holds the whole event, with its digits as stored.
pub fn line(event: &impl Row) -> String {
    let mut record = mapped_fields(event);
    drop_nulls(&mut record);
    let mapped = record.to_string();
    // The event is added as text, because a `Value` would round the numbers in its inputs.
    let without_closing_brace = &mapped[..mapped.len() - 1];
    format!("{without_closing_brace},\"unmapped\":{}}}", event_json::line(event))
}

/// The fields that OCSF has a place for. Those that the event lacks are null.
fn mapped_fields(event: &impl Row) -> Value {
    let text = |column| event.text(column);
    let control = Control::of(event);
    let kind = text(Column::Kind).unwrap_or_default();
    let app_name = text(Column::Agent).or(text(Column::Actor)).unwrap_or("precedent");
    let user_name = text(Column::Actor).or(text(Column::OnBehalfOf));
    json!({
        "category_uid": CATEGORY_APPLICATION_ACTIVITY,
        "class_uid": CLASS_API_ACTIVITY,
        "activity_id": ACTIVITY_OTHER,
        "type_uid": TYPE_UID,
        "activity_name": kind,
        "time": event.at().0,
        "severity_id": control.severity as u8,
        "action_id": control.action as u8,
        "disposition_id": control.disposition.map(|disposition| disposition as u8),
        "message": text(Column::Reason),
        "metadata": {
            "version": OCSF_VERSION,
            "profiles": ["security_control"],
            "product": {"name": "precedent", "vendor_name": "precedent", "version": env!("CARGO_PKG_VERSION")},
            "uid": text(Column::Id),
            "tenant_uid": text(Column::Tenant),
            "correlation_uid": text(Column::Ref),
            "logged_time": event.time(Column::RecordedAt).map(|time| time.0),
        },
        "api": {
            "operation": text(Column::Action).unwrap_or(kind),
            "request": text(Column::RequestId).map(|id| json!({"uid": id})),
        },
        "actor": {
            "app_name": app_name,
            "user": user_name.map(|name| json!({"name": name})),
            "session": text(Column::Session).map(|id| json!({"uid": id})),
        },
        "src_endpoint": {"name": app_name},
        "resources": text(Column::Target).map(|name| json!([{"name": name}])),
        "policy": text(Column::PolicyHash).map(|hash| json!({"uid": hash, "name": text(Column::Rule)})),
    })
}

/// Removes the null members of an object, and of the objects among its members.
fn drop_nulls(value: &mut Value) {
    let Value::Object(members) = value else { return };
    members.retain(|_, member| !member.is_null());
    for member in members.values_mut() {
        drop_nulls(member);
    }
}
