//! Delivers notifications by mail and by webhook.

mod mail;
mod webhook;

pub use mail::{Mailer, mailbox};
pub use webhook::Webhook;
