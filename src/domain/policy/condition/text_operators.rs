//! The operators that test text, such as `glob` and `regex`: their names, how they compile, and how they run.

use super::{folders, hosts, paths, source::Source};
use crate::domain::{
    named_enum,
    policy::{
        field::{Field, FieldTable, Reader, Value},
        gaps,
        glob::Glob,
        regexes::{DeferredRegex, Regexes},
        shell::Pattern,
        truth::{Cause, Tri, Truth},
    },
    text::fold,
};
use aho_corasick::AhoCorasick;
use regex::Regex;

/// The field that `under` resolves relative paths against.
pub(super) const CWD_FIELD: &str = "context.cwd";

named_enum! {
    /// The name of a text operator, as a policy spells it.
    TextOperator, "operator" {
        Glob = "glob",
        Contains = "contains",
        Regex = "regex",
        Host = "host",
        Under = "under",
        Runs = "runs",
        OnlyRuns = "only_runs",
    }
}

/// A text operator with its compiled operands, which are alternatives.
pub enum TextTest {
    Glob(Vec<Glob>),
    /// A search for the folded operands.
    Contains(AhoCorasick),
    Regex(Vec<Regex>),
    Host(Vec<Glob>),
    /// The folders, and the field `context.cwd`.
    Under(Vec<String>, Field),
    Runs(Vec<Pattern>),
    OnlyRuns(Vec<Pattern>),
}

impl TextTest {
    #[inline]
    pub(super) fn on(&self, text: &str, reader: &Reader) -> Truth {
        match self {
            Self::Glob(globs) => matches_any_glob(globs, text).into(),
            Self::Contains(words) => words.is_match(&*fold(text)).into(),
            Self::Regex(regexes) => regexes.iter().any(|regex| regex.is_match(text)).into(),
            Self::Host(globs) => match hosts::host_of(text) {
                Some(host) => matches_any_glob(globs, &host).into(),
                None => Truth::UNDETERMINED,
            },
            Self::Under(folders, cwd_field) if reader.is_first_engine() => {
                is_under_any(text, folders, cwd_field, reader)
            }
            Self::Runs(patterns) if reader.is_first_engine() => reader.shell(text).runs(patterns).into(),
            Self::OnlyRuns(patterns) if reader.is_first_engine() => reader.shell(text).only_runs(patterns).into(),
            Self::Under(folders, cwd_field) => folders::is_under_any(text, false, folders, cwd_field, reader),
            Self::Runs(_) | Self::OnlyRuns(_) => self.on_other(&Value::Text(text.into()), Source::ROOT, reader),
        }
    }

    /// As `on`, for a text that may be a path with gaps.
    pub(super) fn on_text(&self, text: &str, source: Source, reader: &Reader) -> Truth {
        if !source.has_gaps(&Value::Text(text.into())) {
            return self.on(text, reader);
        }
        match self {
            Self::Glob(globs) if self.deferred_regexes().is_none() => {
                Truth::any(globs.iter().map(|glob| gaps::matches(text, glob).into()))
            }
            Self::Under(folders, cwd_field) => folders::is_under_any(text, true, folders, cwd_field, reader),
            Self::Contains(_) if self.on(text, reader) == Truth::TRUE => Truth::TRUE,
            _ => Truth::UNDETERMINED,
        }
    }

    /// Tests a value that need not be text. Only `runs` and `only_runs` take one: a command that is already split.
    pub(super) fn on_other(&self, value: &Value, source: Source, reader: &Reader) -> Truth {
        let (Self::Runs(patterns) | Self::OnlyRuns(patterns)) = self else { return Truth::UNDETERMINED };
        if reader.is_first_engine() {
            return Truth::UNDETERMINED;
        }
        if matches!(value, Value::Partly(..)) {
            return source.unknown(Cause::Masked);
        }
        self.on_script(value, reader, |name| patterns.iter().filter(|pattern| pattern.program() == name).collect())
    }

