//! Takes in one command: its assignments, what it runs in turn, and what it changes for the rest of the line.

use super::{
    launchers,
    script::{Invocation, word_of},
    walker::{Walker, is_name},
};
use crate::domain::policy::{
    gaps::{ANY, HOME, START},
    shell::{Command, Inner, Stdin, Word, opaque},
    truth::Tri,
};
use shuck_ast::{self as ast, BuiltinCommand, DeclOperand as Declared};

/// The builtins that set the variables which their arguments name.
const SETTERS: [&str; 7] = ["read", "mapfile", "readarray", "getopts", "unset", "let", "wait"];
const DECLARERS: [&str; 5] = ["declare", "typeset", "local", "export", "readonly"];
/// A shell runs the substitutions in the values of these variables, or changes how it finds programs and files by them.
const ACTIVE_VARIABLES: [&str; 6] = ["PS4", "BASH_ENV", "PROMPT_COMMAND", "BASH_CMDS", "BASH_ALIASES", "GLOBIGNORE"];
/// The settings under which the rest of a line means something else.
const ACTIVE_SETTINGS: [&str; 4] = ["expand_aliases", "dotglob", "nullglob", "nocaseglob"];

impl Walker {
    pub fn simple_command(&mut self, command: &ast::SimpleCommand, stdin: &Stdin, source: &str) {
        let mut words = self.expand_each([&command.name].into_iter().chain(&command.args), source);
        // The library leaves the `--` of `time --` where the program should be.
        if words.first().is_some_and(|word| word.text == "--") {
            words.remove(0);
        }
        if words.is_empty() {
            for assignment in &command.assignments {
                self.assignment(assignment.span.slice(source));
            }
            return;
        }
        // `IFS= read` is common, and leaves `IFS` as it was.
        let separators =
            self.state.get("IFS").map(str::to_owned).filter(|value| words[0].text == "read" && !value.is_empty());
        let side_effect = self.script.side_effect;
        let names: Vec<_> = command.assignments.iter().map(|assignment| assignment.target.name.as_str()).collect();
        for assignment in &command.assignments {
            let text = assignment.span.slice(source);
            if text == "IFS=" && separators.is_some() {
                continue;
            }
            self.assignment(text);
        }
        self.script.side_effect = side_effect;
        self.run(Command { words, has_assignments: !names.is_empty() }, stdin);
        // Whether such a variable lasts depends on the shell and on the command.
        for name in names {
            match &separators {
                Some(separators) if name == "IFS" => self.state.set(name, separators),
                _ => self.assign(name, None),
            }
        }
    }

    /// Visits `name=value`, and sets the variable.
    fn assignment(&mut self, text: &str) {
        let (target, value) = text.split_once('=').unwrap_or((text, ""));
        let name = target.trim_end_matches('+');
        if !is_name(name) || value.starts_with('(') {
            let name = text.split(['[', '+', '=']).next().unwrap_or_default();
            self.visit_expression(text);
            self.note_subscript_text(text);
            if text.contains('[') {
                self.note_evaluated(text);
            }
            return self.set_variable(name, None);
        }
        let mut value = self.expand_whole(value);
        if target.ends_with('+') {
            value.insert_str(0, self.state.get(name).unwrap_or(&ANY.to_string()));
        }
        self.set_variable(name, Some(&value));
    }

    /// Sets a variable as the line itself does. `None` is a value that is not known.
    pub fn set_variable(&mut self, name: &str, value: Option<&str>) {
        if ACTIVE_VARIABLES.contains(&name) {
            self.mark_opaque(opaque::COMPUTED_SCRIPT);
        }
        self.note_side_effect(Tri::from(may_be_in_environment(name)));
        self.note_subscript_text(value.unwrap_or_default());
        self.assign(name, value);
    }

    pub fn note_subscript_text(&mut self, text: &str) {
        let Some((before, after)) = text.split_once("[$(").or_else(|| text.split_once("[`")) else { return };
        let follows_name = before.ends_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
        self.has_subscript_text |= follows_name && after.contains(']');
    }

    /// Visits `export`, `local` or the like.
    pub fn declaration(&mut self, declaration: &ast::DeclClause, source: &str) {
        for assignment in &declaration.assignments {
            self.assignment(assignment.span.slice(source));
            self.assign(&assignment.target.name, None);
        }
        // The shell expands every operand before it sets any, so `export a=1 b=$a` reads the old `a`.
        let before = self.state.clone();
        let mut values = Vec::new();
        let mut words = vec![word_of(&declaration.variant)];
        for operand in &declaration.operands {
            match operand {
                Declared::Flag(word) | Declared::Dynamic(word) => words.extend(self.expand_each([word], source)),
                Declared::Name(name) => {
                    self.visit_expression(name.span.slice(source));
                    words.push(word_of(name.span.slice(source)));
                }
                Declared::Assignment(assignment) => {
                    self.assignment(assignment.span.slice(source));
                    let name = assignment.target.name.as_str();
                    let value = self.state.get(name).map(str::to_owned);
                    words.push(word_of(&format!("{name}={}", value.clone().unwrap_or_else(|| ANY.to_string()))));
                    values.push((name, value));
                    self.state.join(&before);
                }
            }
        }
        // `local` fails outside a function, and the library takes `a={b,c}` for one value.
        let is_plain = declaration.variant.as_str() != "local" && !declaration.span.slice(source).contains('{');
        self.run(Command { words, has_assignments: !declaration.assignments.is_empty() }, &Stdin::Stream);
        for (name, value) in values {
            self.assign(name, if is_plain { value.as_deref() } else { None });
        }
    }

