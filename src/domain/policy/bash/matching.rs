//! Matches a line's commands with the operands of `runs` and `only_runs`.
//!
//! On `Tri`, `min` is the logical "and" and `max` is the logical "or".

use super::{
    arguments::{Argument, Arguments, Role},
    programs::{Program, ValueKind},
    script::{Invocation, Script},
    subcommands::Dispatcher,
};
use crate::domain::policy::{
    gaps::{self, ANY, NAME},
    shell::{Pattern, Word},
    truth::Tri,
};

impl Script {
    /// Whether some command matches a pattern. `patterns_for` gives at least the patterns of the named program.
    pub fn runs<'p>(&self, patterns_for: impl Fn(&str) -> Vec<&'p Pattern>) -> Tri {
        let mut truth = if self.opaque.is_some() { Tri::Undetermined } else { Tri::False };
        for command in &self.commands {
            let Some(name) = command.words[0].program_name() else { continue };
            for pattern in patterns_for(name).into_iter().filter(|pattern| pattern.program() == name) {
                truth = truth.max(has_words(name, &command.words[1..], &pattern.words()[1..]));
            }
        }
        truth
    }

    /// Whether every command starts with a pattern's words, and the line has no side effect.
    pub fn only_runs<'p>(&self, patterns_for: impl Fn(&str) -> Vec<&'p Pattern>) -> Tri {
        let mut truth = if self.opaque.is_some() { Tri::Undetermined } else { Tri::True };
        for command in self.commands.iter().filter(|command| !command.is_launched) {
            let is_listed = match command.words[0].program_name() {
                _ if command.has_assignments => Tri::False,
                Some(name) => {
                    any_of(patterns_for(name).into_iter().map(|pattern| starts_with(command, pattern.words())))
                }
                None => Tri::Undetermined,
            };
            truth = truth.min(is_listed);
        }
        truth.min(!self.side_effect)
    }
}

fn any_of(truths: impl Iterator<Item = Tri>) -> Tri {
    truths.max().unwrap_or(Tri::False)
}

fn doubt_if(is_possible: bool) -> Tri {
    if is_possible { Tri::Undetermined } else { Tri::False }
}

/// The strict match of `only_runs`. Harmless options may stand before a subcommand.
fn starts_with(command: &Invocation, pattern: &[Word]) -> Tri {
    let as_written = is_prefix(pattern, &command.words);
    let (program, arguments) = command.words.split_first().expect("a command has a word");
    let Some(dispatcher) = program.program_name().and_then(Dispatcher::named) else { return as_written };
    let located = dispatcher.locate(arguments);
    let after_options = match located.first {
        _ if located.has_risky_option => Tri::False,
        _ if located.is_unknown => Tri::Undetermined,
        Some(start) => is_prefix(&pattern[1..], &arguments[start..]),
        None => Tri::False,
    };
    as_written.max(program.equals(&pattern[0].text).min(after_options))
}

fn is_prefix(pattern: &[Word], words: &[Word]) -> Tri {
    for (index, wanted) in pattern.iter().enumerate() {
        let is_same = words.get(index).map_or(Tri::False, |word| word.equals(&wanted.text));
        // An unknown word may become any number of words, so the words after it prove nothing.
        if is_same != Tri::True {
            return is_same;
        }
    }
    Tri::True
}

/// The loose match of `runs`: whether the `wanted` words are among a command's arguments.
fn has_words(name: &str, arguments: &[Word], wanted: &[Word]) -> Tri {
    let plainly = |wanted: &[Word]| has_all(&Arguments::read(Program::named(name, None), arguments), wanted.iter());
    let Some(dispatcher) = Dispatcher::named(name) else { return plainly(wanted) };
    let Some(wanted_index) = dispatcher.locate(wanted).first else { return plainly(wanted) };
    let subcommand = wanted[wanted_index].text.as_str();

    let located = dispatcher.locate(arguments);
    let as_subcommand = |index: usize| {
        let is_same = arguments[index].equals(subcommand);
        if is_same == Tri::False {
            return Tri::False;
        }
        let mut parsed = Arguments::read(Program::named(name, Some(subcommand)), &arguments[index + 1..]);
        let is_forced_by_ref =
            name == "git" && subcommand == "push" && parsed.operands().any(|word| word.text.starts_with('+'));
        let mut others: Vec<&Word> = wanted[..wanted_index].iter().chain(&wanted[wanted_index + 1..]).collect();
        others.retain(|word| !(is_forced_by_ref && matches!(&*word.text, "-f" | "--force")));
        if dispatcher.is_group(subcommand) && has_other_verb(&parsed, wanted.get(wanted_index + 1)) {
            return Tri::False;
        }
        parsed.items.extend(Arguments::read(Program::named(name, None), &arguments[..index]).items);
        is_same.min(has_all(&parsed, others.into_iter()))
    };
    let by_later_words = any_of(located.later.iter().map(|index| as_subcommand(*index)));
    let by_first_word = any_of(located.first.into_iter().map(as_subcommand));
    by_first_word.max(by_later_words.min(Tri::Undetermined)).max(doubt_if(located.is_unknown))
}

