//! Colour and emphasis for text on a terminal.

use crate::domain::decision::Outcome;
use std::{
    fmt::Display,
    io::{self, IsTerminal},
    sync::LazyLock,
};

/// A style is written as this character, `[`, a number and `m`.
const ESCAPE: char = '\x1b';

static USE_COLOUR: LazyLock<bool> = LazyLock::new(|| {
    let is_turned_off = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    io::stdout().is_terminal() && !is_turned_off
});

/// Each value is the style's number in an ANSI escape sequence.
#[derive(Clone, Copy)]
pub enum Style {
    Strong = 1,
    Faint = 2,
    Bad = 31,
    Good = 32,
    Warning = 33,
    Notice = 36,
}

/// Styles the text if standard output is a terminal and `NO_COLOR` is not set.
pub fn paint(text: impl Display, style: Style) -> String {
    if *USE_COLOUR { format!("{ESCAPE}[{}m{text}{ESCAPE}[0m", style as u8) } else { text.to_string() }
}

pub fn paint_outcome(outcome: Outcome) -> String {
    let style = match outcome {
        Outcome::Allow => Style::Good,
        Outcome::Warn => Style::Warning,
        Outcome::RequireApproval => Style::Notice,
        Outcome::Block => Style::Bad,
    };
    paint(outcome, style)
}

/// Undoes `paint`.
pub fn strip_styles(text: &str) -> String {
    let mut parts = text.split(ESCAPE);
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        plain += part.split_once('m').map_or(part, |(_number, rest)| rest);
    }
    plain
}

/// How many characters of the text a terminal shows.
pub(super) fn visible_width(text: &str) -> usize {
    let mut width = text.chars().count();
    for part in text.split(ESCAPE).skip(1) {
        if let Some(end) = part.find('m') {
            // The sequence also has the escape character and the `m`.
            width -= end + 2;
        }
    }
    width
}
