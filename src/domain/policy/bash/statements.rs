//! Follows a script from statement to statement, and keeps track of what is known on each way through it.

use super::{
    parser,
    script::{NamedFile, Script, word_of},
    state::State,
    walker::Walker,
};
use crate::domain::{
    panics,
    policy::{
        gaps::{self, ANY},
        shell::{Command, Stdin, Word, has_misread_continuation, may_be_stream, opaque},
        truth::Tri,
    },
};
use shuck_ast::{
    self as ast, BinaryOp, CompoundCommand, RedirectKind, RedirectTarget, Span, Stmt, StmtSeq, StmtTerminator,
};
use std::{mem, panic::AssertUnwindSafe};

/// A `for` over more words than this is read once, with its variable unknown.
const LOOP_WORDS_MAX: usize = 200;

impl Script {
    /// Reads a line. One that cannot be parsed is opaque.
    pub fn parse(line: &str) -> Self {
        Self::walk(&[line], |walker| walker.source(line))
    }

    /// Reads one command that is already split into words.
    pub fn of_words(words: &[&str]) -> Self {
        let command = Command { words: words.iter().map(|word| word_of(word)).collect(), has_assignments: false };
        Self::walk(words, |walker| walker.run(command, &Stdin::Stream))
    }

    fn walk(texts: &[&str], visit: impl FnOnce(&mut Walker)) -> Self {
        let mut walker = Walker::for_bytes(texts.iter().map(|text| text.len()).sum());
        let is_readable = !texts.iter().any(|text| gaps::has_gap(text) || text.contains('\0'));
        // A panic of the parser library makes the line opaque, like any other that it cannot read.
        if !is_readable
            || parser::with_stack_for(texts, || panics::catch_expected(AssertUnwindSafe(|| visit(&mut walker))))
                .is_err()
        {
            walker.mark_opaque(opaque::UNPARSED);
        }
        walker.finish()
    }
}

impl Walker {
    /// Parses and visits a script.
    pub fn source(&mut self, source: &str) {
        if !self.spend(source.len()) {
            return;
        }
        if let Some(body) = parser::parse(source) {
            return self.statements(&body, source);
        }
        let separated = parser::separate_closing_tags(source);
        match parser::parse(&separated) {
            Some(body) => self.statements(&body, &separated),
            None => self.mark_opaque(opaque::UNPARSED),
        }
    }

    pub fn statements(&mut self, body: &StmtSeq, source: &str) {
        self.nested(|walker| {
            for statement in &body.stmts {
                if let Some(StmtTerminator::Background(_)) = statement.terminator {
                    walker.in_subshell(|walker| walker.statement(statement, source));
                } else {
                    walker.statement(statement, source);
                }
            }
        });
    }

    fn statement(&mut self, statement: &Stmt, source: &str) {
        if !self.spend(0) {
            return;
        }
        let stdin = self.redirects(&statement.redirects, source);
        match &statement.command {
            ast::Command::Simple(command) => self.simple_command(command, &stdin, source),
            ast::Command::Decl(declaration) => self.declaration(declaration, source),
            ast::Command::Builtin(jump) => self.jump(jump, source),
            ast::Command::Binary(chain) => self.chain(chain, source),
            ast::Command::Compound(compound) => self.compound(compound, source),
            ast::Command::Function(function) => {
                self.functions.extend(function.header.static_names().map(ToString::to_string));
                self.deferred(|walker| walker.statement(&function.body, source));
            }
            ast::Command::AnonymousFunction(_) => self.mark_opaque(opaque::UNPARSED),
        }
    }

    /// Visits a pipeline, or a list with `&&` and `||`. The tree leans left, and is too deep to be walked by recursion.
    fn chain(&mut self, chain: &ast::BinaryCommand, source: &str) {
        let is_pipe = |op| matches!(op, BinaryOp::Pipe | BinaryOp::PipeAll);
        let mut links = vec![(chain.op, &*chain.right)];
        let mut first = &*chain.left;
        while let ast::Command::Binary(inner) = &first.command
            && is_pipe(inner.op) == is_pipe(chain.op)
            && first.redirects.is_empty()
        {
            links.push((inner.op, &inner.right));
            first = &inner.left;
        }
        links.reverse();
        if is_pipe(chain.op) { self.pipeline(first, &links, source) } else { self.and_or(first, &links, source) }
    }

    fn pipeline(&mut self, first: &Stmt, links: &[(BinaryOp, &Stmt)], source: &str) {
        let before = self.state.clone();
        self.statement(first, source);
        for (_, statement) in links {
            self.state = before.clone();
            self.statement(statement, source);
        }
        // Some shells run the last part in their own process.
        self.state.join(&before);
    }

