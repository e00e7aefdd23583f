//! Walks the parser's tree and collects the commands.

use super::{
    Command, Line, Word,
    guard::{TOO_DEEP, UNPARSED, program},
    words::Expansion,
    wrappers::{self, Inner},
};
use crate::domain::decision::Tri;
use brush_parser::ast::{
    self, CommandPrefixOrSuffixItem as Item, CompoundCommand, IoFileRedirectKind, IoFileRedirectTarget, IoRedirect,
};

/// Scripts within scripts, and wrappers within wrappers.
const DEPTH_MAX: usize = 16;
/// What one line may have parsed in all, since a script can be handed to many shells.
const WORK_BYTES_MAX: usize = 1 << 20;

pub(super) fn parse(text: &str, unwrap: bool) -> Line {
    let mut walker = Walker { line: Line::default(), depth: 0, work: 0, unwrap };
    // The parser panics on a few odd lines. Those are undetermined like any other that it cannot read.
    if crate::domain::panics::catch_expected(std::panic::AssertUnwindSafe(|| walker.script(text))).is_err() {
        walker.doubt(UNPARSED);
    }
    walker.line
}

struct Walker {
    line: Line,
    depth: usize,
    work: usize,
    /// Look inside wrappers too.
    unwrap: bool,
}

/// Where a command's standard input comes from.
enum Input {
    Inherited,
    File,
    Text(Word),
}

impl Walker {
    fn doubt(&mut self, why: &'static str) {
        self.line.opaque.get_or_insert(why);
    }

    fn deeper(&mut self, step: impl FnOnce(&mut Self)) {
        if self.depth == DEPTH_MAX {
            return self.doubt(TOO_DEEP);
        }
        self.depth += 1;
        step(self);
        self.depth -= 1;
    }

    fn script(&mut self, text: &str) {
        self.work += text.len() + 1024;
        match if self.work > WORK_BYTES_MAX { Err(TOO_DEEP) } else { program(text) } {
            Ok(program) => self.deeper(|walker| program.complete_commands.iter().for_each(|list| walker.list(list))),
            Err(why) => self.doubt(why),
        }
    }

    fn list(&mut self, list: &ast::CompoundList) {
        for ast::CompoundListItem(chain, _) in &list.0 {
            let rest = chain.additional.iter().map(|(ast::AndOr::And(pipeline) | ast::AndOr::Or(pipeline))| pipeline);
            [&chain.first]
                .into_iter()
                .chain(rest)
                .flat_map(|pipeline| &pipeline.seq)
                .for_each(|command| self.command(command));
        }
    }

    fn command(&mut self, command: &ast::Command) {
        let redirects = match command {
            ast::Command::Simple(simple) => return self.simple(simple),
            ast::Command::Compound(compound, redirects)
            | ast::Command::Function(ast::FunctionDefinition {
                body: ast::FunctionBody(compound, redirects), ..
            }) => {
                self.compound(compound);
                redirects
            }
            ast::Command::ExtendedTest(test, redirects) => {
                self.builtin("[[", &test.expr.to_string());
                redirects
            }
        };
        for redirect in redirects.iter().flat_map(|list| &list.0) {
            self.redirect(redirect);
        }
    }

    /// A construct of the shell's own that evaluates text, which an allow-list must name to admit.
    fn builtin(&mut self, name: &str, text: &str) {
        self.expand(Expansion::of_text(text));
        self.line.commands.push(Command { words: vec![Word::plain(name)], assigned: false });
    }

    fn compound(&mut self, compound: &CompoundCommand) {
        match compound {
            CompoundCommand::BraceGroup(ast::BraceGroupCommand { list, .. })
            | CompoundCommand::Subshell(ast::SubshellCommand { list, .. }) => self.list(list),
            CompoundCommand::Arithmetic(command) => self.builtin("((", &command.expr.value),
            CompoundCommand::Coprocess(command) => self.command(&command.body),
            CompoundCommand::ArithmeticForClause(clause) => {
                for part in [&clause.initializer, &clause.condition, &clause.updater].into_iter().flatten() {
                    self.builtin("((", &part.value);
                }
                self.list(&clause.body.list);
            }
            CompoundCommand::ForClause(clause) => {
                // `for PATH in …` changes what the body's names mean.
                if clause.variable_name.len() > 2 && !clause.variable_name.contains(char::is_lowercase) {
                    self.line.side_effect = Tri::True;
                }
                clause.values.iter().flatten().for_each(|value| drop(self.word(value)));
                self.list(&clause.body.list);
            }
            CompoundCommand::CaseClause(clause) => {
                self.word(&clause.value);
                for case in &clause.cases {
                    case.patterns.iter().for_each(|pattern| drop(self.word(pattern)));
                    case.cmd.iter().for_each(|list| self.list(list));
                }
            }
            CompoundCommand::IfClause(clause) => {
                let elses = clause.elses.iter().flatten().flat_map(|other| other.condition.iter().chain([&other.body]));
                [&clause.condition, &clause.then].into_iter().chain(elses).for_each(|list| self.list(list));
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.list(&clause.0);
                self.list(&clause.1.list);
            }
        }
    }

    fn word(&mut self, word: &ast::Word) -> Word {
        self.expand(Expansion::of_word(&word.value))
    }

