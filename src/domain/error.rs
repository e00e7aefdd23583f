//! The crate's one error type, whose kinds tell the caller what to do next.

use std::fmt;

/// A result whose error is [`Error`] unless another type is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in terms of what the caller should do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The input or the usage is wrong. Correct it.
    Input,
    /// The thing that was asked for does not exist.
    NotFound,
    /// The request contradicts what is recorded, as when its id was already used for other content.
    Conflict,
    /// The request is valid, but the rules or the current state forbid it.
    Refused,
    /// The work could not be done now. Try again, or repair the environment.
    Failed,
    /// Stored data is missing, unreadable or inconsistent. An operator must investigate.
    Damaged,
}

/// An error with a kind for programs and a message for people.
///
/// Match on [`Error::kind`]. The message, which `Display` gives, names the cause and usually the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Inner>);

/// The content of an error. It is boxed so that every `Result` stays small.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Inner {
    kind: ErrorKind,
    message: String,
    /// Whether any caller may read the message. The message of a system fault may name a bucket, a broker or a path.
    is_public: bool,
    hint: Option<Hint>,
    damage: Option<Damage>,
}

/// Advice on how to fix an error.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Hint {
    /// The text between the cause and the hint, when both are shown.
    separator: &'static str,
    text: String,
}

/// Where and how a chain is damaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Damage {
    /// The events from `seq` on are missing.
    Gap { seq: i64 },
    /// Another event was found where `seq` belongs.
    OutOfOrder { seq: i64 },
    /// Something is wrong with the file that holds the events from `seq` on.
    BadFile { seq: i64 },
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let is_public = !matches!(kind, ErrorKind::Failed | ErrorKind::Damaged);
        Self(Box::new(Inner { kind, message: message.into(), is_public, hint: None, damage: None }))
    }

    /// An error of the kind [`ErrorKind::Input`].
    pub fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    /// An error of the kind [`ErrorKind::NotFound`].
    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    /// An error of the kind [`ErrorKind::Refused`].
    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    /// An error of the kind [`ErrorKind::Failed`].
    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// An error of the kind [`ErrorKind::Damaged`].
    pub fn damaged(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Damaged, message)
    }

    /// What went wrong, in terms of what to do about it.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Lets any caller read the message. It must name nothing but the caller's own request and chain.
    pub(crate) fn public(mut self) -> Self {
        self.0.is_public = true;
        self
    }

    /// Adds advice on how to fix the error. It is shown after the cause and a semicolon.
    pub(crate) fn with_hint(self, hint: impl Into<String>) -> Self {
        self.with_hint_after("; ", hint)
    }

    /// Like `with_hint`, with another separator between the cause and the hint.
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

    /// The cause and the hint, without the prefix that says at which event a damaged file starts.
    pub(crate) fn description(&self) -> String {
        match &self.0.hint {
            Some(Hint { separator, text }) => format!("{}{separator}{text}", self.0.message),
            None => self.0.message.clone(),
        }
    }

    /// The message for a caller who is not an operator. It reveals nothing about the deployment.
    pub(crate) fn public_message(&self) -> String {
        if self.0.is_public {
            return self.to_string();
        }
        let summary = if self.0.kind == ErrorKind::Damaged {
            "stored data is missing or damaged"
        } else {
            "the log or the archive cannot be used just now, so nothing may go ahead; send it again with the same id"
        };
        format!("{summary}. The operator finds the cause in the server's log")
    }

    /// Puts a location, such as a file's name, in front of the message. The new error keeps the kind and the hint.
    #[doc(hidden)]
    pub fn at(self, location: impl fmt::Display) -> Self {
        let message = format!("{location}: {}{}", self.damage_prefix(), self.0.message);
        let mut located = Self::new(self.kind(), message);
        located.0.hint = self.0.hint;
        located
    }

    /// The words that start the message about a damaged file. For any other error there are none.
    fn damage_prefix(&self) -> String {
        match self.0.damage {
            Some(Damage::BadFile { seq }) => format!("from event #{seq}: "),
            _ => String::new(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", self.damage_prefix(), self.description())
    }
}

impl std::error::Error for Error {}

/// Converts a library's error into an `Error` whose message starts with `what`, the thing that went wrong.
///
/// Pass `format_args!` as `what`, so that the text is formatted only on failure.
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