    fn and_or(&mut self, first: &Stmt, links: &[(BinaryOp, &Stmt)], source: &str) {
        let mut before_last = self.state.clone();
        self.statement(first, source);
        let mut succeeded = self.state.clone();
        let mut failed = self.state.clone();
        for (operator, statement) in links {
            let (taken, skipped) = match operator {
                BinaryOp::And => (&mut succeeded, &mut failed),
                _ => {
                    // A `cd` is taken to work, except where the line provides for its failure.
                    failed.join_folder(&before_last);
                    (&mut failed, &mut succeeded)
                }
            };
            before_last.clone_from(taken);
            self.state.clone_from(taken);
            self.statement(statement, source);
            taken.clone_from(&self.state);
            skipped.join(&self.state);
        }
        succeeded.join(&failed);
        self.state = succeeded;
    }

    fn compound(&mut self, compound: &CompoundCommand, source: &str) {
        match compound {
            CompoundCommand::BraceGroup(body) => self.statements(body, source),
            CompoundCommand::Subshell(body) => self.in_subshell(|walker| walker.statements(body, source)),
            CompoundCommand::Coproc(coprocess) => {
                self.in_subshell(|walker| walker.statement(&coprocess.body, source));
                self.assign(&coprocess.name, None);
            }
            CompoundCommand::Time(timed) => {
                if let Some(statement) = &timed.command {
                    self.statement(statement, source);
                }
            }
            CompoundCommand::If(command) => self.if_command(command, source),
            CompoundCommand::Case(command) => self.case_command(command, source),
            CompoundCommand::For(command) => self.for_command(command, source),
            CompoundCommand::While(command) => self.repeat(&[&command.condition, &command.body], source, |_| {}),
            CompoundCommand::Until(command) => self.repeat(&[&command.condition, &command.body], source, |_| {}),
            CompoundCommand::Select(command) => {
                self.expand_each(&command.words, source);
                self.repeat(&[&command.body], source, |walker| walker.set_variable(&command.variable, None));
            }
            CompoundCommand::ArithmeticFor(command) => {
                let header = between(command.left_paren_span, command.right_paren_span, source);
                self.repeat(&[&command.body], source, |walker| walker.evaluated("((", header));
            }
            CompoundCommand::Arithmetic(command) => {
                self.evaluated("((", between(command.left_paren_span, command.right_paren_span, source));
            }
            CompoundCommand::Conditional(test) => {
                self.evaluated("[[", between(test.left_bracket_span, test.right_bracket_span, source));
            }
            CompoundCommand::Repeat(_) | CompoundCommand::Foreach(_) | CompoundCommand::Always(_) => {
                self.mark_opaque(opaque::UNPARSED);
            }
        }
    }

    /// Visits the inside of `[[ … ]]` or `(( … ))`. It is recorded as a command named `opener`, which `only_runs`
    /// admits only if it is listed.
    fn evaluated(&mut self, opener: &str, inside: &str) {
        self.visit_expression(inside);
        let compares_numbers =
            || ["-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v"].iter().any(|test| inside.contains(test));
        if opener == "((" {
            self.note_evaluated(inside);
        } else if compares_numbers() {
            self.has_arithmetic = true;
        }
        self.note_subscript_text(inside);
        self.run(Command { words: vec![word_of(opener)], has_assignments: false }, &Stdin::Stream);
    }

    fn if_command(&mut self, command: &ast::IfCommand, source: &str) {
        let later_branches = command.elif_branches.iter().map(|(condition, body)| (condition, body));
        let mut ends = Vec::new();
        for (condition, body) in [(&command.condition, &command.then_branch)].into_iter().chain(later_branches) {
            let before = self.state.clone();
            self.statements(condition, source);
            let mut otherwise = self.state.clone();
            otherwise.join_folder(&before);
            self.statements(body, source);
            ends.push(mem::replace(&mut self.state, otherwise));
        }
        if let Some(body) = &command.else_branch {
            self.statements(body, source);
        }
        for end in &ends {
            self.state.join(end);
        }
    }

    /// A branch may fall through into the next, so each starts from all that came before it.
    fn case_command(&mut self, command: &ast::CaseCommand, source: &str) {
        self.expand_whole(command.word.span.slice(source));
        for case in &command.cases {
            for pattern in &case.patterns {
                self.visit_expression(pattern.span.slice(source));
            }
            let skipped = self.state.clone();
            self.statements(&case.body, source);
            self.state.join(&skipped);
        }
    }

