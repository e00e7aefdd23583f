//! Sends mail over SMTP.

use crate::domain::{Context, Result, text};
use lettre::{
    Message, SmtpTransport, Transport,
    message::{Mailbox, header::ContentType},
    transport::smtp::SMTP_PORT,
};
use std::time::Duration;
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(15);
const SUBJECT_LENGTH_MAX: usize = 160;
const INVALID_URL: &str = "the SMTP address is invalid; write smtp://host:25, or smtps://user:password@host";

pub struct Mailer {
    transport: SmtpTransport,
    from: Mailbox,
}

/// Parses a mail address.
pub fn mailbox(address: &str) -> Result<Mailbox> {
    address.parse().or_input(format_args!("{} is no mail address", text::quote(address)))
}

impl Mailer {
    /// `url` is like `smtp://host:25`, `smtp://user:password@host:587?tls=required` or `smtps://host`.
    pub fn new(url: &str, from: &str) -> Result<Self> {
        let mut url: Url = url.parse().or_input(INVALID_URL)?;
        // A password must never cross the network in the clear.
        if url.scheme() == "smtp" && url.password().is_some() {
            require_tls(&mut url);
        }
        let builder = SmtpTransport::from_url(url.as_str()).or_input(INVALID_URL)?;
        let transport = builder.timeout(Some(TIMEOUT)).build();
        Ok(Self { transport, from: mailbox(from)? })
    }

    /// `id` must be the same when a message is sent again, so that mail systems can drop the repeat.
    pub fn send(&self, to: &str, id: &str, subject: &str, body: &str) -> Result<()> {
        let recipient = mailbox(to)?;
        let message_id = format!("<{id}@{}>", self.from.email.domain());
        let message = Message::builder()
            .from(self.from.clone())
            .to(recipient)
            .message_id(Some(message_id))
            .subject(text::clip(subject, SUBJECT_LENGTH_MAX))
            .header(ContentType::TEXT_PLAIN)
            .body(body.to_owned())
            .or_input("cannot write the mail")?;
        self.transport.send(&message).or_failed(format_args!("cannot mail {to}"))?;
        Ok(())
    }
}

fn require_tls(url: &mut Url) {
    // Asking for TLS changes the default port, so the port that the plain URL stood for is written out first.
    if url.port().is_none() && url.query().is_none() {
        let _ = url.set_port(Some(SMTP_PORT));
    }
    url.set_query(Some("tls=required"));
}