    /// Visits `break`, `continue`, `return` or `exit`.
    pub fn jump(&mut self, jump: &BuiltinCommand, source: &str) {
        let (name, first, others, assignments) = match jump {
            BuiltinCommand::Break(jump) => ("break", &jump.depth, &jump.extra_args, &jump.assignments),
            BuiltinCommand::Continue(jump) => ("continue", &jump.depth, &jump.extra_args, &jump.assignments),
            BuiltinCommand::Return(jump) => ("return", &jump.code, &jump.extra_args, &jump.assignments),
            BuiltinCommand::Exit(jump) => ("exit", &jump.code, &jump.extra_args, &jump.assignments),
        };
        let mut words = vec![word_of(name)];
        words.extend(self.expand_each(first.iter().chain(others), source));
        for assignment in assignments {
            self.assignment(assignment.span.slice(source));
            self.assign(&assignment.target.name, None);
        }
        let exits = name == "exit" && words.len() <= 2 && !self.functions.contains(name);
        self.run(Command { words, has_assignments: !assignments.is_empty() }, &Stdin::Stream);
        self.state.has_exited |= exits;
    }

    /// Records a command, after those that it runs in turn.
    pub fn run(&mut self, command: Command, stdin: &Stdin) {
        self.nested(|walker| walker.record(command, stdin, false));
    }

    fn record(&mut self, command: Command, stdin: &Stdin, is_launched: bool) {
        let Command { words, has_assignments } = command;
        let Some(program) = words.first() else { return };
        if !self.spend(words.iter().map(|word| word.text.len() + 1).sum()) {
            return;
        }
        // `$_` gives a later command any of these words.
        words.iter().for_each(|word| self.note_subscript_text(&word.text));
        let folder = self.state.folder.clone();
        let mut is_wrapper = false;
        match program.program_name() {
            Some(name) => {
                is_wrapper = self.run_inner(name, &words, stdin);
                self.apply_builtin(name, &words[1..]);
            }
            // What a launcher runs is a program like any other, and one that is unknown is no command of the shell's.
            None if is_launched => {}
            None => self.mark_opaque(opaque::COMPUTED_PROGRAM),
        }
        self.script.commands.push(Invocation { words, folder, has_assignments, is_launched, is_wrapper });
    }

    /// Visits what a command runs in turn, and gives whether there is anything.
    fn run_inner(&mut self, name: &str, words: &[Word], stdin: &Stdin) -> bool {
        if let Some(launched) = launchers::launched_by(name, words) {
            let command = Command { words: launched.to_vec(), has_assignments: false };
            self.in_subshell(|walker| walker.nested(|walker| walker.record(command, stdin, true)).unwrap_or_default());
            return true;
        }
        let inners = launchers::run_by(name, words);
        let is_wrapper = !inners.is_empty();
        let visit = |walker: &mut Self| inners.into_iter().for_each(|inner| walker.inner(inner, stdin));
        match name {
            "command" | "builtin" | "eval" | "source" | "." => visit(self),
            "trap" | "alias" => self.deferred(visit),
            _ if is_wrapper => self.in_subshell(|walker| {
                walker.state.forget_all_but_lasting();
                if words.iter().any(|word| word.text.starts_with("HOME=")) {
                    walker.state.forget("HOME");
                }
                if launchers::changes_folder(name, words) {
                    walker.state.set_folder(ANY.to_string());
                    walker.state.forget("PWD");
                }
                visit(walker);
            }),
            _ => {}
        }
        is_wrapper
    }

    fn inner(&mut self, inner: Inner, stdin: &Stdin) {
        match (inner, stdin) {
            (Inner::Command(command), _) => self.run(command, stdin),
            (Inner::Script(script), _) => self.script_in_word(&script),
            (Inner::Stdin, Stdin::Text(script)) => self.script_in_word(script),
            // The gate does not look inside script files.
            (Inner::Stdin, Stdin::File) => {}
            (Inner::Stdin, Stdin::Stream) => self.mark_opaque(opaque::PIPED_SCRIPT),
            (Inner::Opaque(reason), _) => self.mark_opaque(reason),
        }
    }

    fn script_in_word(&mut self, script: &Word) {
        if !script.is_literal() {
            self.mark_opaque(opaque::COMPUTED_SCRIPT);
        }
        self.source(&script.text);
    }