    fn expand(&mut self, expansion: Expansion) -> Word {
        if expansion.unread {
            self.doubt(UNPARSED);
        }
        if expansion.evaluates {
            self.line.side_effect = self.line.side_effect.max(Tri::Undetermined);
        }
        // A shell runs a substitution in a subscript when arithmetic reads it, even out of a quoted value.
        if !expansion.word.computed && ["[$(", "[`"].iter().any(|trap| expansion.word.text.contains(trap)) {
            self.doubt("a value holds a substitution that arithmetic would run");
        }
        expansion.scripts.iter().for_each(|script| self.script(script));
        expansion.word
    }

    fn simple(&mut self, simple: &ast::SimpleCommand) {
        let (mut command, mut input) = (Command { words: Vec::new(), assigned: false }, Input::Inherited);
        let name = simple.word_or_name.clone().map(Item::Word);
        let prefix = simple.prefix.iter().flat_map(|prefix| &prefix.0);
        for item in prefix.chain(&name).chain(simple.suffix.iter().flat_map(|suffix| &suffix.0)) {
            match item {
                Item::IoRedirect(redirect) => input = self.redirect(redirect).unwrap_or(input),
                Item::AssignmentWord(_, word) if command.words.is_empty() => {
                    self.word(word);
                    command.assigned = true;
                }
                Item::Word(word) | Item::AssignmentWord(_, word) => command.words.push(self.word(word)),
                Item::ProcessSubstitution(_, subshell) => {
                    self.list(&subshell.list);
                    command.words.push(Word::plain("/dev/fd/63"));
                }
            }
        }
        // The parser leaves the `--` of `time --`, and the name in `{fd}>file`, where the program should be.
        let is_stray = |word: &&Word| {
            self.unwrap
                && (word.text == "--" || (word.text.starts_with('{') && word.text.ends_with('}') && !word.computed))
        };
        command.words.drain(..command.words.iter().take_while(is_stray).count());
        match command.words.is_empty() {
            true => self.line.side_effect = self.line.side_effect.max(command.assigned.into()),
            false => self.run(command, &input),
        }
    }

    fn run(&mut self, command: Command, input: &Input) {
        if command.words[0].computed || command.words[0].wild {
            self.doubt("a program's name is computed");
        }
        for inner in if self.unwrap { wrappers::inner(&command.words) } else { Vec::new() } {
            match (&inner, input) {
                (Inner::Command(command), _) => self.deeper(|walker| walker.run(command.clone(), input)),
                (Inner::Script(script), _) | (Inner::Stdin, Input::Text(script)) => {
                    if script.computed {
                        self.doubt("a shell is given computed text");
                    }
                    self.script(&script.text);
                }
                (Inner::Stdin, Input::File) => {}
                (Inner::Stdin, Input::Inherited) => self.doubt("a shell reads its commands from a pipe"),
                (Inner::Unknown(why), _) => self.doubt(why),
            }
        }
        self.line.commands.push(command);
    }

    /// Notes what a redirection writes, and gives the new standard input if it sets one.
    fn redirect(&mut self, redirect: &IoRedirect) -> Option<Input> {
        let (descriptor, input) = match redirect {
            IoRedirect::HereString(descriptor, word) => (descriptor, Input::Text(self.word(word))),
            IoRedirect::HereDocument(descriptor, here) => {
                let (text, tag) = (&here.doc.value, &here.here_end.value);
                // A shell joins continued lines before it looks for the tag or an expansion; the parser does not.
                let misleads = |line: &str| {
                    line.strip_suffix('\\')
                        .is_some_and(|start| start.ends_with('$') || tag.starts_with(start.trim_start_matches('\t')))
                };
                if here.requires_expansion && (text.ends_with("\\\n") || text.lines().any(misleads)) {
                    self.doubt(UNPARSED);
                }
                let computed =
                    here.requires_expansion && (self.expand(Expansion::of_text(text)).computed || text.contains('\\'));
                (descriptor, Input::Text(Word { computed, ..Word::plain(&here.doc.value) }))
            }
            IoRedirect::OutputAndError(word, _) => return self.write_to(word, false),
            IoRedirect::File(descriptor, kind, target) => {
                match (matches!(kind, IoFileRedirectKind::Read | IoFileRedirectKind::DuplicateInput), target) {
                    (reads, IoFileRedirectTarget::ProcessSubstitution(_, subshell)) => {
                        self.list(&subshell.list);
                        (reads.then_some(descriptor)?, Input::Inherited)
                    }
                    (true, IoFileRedirectTarget::Filename(word)) => {
                        let is_pipe = wrappers::is_stream(&self.word(word));
                        (descriptor, if is_pipe { Input::Inherited } else { Input::File })
                    }
                    (true, IoFileRedirectTarget::Duplicate(word)) => {
                        (self.word(word), (descriptor, Input::Inherited)).1
                    }
                    (true, IoFileRedirectTarget::Fd(_)) => (descriptor, Input::Inherited),
                    (false, IoFileRedirectTarget::Filename(word)) => return self.write_to(word, false),
                    (false, IoFileRedirectTarget::Duplicate(word)) => return self.write_to(word, true),
                    (false, IoFileRedirectTarget::Fd(_)) => return None,
                }
            }
        };
        (descriptor.unwrap_or(0) == 0).then_some(input)
    }

    fn write_to(&mut self, target: &ast::Word, may_be_descriptor: bool) -> Option<Input> {
        let target = self.word(target);
        if !(may_be_descriptor && !target.computed && target.text.chars().all(|c| c.is_ascii_digit() || c == '-')) {
            self.line.side_effect = self.line.side_effect.max(!target.is("/dev/null"));
        }
        None
    }
}
