//! Collects the ways in which a translated policy differs from its source.

use crate::domain::text::quote;

#[derive(Default)]
pub(super) struct Warnings {
    messages: Vec<String>,
}

impl Warnings {
    pub fn about_policy(&mut self, message: impl Into<String>) {
        self.messages.push(message.into());
    }

    pub fn about_rule(&mut self, id: &str, message: &str) {
        self.messages.push(format!("rule {}: {message}", quote(id)));
    }

    pub fn into_messages(self) -> Vec<String> {
        self.messages
    }
}
