//! One error type, grouped by what the caller does next.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The input or the usage is wrong: fix it.
    Input,
    /// The thing asked for does not exist.
    NotFound,
    /// The id was used for other content: choose another.
    Conflict,
    /// The request is sound, but the rules or the state forbid it.
    Refused,
    /// The work could not be done now: try again, or mend the environment.
    Failed,
    /// Stored data is missing, unreadable or inconsistent: investigate.
    Damaged,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Cause>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Cause {
    kind: ErrorKind,
    message: String,
    /// Whether any caller may read the message. A fault of the system may name a bucket, a broker or a path.
    is_public: bool,
    hint: Option<Hint>,
    damage: Option<Damage>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Hint {
    /// What stands between the cause and the hint when both are shown.
    separator: &'static str,
    text: String,
}

/// Where and how a chain is damaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Damage {
    /// The events from `seq` on are missing.
    Gap { seq: i64 },
    /// Another event stands where `seq` belongs.
    OutOfOrder { seq: i64 },
    /// Something is wrong with what holds the events from `seq` on.
    BadFile { seq: i64 },
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let is_public = !matches!(kind, ErrorKind::Failed | ErrorKind::Damaged);
        Self(Box::new(Cause { kind, message: message.into(), is_public, hint: None, damage: None }))
    }

    pub fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    pub fn damaged(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Damaged, message)
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Says that the message names nothing but the caller's own request and chain.
    pub(crate) fn public(mut self) -> Self {
        self.0.is_public = true;
        self
    }

    /// Adds what to do about it.
    pub(crate) fn with_hint(self, hint: impl Into<String>) -> Self {
        self.with_hint_after("; ", hint)
    }

    pub(crate) fn with_hint_after(mut self, separator: &'static str, hint: impl Into<String>) -> Self {
        self.0.hint = Some(Hint { separator, text: hint.into() });
        self
    }

    pub(crate) fn with_damage(mut self, damage: Damage) -> Self {
        self.0.damage = Some(damage);
        self
    }

    /// What went wrong, without the hint.
    pub(crate) fn cause(&self) -> &str {
        &self.0.message
    }

    pub(crate) fn hint(&self) -> Option<&str> {
        self.0.hint.as_ref().map(|hint| hint.text.as_str())
    }

    pub(crate) fn damage(&self) -> Option<Damage> {
        self.0.damage
    }

    /// The cause and the hint, without the event that a damaged file starts at.
    pub(crate) fn description(&self) -> String {
        match &self.0.hint {
            Some(Hint { separator, text }) => format!("{}{separator}{text}", self.0.message),
            None => self.0.message.clone(),
        }
    }

    /// The message for a caller who does not run the system.
    pub(crate) fn public_message(&self) -> String {
        if self.0.is_public {
            return self.to_string();
        }
        let what = match self.0.kind {
            ErrorKind::Damaged => "stored data is missing or damaged",
            _ => {
                "the log or the archive cannot be used just now, so nothing may go ahead; send it again with the same id"
            }
        };
        format!("{what}. The operator finds the cause in the server's log")
    }

    /// Puts the place in front of the cause.
    pub fn at(self, place: impl fmt::Display) -> Self {
        let mut placed = Self::new(self.kind(), format!("{place}: {}{}", self.origin(), self.0.message));
        placed.0.hint = self.0.hint;
        placed
    }

    /// The start of the message of a damaged file.
    fn origin(&self) -> String {
        match self.0.damage {
            Some(Damage::BadFile { seq }) => format!("from event #{seq}: "),
            _ => String::new(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", self.origin(), self.description())
    }
}

impl std::error::Error for Error {}

/// Turns a library's error into ours, saying what was being done. Pass `format_args!` to format only on failure.
pub trait Context<T>: Sized {
    fn or_kind(self, kind: ErrorKind, what: impl fmt::Display) -> Result<T>;

    fn or_input(self, what: impl fmt::Display) -> Result<T> {
        self.or_kind(ErrorKind::Input, what)
    }

    fn or_failed(self, what: impl fmt::Display) -> Result<T> {
        self.or_kind(ErrorKind::Failed, what)
    }

    fn or_damaged(self, what: impl fmt::Display) -> Result<T> {
        self.or_kind(ErrorKind::Damaged, what)
    }
}

impl<T, E: fmt::Display> Context<T> for Result<T, E> {
    fn or_kind(self, kind: ErrorKind, what: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::new(kind, format!("{what}: {cause}")))
    }
}
