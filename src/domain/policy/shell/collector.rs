//! Traverses the syntax tree of a shell line, and collects its commands and side effects.

use super::{
    expansion::Expansion,
    line::{Command, Line, Stdin, Word, opaque},
    parser,
    wrappers::{self, Inner},
};
use crate::domain::{panics, policy::truth::Tri};
use brush_parser::ast::{
    self, CommandPrefixOrSuffixItem as Item, CompoundCommand, IoFileRedirectKind, IoFileRedirectTarget, IoRedirect,
};
use std::panic::AssertUnwindSafe;

/// How deeply scripts and wrappers may be nested inside each other.
const DEPTH_MAX: usize = 16;
/// How much text may be parsed for one line in all. A line can hand the same script to many shells.
const PARSED_BYTES_MAX: usize = 1 << 20;
/// What each script counts towards `PARSED_BYTES_MAX`, on top of its text.
const SCRIPT_OVERHEAD_BYTES: usize = 1024;
/// The kind of path that a shell passes in place of `<(…)`.
const PROCESS_SUBSTITUTION_PATH: &str = "/dev/fd/63";
const STDIN: ast::IoFd = 0;

/// What the text to analyse is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// A line that an agent wants to run. `sudo rm` is two commands, because `sudo` runs `rm`.
    Line,
    /// An operand in a policy. `sudo rm` is one command, whose words are taken as they are written.
    Pattern,
}

impl Line {
    /// Analyses a shell line. A line that cannot be parsed is opaque.
    pub fn parse(text: &str) -> Self {
        collect(text, Mode::Line)
    }
}

pub(super) fn collect(text: &str, mode: Mode) -> Line {
    let mut collector = Collector { line: Line::default(), mode, depth: 0, parsed_bytes: 0 };
    // The parser library panics on a few odd lines. They are opaque, like any other line that it cannot read.
    let result = panics::catch_expected(AssertUnwindSafe(|| collector.script(text)));
    if result.is_err() {
        collector.mark_opaque(opaque::UNPARSED);
    }
    collector.line
}

/// Most methods are named after the kind of syntax that they visit.
struct Collector {
    line: Line,
    mode: Mode,
    depth: usize,
    parsed_bytes: usize,
}

impl Collector {
    /// Notes that the line may run more than its known commands. The first reason is kept.
    fn mark_opaque(&mut self, reason: &'static str) {
        self.line.opaque.get_or_insert(reason);
    }

    fn note_side_effect(&mut self, has_effect: Tri) {
        self.line.side_effect = self.line.side_effect.max(has_effect);
    }

    /// Calls `visit` one level deeper, unless that would pass the limit.
    fn nested(&mut self, visit: impl FnOnce(&mut Self)) {
        if self.depth == DEPTH_MAX {
            self.mark_opaque(opaque::TOO_DEEP);
            return;
        }
        self.depth += 1;
        visit(self);
        self.depth -= 1;
    }

    fn script(&mut self, text: &str) {
        self.parsed_bytes += text.len() + SCRIPT_OVERHEAD_BYTES;
        if self.parsed_bytes > PARSED_BYTES_MAX {
            self.mark_opaque(opaque::TOO_DEEP);
            return;
        }
        match parser::parse(text) {
            Ok(program) => self.nested(|collector| collector.program(&program)),
            Err(reason) => self.mark_opaque(reason),
        }
    }

    fn program(&mut self, program: &ast::Program) {
        for list in &program.complete_commands {
            self.list(list);
        }
    }

    fn list(&mut self, list: &ast::CompoundList) {
        let ast::CompoundList(items) = list;
        for ast::CompoundListItem(chain, _separator) in items {
            self.pipeline(&chain.first);
            for ast::AndOr::And(pipeline) | ast::AndOr::Or(pipeline) in &chain.additional {
                self.pipeline(pipeline);
            }
        }
    }