    /// Runs `runs` or `only_runs`. `patterns_for` gives this test's patterns for a program.
    pub(super) fn on_script<'p>(
        &self,
        value: &Value,
        reader: &Reader,
        patterns_for: impl Fn(&str) -> Vec<&'p Pattern>,
    ) -> Truth {
        let Some(script) = reader.script(value) else { return Truth::UNDETERMINED };
        let truth = if let Self::Runs(_) = self { script.runs(patterns_for) } else { script.only_runs(patterns_for) };
        if truth == Tri::Undetermined {
            reader.note_doubt(
                script.opaque.unwrap_or(
                    "a computed word could be an option or a subcommand; write it out, or put `--` before it",
                ),
            );
        }
        truth.into()
    }

    /// The regexes, if this is a `regex` whose operands were deferred.
    #[inline]
    pub(super) fn deferred_regexes(&self) -> Option<impl Iterator<Item = &DeferredRegex>> {
        let Self::Glob(globs) = self else { return None };
        globs.first()?.deferred_regex()?;
        Some(globs.iter().filter_map(Glob::deferred_regex))
    }

    /// Compiles operands that were read from `operand_field`. Returns `None` if one is invalid or past a limit.
    pub(super) fn at_run_time(operator: TextOperator, operands: &[&str], operand_field: &Field) -> Option<Self> {
        let mut builder = TextTestBuilder { regexes: Regexes::at_run_time(), ..TextTestBuilder::default() };
        let mut test = builder.build(operator, operands, &mut FieldTable::default()).ok()?;
        if let Self::Under(_, cwd_field) = &mut test {
            // The index that `context.cwd` has in the scope is not known here, so an unknown result names the operand.
            cwd_field.index = operand_field.index;
        }
        Some(test)
    }
}

fn matches_any_glob(globs: &[Glob], text: &str) -> bool {
    let folded = fold(text);
    globs.iter().any(|glob| glob.matches_folded(&folded))
}

fn is_under_any(path: &str, folders: &[String], cwd_field: &Field, reader: &Reader) -> Truth {
    let cwd = reader.read(cwd_field);
    Truth::any(folders.iter().map(|folder| match paths::is_under(path, folder, cwd.as_text()) {
        Some(is_under) => Truth::from(is_under),
        None => Source::of(cwd_field).truth_of_unusable(&cwd, reader),
    }))
}

/// Compiles the operands of text operators. One builder serves a whole policy, because the limits on regexes do.
#[derive(Default)]
pub(super) struct TextTestBuilder {
    pub regexes: Regexes,
    /// The folded operands of the last `contains` that was built. The compiled search cannot give them back.
    pub last_contains_words: Vec<String>,
}

impl TextTestBuilder {
    /// An operator that reads a further field adds it to `fields`. An error is a message for the policy's author.
    pub fn build(
        &mut self,
        operator: TextOperator,
        operands: &[&str],
        fields: &mut FieldTable,
    ) -> Result<TextTest, String> {
        let operands = operands.iter().copied();
        match operator {
            TextOperator::Glob => Ok(TextTest::Glob(operands.map(Glob::new).collect())),
            TextOperator::Contains => {
                self.last_contains_words = operands.map(|word| fold(word).into_owned()).collect();
                let search = AhoCorasick::new(&self.last_contains_words).map_err(|error| error.to_string())?;
                Ok(TextTest::Contains(search))
            }
            TextOperator::Regex if self.regexes.are_deferred() && operands.len() > 0 => {
                let mut stand_ins = Vec::new();
                for pattern in operands {
                    stand_ins.push(Glob::standing_in_for(self.regexes.defer(pattern)?));
                }
                Ok(TextTest::Glob(stand_ins))
            }
            TextOperator::Regex => {
                let mut regexes = Vec::new();
                for pattern in operands {
                    regexes.push(self.regexes.compile(pattern)?);
                }
                Ok(TextTest::Regex(regexes))
            }
            TextOperator::Host => {
                let globs = operands.map(hosts::host_glob).collect::<Result<_, _>>()?;
                Ok(TextTest::Host(globs))
            }
            TextOperator::Under => {
                let cwd_field = fields.get_or_add(CWD_FIELD)?;
                let folders = operands.map(str::to_owned).collect();
                Ok(TextTest::Under(folders, cwd_field))
            }
            TextOperator::Runs => {
                let patterns = operands.map(Pattern::parse).collect::<Result<_, _>>()?;
                Ok(TextTest::Runs(patterns))
            }
            TextOperator::OnlyRuns => {
                let patterns = operands.map(Pattern::parse).collect::<Result<_, _>>()?;
                Ok(TextTest::OnlyRuns(patterns))
            }
        }
    }
}
