//! The operands of `runs` and `only_runs`, and how they match the commands of a line.
//!
//! On `Tri`, `min` is the logical "and" and `max` is the logical "or".

use super::{
    collector::{self, Mode},
    line::{Command, Line, Word},
};
use crate::domain::{policy::truth::Tri, text};
use std::collections::BTreeMap;

/// An operand such as `git push`: a program and further words.
pub struct Pattern(Vec<Word>);

impl Pattern {
    /// Parses an operand, which must be one plain command. An error is a message for the policy's author.
    pub fn parse(operand: &str) -> Result<Self, String> {
        let with_tildes = operand.replace(" $HOME", " ~").replace(" ${HOME}", " ~");
        let is_spelt_out = operand.contains(['\'', '"']);
        let line = collector::collect(if is_spelt_out { operand } else { &with_tildes }, Mode::Pattern);
        if let Ok([command]) = <[Command; 1]>::try_from(line.commands)
            && line.side_effect == Tri::False
            && !command.has_assignments
            && !command.words.iter().any(|word| word.computed)
        {
            return Ok(Self(command.words));
        }
        let operand = text::quote(operand);
        Err(format!("{operand} is not one plain command; write a program and its words, as in `git push`"))
    }

    /// The program, and then the further words.
    pub(crate) fn words(&self) -> &[Word] {
        &self.0
    }

    /// The program's base name, without the `.exe` of Windows.
    pub(crate) fn program(&self) -> &str {
        let name = self.0.first().map_or("", Word::base_name);
        name.strip_suffix(".exe").unwrap_or(name)
    }

    /// The loose match of `runs`. The programs must have the same base name, and each further word of the pattern must
    /// be somewhere among the command's arguments.
    fn is_run_by(&self, command: &Command) -> Tri {
        let Self(words) = self;
        let Some((wanted_program, wanted_arguments)) = words.split_first() else { return Tri::False };
        let Some((program, arguments)) = command.words.split_first() else { return Tri::False };
        // A program whose name is not literal has already made the whole line opaque.
        if !program.is_literal() || program.base_name() != wanted_program.base_name() {
            return Tri::False;
        }
        wanted_arguments.iter().map(|wanted| has_argument(arguments, wanted)).min().unwrap_or(Tri::True)
    }

    /// The strict match of `only_runs`. The command must start with exactly the pattern's words.
    fn is_prefix_of(&self, command: &Command) -> Tri {
        let Self(words) = self;
        let mut truth = Tri::from(!command.has_assignments);
        for (index, wanted) in words.iter().enumerate() {
            let word_matches = command.words.get(index).map_or(Tri::False, |word| word.is(&wanted.text));
            truth = truth.min(word_matches);
            // A word that is expanded may become any number of words, so the words after it prove nothing.
            if word_matches == Tri::Undetermined {
                break;
            }
        }
        truth
    }
}

/// Whether `wanted` is among the arguments. Short flags may be grouped differently, so `-rf` is found in `-f -r`.
fn has_argument(arguments: &[Word], wanted: &Word) -> Tri {
    match wanted.short_flags() {
        Some(letters) => letters.chars().map(|letter| has_short_flag(arguments, letter)).min().unwrap_or(Tri::False),
        None => any_of(arguments.iter().map(|argument| is_word_or_long_option(argument, &wanted.text))),
    }
}

fn has_short_flag(arguments: &[Word], letter: char) -> Tri {
    any_of(arguments.iter().map(|argument| match argument.short_flags() {
        Some(letters) if letters.contains(letter) => Tri::True,
        _ => argument.is(&format!("-{letter}")),
    }))
}

/// Whether the argument is `wanted`. A long option matches with a value too, so `--force=yes` is `--force`.
fn is_word_or_long_option(argument: &Word, wanted: &str) -> Tri {
    match argument.text.split_once('=') {
        Some((option, _value)) if option.starts_with("--") && option == wanted => Tri::True,
        _ => argument.is(wanted),
    }
}

fn any_of(truths: impl Iterator<Item = Tri>) -> Tri {
    truths.max().unwrap_or(Tri::False)
}

impl Line {
    /// Whether some command of the line matches one of the patterns.
    pub fn runs(&self, patterns: &[Pattern]) -> Tri {
        self.has_command(|command| any_of(patterns.iter().map(|pattern| pattern.is_run_by(command))))
    }

    /// Whether every command of the line starts with one of the patterns, and the line has no side effect.
    pub fn only_runs(&self, patterns: &[Pattern]) -> Tri {
        self.has_only_commands(|command| any_of(patterns.iter().map(|pattern| pattern.is_prefix_of(command))))
    }

    fn has_command(&self, matches: impl Fn(&Command) -> Tri) -> Tri {
        let truth = if self.opaque.is_some() { Tri::Undetermined } else { Tri::False };
        self.commands.iter().map(matches).fold(truth, Tri::max)
    }

    fn has_only_commands(&self, is_listed: impl Fn(&Command) -> Tri) -> Tri {
        let mut truth = !self.side_effect;
        if self.opaque.is_some() {
            truth = truth.min(Tri::Undetermined);
        }
        self.commands.iter().map(is_listed).fold(truth, Tri::min)
    }
}

/// Many patterns, filed by their program, so that a command is compared only with those of its own.
pub(crate) struct PatternSet<'a> {
    patterns: &'a [Pattern],
    /// The key is the program's base name. It is `None` for a pattern with no words.
    by_program: BTreeMap<Option<&'a str>, Vec<&'a Pattern>>,
}

impl<'a> PatternSet<'a> {
    pub fn of(patterns: &'a [Pattern]) -> Self {
        let mut by_program: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for pattern in patterns {
            let Pattern(words) = pattern;
            by_program.entry(words.first().map(Word::base_name)).or_default().push(pattern);
        }
        Self { patterns, by_program }
    }

    /// The patterns whose [`Pattern::program`] is `name`.
    pub fn of_program(&self, name: &str) -> Vec<&'a Pattern> {
        let on_windows = format!("{name}.exe");
        let by_program: &BTreeMap<Option<&str>, _> = &self.by_program;
        [name, &on_windows].into_iter().filter_map(|name| by_program.get(&Some(name))).flatten().copied().collect()
    }

    /// Gives the result of [`Line::runs`].
    pub fn are_run_by(&self, line: &Line) -> Tri {
        line.has_command(|command| self.any_with_program_of(command, Pattern::is_run_by))
    }

    /// Gives the result of [`Line::only_runs`].
    pub fn are_all_that_is_run_by(&self, line: &Line) -> Tri {
        line.has_only_commands(|command| match command.words.first() {
            // A program whose name is not literal may be that of any pattern.
            Some(program) if !program.is_literal() => {
                any_of(self.patterns.iter().map(|pattern| pattern.is_prefix_of(command)))
            }
            _ => self.any_with_program_of(command, Pattern::is_prefix_of),
        })
    }

    fn any_with_program_of(&self, command: &Command, matches: fn(&Pattern, &Command) -> Tri) -> Tri {
        let programs = [command.words.first().map(Word::base_name), None];
        let patterns = programs.iter().filter_map(|program| self.by_program.get(program)).flatten();
        any_of(patterns.map(|pattern| matches(pattern, command)))
    }
}