    fn pipeline(&mut self, pipeline: &ast::Pipeline) {
        for command in &pipeline.seq {
            self.command(command);
        }
    }

    fn command(&mut self, command: &ast::Command) {
        match command {
            ast::Command::Simple(simple) => self.simple_command(simple),
            ast::Command::Compound(compound, redirects) => {
                self.compound_command(compound);
                self.redirects(redirects.as_ref());
            }
            // The body of a function counts as run, whether or not the line calls it.
            ast::Command::Function(function) => {
                let ast::FunctionBody(compound, redirects) = &function.body;
                self.compound_command(compound);
                self.redirects(redirects.as_ref());
            }
            ast::Command::ExtendedTest(test, redirects) => {
                self.evaluated_expression("[[", &test.expr.to_string());
                self.redirects(redirects.as_ref());
            }
        }
    }

    /// Visits the text inside `[[ … ]]` or `(( … ))`. The shell evaluates that text, so the construct is recorded as a
    /// command named `opener`, which `only_runs` admits only if it is listed.
    fn evaluated_expression(&mut self, opener: &str, text: &str) {
        self.expansion(Expansion::of_text(text));
        self.line.commands.push(Command { words: vec![Word::plain(opener)], has_assignments: false });
    }

    fn compound_command(&mut self, compound: &CompoundCommand) {
        match compound {
            CompoundCommand::BraceGroup(group) => self.list(&group.list),
            CompoundCommand::Subshell(subshell) => self.list(&subshell.list),
            CompoundCommand::Arithmetic(command) => self.evaluated_expression("((", &command.expr.value),
            CompoundCommand::Coprocess(command) => self.command(&command.body),
            CompoundCommand::ArithmeticForClause(clause) => {
                for part in [&clause.initializer, &clause.condition, &clause.updater].into_iter().flatten() {
                    self.evaluated_expression("((", &part.value);
                }
                self.list(&clause.body.list);
            }
            CompoundCommand::ForClause(clause) => self.for_clause(clause),
            CompoundCommand::CaseClause(clause) => self.case_clause(clause),
            CompoundCommand::IfClause(clause) => self.if_clause(clause),
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                let ast::WhileOrUntilClauseCommand(condition, body, ..) = clause;
                self.list(condition);
                self.list(&body.list);
            }
        }
    }

    fn for_clause(&mut self, clause: &ast::ForClauseCommand) {
        // A loop such as `for PATH in …` changes which programs its body runs.
        if looks_like_environment_variable(&clause.variable_name) {
            self.note_side_effect(Tri::True);
        }
        for value in clause.values.iter().flatten() {
            self.word(value);
        }
        self.list(&clause.body.list);
    }

    fn case_clause(&mut self, clause: &ast::CaseClauseCommand) {
        self.word(&clause.value);
        for case in &clause.cases {
            for pattern in &case.patterns {
                self.word(pattern);
            }
            if let Some(body) = &case.cmd {
                self.list(body);
            }
        }
    }

    fn if_clause(&mut self, clause: &ast::IfClauseCommand) {
        self.list(&clause.condition);
        self.list(&clause.then);
        for branch in clause.elses.iter().flatten() {
            if let Some(condition) = &branch.condition {
                self.list(condition);
            }
            self.list(&branch.body);
        }
    }

    /// Visits the scripts inside a word, and returns the word without its quotes.
    fn word(&mut self, word: &ast::Word) -> Word {
        self.expansion(Expansion::of_word(&word.value))
    }

    fn expansion(&mut self, expansion: Expansion) -> Word {
        if expansion.is_incomplete {
            self.mark_opaque(opaque::UNPARSED);
        }
        if expansion.may_assign {
            self.note_side_effect(Tri::Undetermined);
        }
        // When arithmetic reads a value such as `a[$(cmd)]`, the shell runs the substitution even if it was quoted.
        let word = expansion.word;
        if !word.computed && (word.text.contains("[$(") || word.text.contains("[`")) {
            self.mark_opaque(opaque::SUBSTITUTION_IN_SUBSCRIPT);
        }
        for script in &expansion.scripts {
            self.script(script);
        }
        word
    }

    fn simple_command(&mut self, simple: &ast::SimpleCommand) {
        let prefix = simple.prefix.iter().flat_map(|ast::CommandPrefix(items)| items);
        let name = simple.word_or_name.clone().map(Item::Word);
        let suffix = simple.suffix.iter().flat_map(|ast::CommandSuffix(items)| items);
        let mut command = Command { words: Vec::new(), has_assignments: false };
        let mut stdin = Stdin::Stream;
        for item in prefix.chain(&name).chain(suffix) {
            match item {
                Item::IoRedirect(redirect) => {
                    if let Some(redirected) = self.redirect(redirect) {
                        stdin = redirected;
                    }
                }
                Item::AssignmentWord(_, word) if command.words.is_empty() => {
                    self.word(word);
                    command.has_assignments = true;
                }
                Item::Word(word) | Item::AssignmentWord(_, word) => command.words.push(self.word(word)),
                Item::ProcessSubstitution(_, subshell) => {
                    self.list(&subshell.list);
                    command.words.push(Word::plain(PROCESS_SUBSTITUTION_PATH));
                }
            }
        }
        if self.mode == Mode::Line {
            let leftovers = command.words.iter().take_while(|word| is_parser_leftover(word)).count();
            command.words.drain(..leftovers);
        }
        if command.words.is_empty() {
            // An assignment with no program sets the variable for the rest of the line.
            self.note_side_effect(Tri::from(command.has_assignments));
        } else {
            self.add_command(command, &stdin);
        }
    }

    /// Records a command that has at least one word, after the commands that it runs in turn.
    fn add_command(&mut self, command: Command, stdin: &Stdin) {
        if !command.words[0].is_literal() {
            self.mark_opaque(opaque::COMPUTED_PROGRAM);
        }
        if self.mode == Mode::Line {
            for inner in wrappers::run_by(&command.words) {
                self.inner(inner, stdin);
            }
        }
        self.line.commands.push(command);
    }

    fn inner(&mut self, inner: Inner, stdin: &Stdin) {
        match inner {
            Inner::Command(command) => self.nested(|collector| collector.add_command(command, stdin)),
            Inner::Script(script) => self.script_in_word(&script),
            Inner::Stdin => match stdin {
                Stdin::Text(script) => self.script_in_word(script),
                // The gate does not look inside script files.
                Stdin::File => {}
                Stdin::Stream => self.mark_opaque(opaque::PIPED_SCRIPT),
            },
            Inner::Opaque(reason) => self.mark_opaque(reason),
        }
    }

    fn script_in_word(&mut self, script: &Word) {
        if script.computed {
            self.mark_opaque(opaque::COMPUTED_SCRIPT);
        }
        self.script(&script.text);
    }

    fn redirects(&mut self, redirects: Option<&ast::RedirectList>) {
        let Some(ast::RedirectList(redirects)) = redirects else { return };
        for redirect in redirects {
            self.redirect(redirect);
        }
    }

    /// Visits a redirection. If it replaces the command's standard input, the new input is returned.
    fn redirect(&mut self, redirect: &IoRedirect) -> Option<Stdin> {
        match redirect {
            IoRedirect::HereString(descriptor, word) => {
                let text = self.word(word);
                if_stdin(*descriptor, Stdin::Text(text))
            }
            IoRedirect::HereDocument(descriptor, document) => {
                let text = self.here_document(document);
                if_stdin(*descriptor, Stdin::Text(text))
            }
            IoRedirect::File(descriptor, IoFileRedirectKind::Read | IoFileRedirectKind::DuplicateInput, source) => {
                let input = self.input_source(source);
                if_stdin(*descriptor, input)
            }
            IoRedirect::File(_descriptor, _kind, target) => {
                self.output_target(target);
                None
            }
            IoRedirect::OutputAndError(file, _append) => {
                let file = self.word(file);
                self.note_write(&file);
                None
            }
        }
    }

    /// Visits the scripts inside a here-document, and returns its text.
    fn here_document(&mut self, document: &ast::IoHereDocument) -> Word {
        let text = &document.doc.value;
        let mut word = Word::plain(text);
        if document.requires_expansion {
            if has_misread_continuation(text, &document.here_end.value) {
                self.mark_opaque(opaque::UNPARSED);
            }
            let expanded = self.expansion(Expansion::of_text(text));
            word.computed = expanded.computed || text.contains('\\');
        }
        word
    }

    fn input_source(&mut self, source: &IoFileRedirectTarget) -> Stdin {
        match source {
            IoFileRedirectTarget::Filename(file) => {
                let file = self.word(file);
                if wrappers::may_be_stream(&file) { Stdin::Stream } else { Stdin::File }
            }
            IoFileRedirectTarget::ProcessSubstitution(_, subshell) => {
                self.list(&subshell.list);
                Stdin::Stream
            }
            IoFileRedirectTarget::Duplicate(descriptor) => {
                self.word(descriptor);
                Stdin::Stream
            }
            IoFileRedirectTarget::Fd(_) => Stdin::Stream,
        }
    }

    fn output_target(&mut self, target: &IoFileRedirectTarget) {
        match target {
            IoFileRedirectTarget::Filename(file) => {
                let file = self.word(file);
                self.note_write(&file);
            }
            IoFileRedirectTarget::ProcessSubstitution(_, subshell) => self.list(&subshell.list),
            // `>&2` copies a descriptor, but `>&out.txt` writes to a file.
            IoFileRedirectTarget::Duplicate(target) => {
                let target = self.word(target);
                if !is_descriptor(&target) {
                    self.note_write(&target);
                }
            }
            IoFileRedirectTarget::Fd(_) => {}
        }
    }

    /// Writing to any file but `/dev/null` is a side effect.
    fn note_write(&mut self, file: &Word) {
        self.note_side_effect(!file.is("/dev/null"));
    }
}

