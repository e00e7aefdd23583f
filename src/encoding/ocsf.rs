//! Events as OCSF API Activity (class 6003), with the security control profile.

use super::event_json;
use crate::domain::{
    decision::Outcome,
    event::{Column, Kind, Row},
};
use serde_json::{Value, json};

/// One line. The whole event rides along under `unmapped`, with its digits as stored.
pub fn line(event: &impl Row) -> String {
    let text = |column| event.text(column);
    let kind = text(Column::Kind).unwrap_or_default();
    let who = text(Column::Agent).or(text(Column::Actor)).unwrap_or("precedent");
    let control = match (event.kind(), event.outcome()) {
        (Some(Kind::Granted | Kind::Released), _) => Some((1, 8, 1)),
        (Some(Kind::Denied | Kind::Expired), _) => Some((2, 25, 2)),
        (Some(Kind::Refused), _) => Some((2, 27, 2)),
        (_, Some(Outcome::Allow)) => Some((1, 1, 1)),
        (_, Some(_)) if !event.enforced() => Some((3, 19, 2)),
        (_, Some(Outcome::Warn)) => Some((1, 19, 2)),
        (_, Some(Outcome::RequireApproval)) => Some((2, 14, 3)),
        (_, Some(Outcome::Block)) => Some((2, 2, 4)),
        (_, None) => None,
    };
    let mut record = json!({
        "category_uid": 6, "class_uid": 6003, "activity_id": 99, "type_uid": 600_399, "activity_name": kind,
        "time": event.at().0,
        "severity_id": control.map_or(1, |(_, _, severity)| severity),
        "action_id": control.map_or(3, |(action, ..)| action),
        "disposition_id": control.map(|(_, disposition, _)| disposition),
        "message": text(Column::Reason),
        "metadata": {
            "version": "1.8.0", "profiles": ["security_control"],
            "product": {"name": "precedent", "vendor_name": "precedent", "version": env!("CARGO_PKG_VERSION")},
            "uid": text(Column::Id), "tenant_uid": text(Column::Tenant), "correlation_uid": text(Column::Ref),
            "logged_time": event.time(Column::RecordedAt).map(|time| time.0),
        },
        "api": {"operation": text(Column::Action).unwrap_or(kind), "request": text(Column::RequestId).map(|id| json!({"uid": id}))},
        "actor": {
            "app_name": who,
            "user": text(Column::Actor).or(text(Column::OnBehalfOf)).map(|name| json!({"name": name})),
            "session": text(Column::Session).map(|id| json!({"uid": id})),
        },
        "src_endpoint": {"name": who},
        "resources": text(Column::Target).map(|name| json!([{"name": name}])),
        "policy": text(Column::PolicyHash).map(|hash| json!({"uid": hash, "name": text(Column::Rule)})),
    });
    drop_nulls(&mut record);
    let mapped = record.to_string();
    format!("{},\"unmapped\":{}}}", &mapped[..mapped.len() - 1], event_json::line(event))
}

fn drop_nulls(value: &mut Value) {
    if let Value::Object(members) = value {
        members.retain(|_, member| !member.is_null());
        members.values_mut().for_each(drop_nulls);
    }
}