/// Whether a group such as `gh pr` certainly has another verb than the wanted one, which no word spells out either.
fn has_other_verb(arguments: &Arguments, wanted: Option<&Word>) -> bool {
    let Some(wanted) = wanted.filter(|word| !word.text.starts_with('-')) else { return false };
    let starts_with_verb =
        arguments.items.first().is_some_and(|item| matches!(item.role, Role::Operand) && item.word.is_literal());
    let verbs_are_names = wanted.text.chars().all(|c| c.is_ascii_lowercase() || c == '-');
    starts_with_verb && verbs_are_names && !arguments.items.iter().any(|item| item.word.text == wanted.text)
}

fn has_all<'w>(arguments: &Arguments, wanted: impl Iterator<Item = &'w Word>) -> Tri {
    let among = |test: &dyn Fn(&Argument) -> Tri| any_of(arguments.items.iter().map(test));
    let mut truth = Tri::True;
    for wanted in wanted.map(|word| word.text.as_str()) {
        let letters = arguments.letters(wanted);
        for letter in letters.chars() {
            truth = truth.min(among(&|argument| has_letter(arguments, argument, letter)));
        }
        if letters.is_empty() {
            let is_option = wanted.starts_with('-') && wanted != "--" && wanted != "-";
            truth = truth.min(among(&|argument| {
                if is_option { is_long_option(arguments, argument, wanted) } else { is_word(argument, wanted) }
            }));
        }
    }
    truth
}

/// Whether the word is exactly the value of an option, and so none itself.
fn is_only_a_value(argument: &Argument) -> bool {
    matches!(argument.role, Role::Value(_)) && !argument.word.may_split() && !argument.word.has_wildcard
}

fn is_word(argument: &Argument, wanted: &str) -> Tri {
    let is_text = matches!(argument.role, Role::Value(ValueKind::Text));
    if is_text && is_only_a_value(argument) && argument.word.computed {
        return Tri::False;
    }
    argument.word.equals(wanted)
}

fn has_letter(arguments: &Arguments, argument: &Argument, letter: char) -> Tri {
    if is_only_a_value(argument) {
        return Tri::False;
    }
    let text = argument.word.with_gaps();
    let name = match argument.role {
        Role::Option { name, value: Some(_) } if !argument.word.may_split() => name,
        _ => &text,
    };
    if arguments.letters(gaps::known_start(name)).contains(letter) {
        return Tri::True;
    }
    if argument.follows_dashes || name.starts_with("--") || !name.starts_with(['-', ANY, NAME]) {
        return Tri::False;
    }
    let has_room = name.contains([ANY, NAME]) || (letter.is_ascii_digit() && gaps::has_gap(name));
    // Other characters than letters can follow a flag only as the value of a further one.
    let is_all_letters = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || gaps::is_gap(c));
    doubt_if(has_room && (is_all_letters || may_have_value(arguments, name)))
}

/// Whether an unknown word may be an option with an attached value. A file that a wildcard finds is taken not to be.
fn may_have_value(arguments: &Arguments, text: &str) -> bool {
    !arguments.program.is_complete && text.contains(ANY)
}

/// A long option matches with a value too, so `--force=yes` is `--force`.
fn is_long_option(arguments: &Arguments, argument: &Argument, wanted: &str) -> Tri {
    if is_only_a_value(argument) {
        return Tri::False;
    }
    let word = argument.word;
    if word.text == wanted || word.text.strip_prefix(wanted).is_some_and(|rest| rest.starts_with('=')) {
        return Tri::True;
    }
    if argument.follows_dashes {
        return Tri::False;
    }
    let text = word.with_gaps();
    let start = gaps::known_start(&text);
    // Most programs take `--forc` for `--force`. `--force` is not short for `--force-with-lease`, though.
    let unwritten = wanted.strip_prefix(start);
    let is_abbreviation =
        start.len() > 2 && start.starts_with("--") && unwritten.is_some_and(|rest| !rest.contains('-'));
    let may_be_with_value = wanted.starts_with("--")
        && unwritten.is_some()
        && text[start.len()..].starts_with(ANY)
        && may_have_value(arguments, &text);
    gaps::equals(&text, wanted).max(doubt_if(is_abbreviation || may_be_with_value))
}