    /// Follows what a builtin changes in the shell itself.
    fn apply_builtin(&mut self, name: &str, arguments: &[Word]) {
        let has = |wanted: &str| arguments.iter().any(|word| word.equals(wanted) != Tri::False);
        let has_flag = |letter| arguments.iter().filter_map(Word::short_flags).any(|flags| flags.contains(letter));
        match name {
            "cd" | "pushd" | "popd" => self.change_folder(self.folder_after(name, arguments)),
            "break" | "continue" => self.note_left_early(&self.state.clone()),
            "source" | "." | "eval" => {
                self.unsteady.all_names |= self.is_deferred;
                self.state.forget_all_but_lasting();
            }
            "shopt" if ACTIVE_SETTINGS.into_iter().any(has) => self.mark_opaque(opaque::COMPUTED_PROGRAM),
            "alias" if !self.script.commands.is_empty() && self.script.side_effect == Tri::True => {
                // An earlier assignment may have turned on POSIX mode, in which aliases are expanded.
                self.mark_opaque(opaque::COMPUTED_PROGRAM);
            }
            "set" if has_flag('o') && has("posix") => self.mark_opaque(opaque::COMPUTED_PROGRAM),
            "hash" | "enable" if has_flag('p') || has_flag('f') => self.mark_opaque(opaque::COMPUTED_PROGRAM),
            "mapfile" | "readarray" | "compgen" if has_flag('C') || has_flag('W') => {
                self.mark_opaque(opaque::COMPUTED_SCRIPT)
            }
            "printf" if arguments.first().is_some_and(|word| word.text.starts_with(['-', ANY])) => {
                self.note_set_by(&arguments[..arguments.len().min(2)]);
            }
            "test" | "[" if has("-v") => self.has_arithmetic = true,
            _ if SETTERS.contains(&name) => self.note_set_by(arguments),
            _ if DECLARERS.contains(&name) => self.note_declared(name, arguments),
            _ => {}
        }
    }

    fn folder_after(&self, name: &str, arguments: &[Word]) -> String {
        let is_option = |word: &&Word| matches!(&*word.text, "-L" | "-P" | "-e" | "--");
        let known = match arguments.iter().find(|word| !is_option(word)) {
            _ if name == "popd" || self.functions.contains(name) => None,
            None if name == "cd" => self.state.get("HOME"),
            Some(word) if word.text == "-" => self.state.get("OLDPWD"),
            Some(word) if !word.text.starts_with(['-', '+']) => return enter(&self.state.folder, &word.with_gaps()),
            _ => None,
        };
        known.map_or_else(|| ANY.to_string(), str::to_owned)
    }

    /// Forgets each variable that these arguments may name.
    fn note_set_by(&mut self, arguments: &[Word]) {
        for word in arguments {
            if word.text.starts_with(ANY) || word.may_split() {
                self.forget_all();
            }
            // The name may be attached to an option, as in `-vname`.
            let attached = word.text.strip_prefix('-').and_then(|letters| letters.get(1..));
            self.note_evaluated(attached.unwrap_or(&word.text));
        }
    }

    fn note_declared(&mut self, name: &str, arguments: &[Word]) {
        for word in arguments {
            let (target, value) = word.text.split_once('=').unwrap_or((&word.text, ""));
            // An attribute such as `-n`, `-l` or `-r` changes what later assignments do.
            let gives_attribute = target.starts_with(['-', '+']) && target.contains(|c| !"-xgpfFaA".contains(c));
            if gives_attribute || name == "readonly" || target.contains(ANY) || word.may_split() {
                self.unsteady.all_names = true;
                self.has_arithmetic = true;
                self.forget_all();
            }
            // A quoted list of an array's items is expanded once more.
            if value.starts_with('(') || target.contains('[') {
                self.visit_expression(&word.text);
            }
            if word.text.contains('=') || name != "export" {
                self.set_variable(target.split(['[', '+']).next().unwrap_or_default(), None);
            }
        }
    }
}

/// Whether programs may read a variable of this name. Those in lower case are the line's own, with a few exceptions.
fn may_be_in_environment(name: &str) -> bool {
    let is_loop_counter = name.len() == 1 && ("I"..="K").contains(&name);
    let is_upper_case = !name.contains(char::is_lowercase) && !is_loop_counter;
    is_upper_case || name.ends_with("_proxy") || name.starts_with("npm_") || name == "path"
}

/// The folder that `path` names when it is followed from `folder`.
pub(super) fn enter(folder: &str, path: &str) -> String {
    let has_drive = path.as_bytes().get(1) == Some(&b':');
    if path.starts_with(['/', '\\', HOME, START, ANY]) || has_drive {
        return path.to_owned();
    }
    // `cd a; cd ..` must come back to the same text, or a loop around it would lose the folder.
    let is_plain_name = |name: &str| !matches!(name, "" | "." | "..") && !name.contains([ANY, '\\']);
    match folder.rsplit_once('/') {
        Some((parent, name)) if path == ".." && !parent.is_empty() && is_plain_name(name) => parent.to_owned(),
        _ => format!("{folder}/{path}"),
    }
}
