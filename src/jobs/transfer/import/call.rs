//! A tool call that was found in another tool's record, while it is being put together.

use crate::domain::{
    decision::Outcome,
    json::{self, Json},
};

#[derive(Default)]
pub(super) struct Call {
    /// The members of the proposal, in order. Each value is JSON text.
    pub fields: Vec<(&'static str, String)>,
    /// Whether the source did not keep the arguments.
    pub args_not_stored: bool,
    /// The paths of the arguments that the source had masked.
    pub masked: Vec<String>,
    /// The name by which the source's result refers to the call.
    pub source_name: Option<String>,
    /// Whether the source keeps no times.
    pub untimed: bool,
    /// What the source decided, if it is a gate.
    pub decision: Option<SourceDecision>,
}

/// A decision that another gate made.
pub(super) struct SourceDecision {
    pub outcome: Outcome,
    pub enforced: bool,
    pub reason: Option<String>,
    /// The rules that fired. The first is taken to be the one that decided.
    pub matched: Vec<String>,
    pub approvers: Option<Vec<String>>,
}

impl SourceDecision {
    /// An enforced decision that names no rule and no approvers.
    pub fn enforced(outcome: Outcome, reason: &str) -> Self {
        Self { outcome, enforced: true, reason: Some(reason.to_owned()), matched: Vec::new(), approvers: None }
    }
}

impl Call {
    pub fn has(&self, name: &str) -> bool {
        self.fields.iter().any(|(known, _)| *known == name)
    }

    /// Adds a field, if the source has a value for it.
    pub fn set(&mut self, name: &'static str, value: Option<Json>) {
        self.set_raw(name, value.map(|value| value.0.to_owned()));
    }

    /// Adds a field whose value is JSON text, if there is a value.
    pub fn set_raw(&mut self, name: &'static str, value: Option<String>) {
        if let Some(value) = value {
            self.fields.push((name, value));
        }
    }

    /// Adds a text field, unless the text is empty.
    pub fn set_text(&mut self, name: &'static str, text: &str) {
        if !text.is_empty() {
            self.fields.push((name, json::quoted(text)));
        }
    }

    /// Adds arguments that are an object, or text that holds one. Any other value is kept under the key `input`.
    pub fn set_args(&mut self, args: Option<Json>) {
        let Some(args) = args else {
            self.args_not_stored = true;
            return;
        };
        if let Some(object) = as_object(args) {
            self.fields.push(("args", object));
            return;
        }
        let is_broken_object = args.text().is_some_and(|text| text.trim_start().starts_with('{'));
        if is_broken_object {
            self.block_for_unreadable_args();
            return;
        }
        self.fields.push(("args", format!("{{\"input\":{}}}", args.0)));
    }

    /// The tool could not read such arguments either, so the call did not run, whatever the source decided.
    fn block_for_unreadable_args(&mut self) {
        self.decision = Some(SourceDecision::enforced(Outcome::Block, "unreadable_arguments"));
        self.args_not_stored = true;
    }
}

/// The JSON text of a value that is an object, or text that holds one. Blank text is an empty object.
fn as_object(value: Json) -> Option<String> {
    let compacted = match value.text() {
        Some(text) if text.trim().is_empty() => "{}".to_owned(),
        Some(text) => json::compact(&text).ok()?,
        None => value.0.to_owned(),
    };
    compacted.starts_with('{').then_some(compacted)
}

/// The JSON text of an object with the members that have a value. `None` if none has.
pub(super) fn object_of<'a>(members: impl IntoIterator<Item = (&'a str, Option<Json<'a>>)>) -> Option<String> {
    let present = members.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let object = write_object(present);
    (object != "{}").then_some(object)
}

/// The JSON text of an object with these members, in this order.
pub(super) fn write_object<'a>(members: impl IntoIterator<Item = (impl AsRef<str>, Json<'a>)>) -> String {
    let mut object = String::new();
    json::write_object(&mut object, members, |value, out| out.push_str(value.0));
    object
}

/// The value at the first of these paths that has one.
pub(super) fn first_of<'a>(record: Json<'a>, paths: &[&str]) -> Option<Json<'a>> {
    paths.iter().find_map(|path| record.at(path))
}

/// The items of a list. An absent value, or one that is no list, has none.
pub(super) fn items_of(list: Option<Json<'_>>) -> impl Iterator<Item = Json<'_>> {
    list.into_iter().flat_map(Json::items)
}
