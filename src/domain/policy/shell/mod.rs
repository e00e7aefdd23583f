//! `runs` and `only_runs`: the commands in a shell line.

mod collector;
mod expansion;
mod parser;
mod wrappers;

use super::glob::Glob;
use crate::domain::{decision::Tri, text};

/// All that a shell line would run, as far as its text tells.
#[derive(Debug, Default)]
pub struct Line {
    commands: Vec<Command>,
    /// Why the line may run more than `commands`.
    pub opaque: Option<&'static str>,
    /// It redirects into a file, or sets a variable for what follows.
    side_effect: Tri,
}

#[derive(Clone, Debug)]
struct Command {
    words: Vec<Word>,
    /// Variables are set in front of it.
    assigned: bool,
}

/// A word with its quotes removed.
#[derive(Clone, Debug, Default)]
struct Word {
    text: String,
    /// Part of it comes from a variable, a substitution or braces.
    computed: bool,
    /// It holds an unquoted `*`, `?` or `[…]`.
    wild: bool,
}

impl Word {
    fn plain(text: &str) -> Self {
        Self { text: text.to_owned(), ..Self::default() }
    }

    fn unknown() -> Self {
        Self { computed: true, ..Self::default() }
    }

    /// Whether the word is, or might expand to, `wanted`.
    fn is(&self, wanted: &str) -> Tri {
        if !self.computed && self.text == wanted {
            Tri::True
        } else if self.computed || (self.wild && (self.text.contains('[') || Glob::new(&self.text).matches(wanted))) {
            Tri::Undetermined
        } else {
            Tri::False
        }
    }

    fn base_name(&self) -> &str {
        base_name(&self.text)
    }

    /// The letters of a bundle such as `-rf`.
    fn short_flags(&self) -> Option<&str> {
        self.text.strip_prefix('-').filter(|rest| !self.computed && !rest.is_empty() && !rest.starts_with('-'))
    }
}

fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or_default()
}

/// An operand: a program and further words.
pub struct Pattern(Vec<Word>);

impl Pattern {
    pub fn parse(operand: &str) -> Result<Self, String> {
        let line = collector::parse(operand, false);
        match <[Command; 1]>::try_from(line.commands) {
            Ok([command])
                if !command.assigned
                    && line.side_effect == Tri::False
                    && !command.words.iter().any(|word| word.computed) =>
            {
                Ok(Self(command.words))
            }
            _ => Err(format!(
                "{} is not one plain command; write a program and its words, as in `git push`",
                text::quote(operand)
            )),
        }
    }

    /// The program by base name, and each further word anywhere among the arguments.
    fn is_run_by(&self, command: &Command) -> Tri {
        let (Some((program, arguments)), Some((name, wanted))) = (command.words.split_first(), self.0.split_first())
        else {
            return Tri::False;
        };
        if program.computed || program.wild || program.base_name() != name.base_name() {
            return Tri::False;
        }
        let among = |test: &dyn Fn(&Word) -> Tri| arguments.iter().map(test).max().unwrap_or_default();
        let flag = |letter: char| {
            among(&|word| match word.short_flags().is_some_and(|flags| flags.contains(letter)) {
                true => Tri::True,
                false => word.is(&format!("-{letter}")),
            })
        };
        let word = |wanted: &Word| match wanted.short_flags() {
            Some(flags) => flags.chars().map(flag).min().unwrap_or_default(),
            None => among(&|word| match word.text.split_once('=') {
                Some((option, _)) if option.starts_with("--") && option == wanted.text => Tri::True,
                _ => word.is(&wanted.text),
            }),
        };
        wanted.iter().map(word).min().unwrap_or(Tri::True)
    }

    fn begins(&self, command: &Command) -> Tri {
        let mut truth = Tri::from(!command.assigned);
        for (index, wanted) in self.0.iter().enumerate() {
            match command.words.get(index).map(|word| word.is(&wanted.text)) {
                Some(Tri::True) => {}
                // It may stand for any number of words, so those after it prove nothing.
                Some(Tri::Undetermined) => return truth.min(Tri::Undetermined),
                _ => truth = Tri::False,
            }
        }
        truth
    }
}

impl Line {
    pub fn parse(text: &str) -> Self {
        collector::parse(text, true)
    }

    pub fn runs(&self, patterns: &[Pattern]) -> Tri {
        let each = self.commands.iter().flat_map(|command| patterns.iter().map(|pattern| pattern.is_run_by(command)));
        each.chain(self.opaque.map(|_| Tri::Undetermined)).max().unwrap_or_default()
    }

    pub fn only_runs(&self, patterns: &[Pattern]) -> Tri {
        let admitted = |command| patterns.iter().map(|pattern| pattern.begins(command)).max().unwrap_or_default();
        self.commands
            .iter()
            .map(admitted)
            .chain(self.opaque.map(|_| Tri::Undetermined))
            .fold(!self.side_effect, Tri::min)
    }
}
