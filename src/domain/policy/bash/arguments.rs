//! Tells a command's options, their values and its operands apart.

use super::{
    programs::{Program, ValueKind},
    subcommands::is_listed,
};
use crate::domain::policy::{gaps, shell::Word};

pub(super) struct Arguments<'a> {
    pub program: &'static Program,
    pub items: Vec<Argument<'a>>,
}

pub(super) struct Argument<'a> {
    pub word: &'a Word,
    pub role: Role<'a>,
    /// The word follows `--`, so the program does not take it for an option.
    pub follows_dashes: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Role<'a> {
    /// The name has its dashes, and is several letters for short flags that are bundled. A value may be attached.
    Option {
        name: &'a str,
        value: Option<(Option<ValueKind>, &'a str)>,
    },
    /// The value of the option before it.
    Value(ValueKind),
    Operand,
}

impl<'a> Arguments<'a> {
    pub fn read(program: &'static Program, words: &'a [Word]) -> Self {
        let mut items = Vec::new();
        let mut awaited = None;
        let mut follows_dashes = false;
        for word in words {
            let role = match awaited.take() {
                Some(kind) => Role::Value(kind),
                None if follows_dashes || !word.text.starts_with('-') || word.text == "-" => Role::Operand,
                None => read_option(program, &word.text, &mut awaited),
            };
            items.push(Argument { word, role, follows_dashes });
            follows_dashes |= matches!(role, Role::Option { name: "--", .. });
        }
        Self { program, items }
    }

    /// Whether one of the listed options is certainly given.
    pub fn has_any(&self, options: &str) -> bool {
        self.items.iter().any(|item| {
            let Role::Option { name, .. } = item.role else { return false };
            let has_letter = |letter: char| is_listed(options, &format!("-{letter}"));
            is_listed(options, name) || self.letters(name).chars().any(has_letter)
        })
    }

    /// The letters of an option's name, if it is a bundle of short flags.
    pub fn letters<'n>(&self, name: &'n str) -> &'n str {
        match name.strip_prefix('-') {
            Some(letters) if !letters.starts_with('-') && !self.program.has_no_bundles => letters,
            _ => "",
        }
    }

    pub fn operands(&self) -> impl Iterator<Item = &'a Word> {
        self.items.iter().filter(|item| matches!(item.role, Role::Operand)).map(|item| item.word)
    }
}

/// Sets `awaited` if the next word is this option's value.
fn read_option<'a>(program: &Program, text: &'a str, awaited: &mut Option<ValueKind>) -> Role<'a> {
    if text.starts_with("--") || program.has_no_bundles {
        if let Some((name, value)) = text.split_once('=') {
            return Role::Option { name, value: Some((program.value_of(name), value)) };
        }
        *awaited = program.value_of(text);
        return Role::Option { name: text, value: None };
    }
    for (index, letter) in gaps::known_start(text).char_indices().skip(1) {
        let Some(kind) = program.value_of(&format!("-{letter}")) else { continue };
        let (name, value) = text.split_at(index + letter.len_utf8());
        if value.is_empty() {
            *awaited = Some(kind);
        }
        return Role::Option { name, value: Some((Some(kind), value)).filter(|(_, value)| !value.is_empty()) };
    }
    Role::Option { name: text, value: None }
}