/// Returns `input` if the redirection of `descriptor` applies to standard input, which is the default.
fn if_stdin(descriptor: Option<ast::IoFd>, input: Stdin) -> Option<Stdin> {
    match descriptor {
        None | Some(STDIN) => Some(input),
        Some(_) => None,
    }
}

/// Whether the word after `>&` is a descriptor's number, or the `-` that closes a descriptor.
fn is_descriptor(word: &Word) -> bool {
    !word.computed && word.text.chars().all(|c| c.is_ascii_digit() || c == '-')
}

/// Names of one or two characters, such as `I`, are taken for loop counters.
fn looks_like_environment_variable(name: &str) -> bool {
    name.len() > 2 && !name.contains(char::is_lowercase)
}

/// The parser library leaves the `--` of `time --`, and the `{fd}` of `{fd}>file`, where the program should be.
fn is_parser_leftover(word: &Word) -> bool {
    let is_descriptor_name = word.text.starts_with('{') && word.text.ends_with('}') && !word.computed;
    word.text == "--" || is_descriptor_name
}

/// Whether a line of a here-document is continued with a backslash in a way that the parser library misreads. A shell
/// joins continued lines before it looks for the closing tag or for an expansion, and the library does not.
pub(crate) fn has_misread_continuation(text: &str, tag: &str) -> bool {
    if text.ends_with("\\\n") {
        return true;
    }
    text.lines().any(|line| {
        let Some(start) = line.strip_suffix('\\') else { return false };
        let splits_expansion = start.ends_with('$');
        let splits_tag = tag.starts_with(start.trim_start_matches('\t'));
        splits_expansion || splits_tag
    })
}