    fn for_command(&mut self, command: &ast::ForCommand, source: &str) {
        let [ast::ForTarget { name: Some(name), .. }] = &command.targets[..] else {
            return self.mark_opaque(opaque::UNPARSED);
        };
        let words = command.words.as_ref().map(|words| self.expand_each(words, source));
        let Some(words) = words.filter(|words| (1..=LOOP_WORDS_MAX).contains(&words.len())) else {
            return self.repeat(&[&command.body], source, |walker| walker.set_variable(name, None));
        };
        for word in &words {
            let value = word.with_gaps();
            self.repeat(&[&command.body], source, |walker| walker.set_variable(name, Some(&value)));
        }
    }

    /// Visits the parts of a loop again and again, until a further round would start from what is known already.
    fn repeat(&mut self, parts: &[&StmtSeq], source: &str, start_round: impl Fn(&mut Self)) {
        let outer = self.left_early.take();
        let mut ended = self.state.clone();
        loop {
            start_round(self);
            let start = self.state.clone();
            for part in parts {
                self.statements(part, source);
                ended.join(&self.state);
            }
            if let Some(left_early) = &self.left_early {
                self.state.join(left_early);
                ended.join(left_early);
            }
            self.state.join(&start);
            if self.state == start || !self.spend(0) {
                break;
            }
        }
        self.state = ended;
        // A `break 2` leaves the outer loop too.
        if let Some(outer) = outer {
            self.note_left_early(&outer);
        }
    }

    pub fn note_left_early(&mut self, state: &State) {
        self.left_early.get_or_insert_with(|| state.clone()).join(state);
    }

    pub fn expand_each<'a>(&mut self, words: impl IntoIterator<Item = &'a ast::Word>, source: &str) -> Vec<Word> {
        words.into_iter().flat_map(|word| self.expand(word.span.slice(source))).collect()
    }

    /// Visits a statement's redirections, and gives its standard input.
    fn redirects(&mut self, redirects: &[ast::Redirect], source: &str) -> Stdin {
        let mut stdin = Stdin::Stream;
        for redirect in redirects {
            if let Some(name) = &redirect.fd_var {
                self.assign(name, None);
            }
            let input = match &redirect.target {
                RedirectTarget::Heredoc(document) => Some(self.here_document(document, source)),
                RedirectTarget::Word(word) => self.redirect(redirect.kind, word.span.slice(source)),
            };
            if let Some(input) = input
                && matches!(redirect.fd, None | Some(0))
                && redirect.fd_var.is_none()
            {
                stdin = input;
            }
        }
        stdin
    }

    fn here_document(&mut self, document: &ast::Heredoc, source: &str) -> Stdin {
        let body = document.body.span.slice(source);
        let mut text = body.to_owned();
        if document.delimiter.expands_body {
            if has_misread_continuation(body, &document.delimiter.cooked) {
                self.mark_opaque(opaque::UNPARSED);
            }
            text = self.expand_here_document(body);
        }
        if document.delimiter.strip_tabs {
            text = text.split_inclusive('\n').map(|line| line.trim_start_matches('\t')).collect();
        }
        self.note_subscript_text(&text);
        Stdin::Text(word_of(&text))
    }

    /// Visits one redirection, and gives what it reads from, if it reads.
    fn redirect(&mut self, kind: RedirectKind, target: &str) -> Option<Stdin> {
        if kind == RedirectKind::HereString {
            let text = self.expand_whole(target);
            self.note_subscript_text(&text);
            return Some(Stdin::Text(word_of(&text)));
        }
        // The shell refuses a target that is not exactly one word.
        let file = self.expand(target).into_iter().next().unwrap_or_else(|| word_of("-"));
        let file = Word { is_single: true, ..file };
        let is_descriptor = file.text.chars().all(|c| c.is_ascii_digit() || c == '-');
        match kind {
            RedirectKind::DupInput => return Some(Stdin::Stream),
            // `>&2` copies a descriptor, but `>&out.txt` writes to a file.
            RedirectKind::DupOutput if is_descriptor => return None,
            _ => {}
        }
        let is_written = kind != RedirectKind::Input;
        if is_written && !target.starts_with(">(") {
            self.note_side_effect(if file.text.contains(ANY) { Tri::Undetermined } else { !file.equals("/dev/null") });
        }
        let name = file.with_gaps().into_owned();
        self.script.redirections.push(NamedFile { folder: self.state.folder.clone(), name, is_written });
        let reads = matches!(kind, RedirectKind::Input | RedirectKind::ReadWrite);
        reads.then(|| if may_be_stream(&file) { Stdin::Stream } else { Stdin::File })
    }
}

/// The source between two tokens.
fn between(opener: Span, closer: Span, source: &str) -> &str {
    &source[opener.end.offset()..closer.start.offset()]
}
