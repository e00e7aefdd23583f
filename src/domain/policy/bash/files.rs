//! Lists the files that a line names, for `paths` and `writes`.

use super::{
    arguments::{Arguments, Role},
    commands::enter,
    launchers::find_roots,
    programs::{Operands, Program, ValueKind},
    script::{Invocation, NamedFile, Script},
    subcommands::Dispatcher,
};
use crate::domain::policy::{
    gaps::{self, ANY, HOME, START},
    shell::Word,
};
use std::collections::BTreeSet;

/// These are the process's own streams, and no files.
const STREAMS: [&str; 7] = ["", "-", "/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/tty"];

impl Script {
    /// The path of each file, once. A path may have gaps, and is absolute once its `HOME` or `START` is filled in.
    pub fn files(&self, only_written: bool) -> Vec<String> {
        let mut named = Vec::new();
        for command in &self.commands {
            add_files_of(command, &mut named);
        }
        let mut seen = BTreeSet::new();
        let mut paths = Vec::new();
        for NamedFile { folder, name, is_written } in named.iter().chain(&self.redirections) {
            let is_stream = STREAMS.contains(&name.as_str()) || name.starts_with("/dev/fd/");
            let path = enter(folder, name);
            if (*is_written || !only_written) && !is_stream && seen.insert(path.clone()) {
                paths.push(path);
            }
        }
        if self.opaque.is_some() {
            paths.push(ANY.to_string());
        }
        paths
    }
}

/// Gathers the files of one command.
struct Files<'a> {
    folder: String,
    named: &'a mut Vec<NamedFile>,
}

fn add_files_of(command: &Invocation, named: &mut Vec<NamedFile>) {
    let Some(name) = command.words[0].program_name() else { return };
    let mut words = &command.words[1..];
    let mut files = Files { folder: command.folder.clone(), named };
    let mut subcommand = None;
    if let Some(dispatcher) = Dispatcher::named(name)
        && let Some(index) = dispatcher.locate(words).first
    {
        for pair in words[..index].windows(2).filter(|pair| pair[0].text == "-C") {
            files.folder = enter(&files.folder, &pair[1].with_gaps());
        }
        files.add_values(&Arguments::read(Program::named(name, None), &words[..index]));
        subcommand = Some(words[index].text.as_str());
        words = &words[index + 1..];
    }
    if name == "find" {
        return files.add_of_find(words);
    }
    let arguments = Arguments::read(Program::named(name, subcommand), words);
    if command.is_wrapper && name != "xargs" {
        return;
    }
    files.add_values(&arguments);
    match name {
        "dd" => files.add_of_dd(&arguments),
        "tar" => files.add_of_tar(&arguments),
        _ => files.add_operands(name, &arguments),
    }
}

impl Files<'_> {
    fn add(&mut self, name: &str, is_written: bool) {
        let name = name.strip_prefix("file://").unwrap_or(name);
        if !gaps::known_start(name).contains("://") && !name.contains('\n') {
            self.named.push(NamedFile { folder: self.folder.clone(), name: name.to_owned(), is_written });
        }
    }

    /// Adds the files that are values of options.
    fn add_values(&mut self, arguments: &Arguments) {
        for item in &arguments.items {
            let text = item.word.with_gaps();
            let (kind, value) = match item.role {
                Role::Value(kind) => (Some(kind), &*text),
                Role::Option { value: Some(attached), .. } => attached,
                _ => continue,
            };
            match kind {
                Some(ValueKind::Read) => self.add(value, false),
                Some(ValueKind::Written) => self.add(value, true),
                None if value.starts_with(['.', HOME, START]) || value.contains('/') => self.add(value, false),
                // Several programs read a file for `@name` or `field=@name`, where text would otherwise stand.
                _ => self.add(file_in_text(value).unwrap_or_default(), false),
            }
        }
    }

    fn add_operands(&mut self, name: &str, arguments: &Arguments) {
        let program = arguments.program;
        let mut operands: Vec<_> = arguments.operands().map(Word::with_gaps).collect();
        // The `sed` of macOS takes an empty suffix after `-i`.
        if arguments.has_any(program.in_place) {
            operands.retain(|operand| !operand.is_empty());
        }
        let has_text_first = program.first_is_text_unless.is_some_and(|options| !arguments.has_any(options));
        if has_text_first && arguments.operands().next().is_some_and(|first| !first.may_split()) && !operands.is_empty()
        {
            operands.remove(0);
        }
        let searches_folder = program.operands == Operands::ReadOrFolder
            || (name.ends_with("grep") && arguments.has_any("-r -R --recursive"));
        if operands.is_empty() && searches_folder {
            operands.push(".".into());
        }
        match program.operands {
            // `git rm --cached` and `git restore --staged` leave the files as they are.
            _ if name == "git" && arguments.has_any("--cached --staged") => {
                operands.iter().for_each(|operand| self.add(operand, false))
            }
            _ if arguments.has_any(program.in_place) => operands.iter().for_each(|operand| self.add(operand, true)),
            Operands::NoFiles => {
                operands.iter().filter(|operand| operand.starts_with("file://")).for_each(|url| self.add(url, false))
            }
            Operands::Read | Operands::ReadOrFolder => operands.iter().for_each(|operand| self.add_read(name, operand)),
            Operands::Written => operands.iter().for_each(|operand| self.add(operand, true)),
            Operands::Copied | Operands::Moved => {
                let operands: Vec<&str> = operands.iter().map(|operand| &**operand).collect();
                self.add_of_copy(arguments, &operands);
            }
        }
    }

    fn add_read(&mut self, program: &str, operand: &str) {
        // `git show HEAD:a.txt` names a file after the colon.
        let in_revision =
            operand.split_once(':').map(|(_, path)| path).filter(|path| program == "git" && !path.starts_with("//"));
        self.add(in_revision.or_else(|| file_in_text(operand)).unwrap_or(operand), false);
    }

    fn add_of_copy(&mut self, arguments: &Arguments, operands: &[&str]) {
        let given_folder = arguments.items.iter().find_map(|item| match item.role {
            Role::Value(ValueKind::Written) => Some(item.word.text.as_str()),
            Role::Option { value: Some((Some(ValueKind::Written), folder)), .. } => Some(folder),
            _ => None,
        });
        let (target, sources) = match (given_folder, operands) {
            (Some(folder), _) => (folder, operands),
            (None, [sources @ .., target]) if !sources.is_empty() || target.starts_with(ANY) => (*target, sources),
            (None, _) => (".", operands),
        };
        for source in sources {
            self.add(source, arguments.program.operands == Operands::Moved);
        }
        // `host:folder` is on another machine.
        if target.split('/').next().is_some_and(|start| start.find(':') > Some(1)) {
            return;
        }
        self.add(target, true);
        let is_folder = given_folder.is_some() || sources.len() > 1 || target.ends_with(['/', '.', HOME, START]);
        for source in sources.iter().filter(|source| is_folder && !source.contains("://")) {
            self.add(&format!("{target}/{}", source.rsplit('/').next().unwrap_or_default()), true);
        }
    }

    fn add_of_dd(&mut self, arguments: &Arguments) {
        for operand in arguments.operands().map(Word::with_gaps) {
            match operand.split_once('=') {
                Some(("if", file)) => self.add(file, false),
                Some(("of", file)) => self.add(file, true),
                _ if operand.starts_with(ANY) => self.add(&operand, true),
                _ => {}
            }
        }
    }

    fn add_of_tar(&mut self, arguments: &Arguments) {
        let mut operands = arguments.operands().map(Word::with_gaps);
        // In the old style, the first word holds the flags without a dash, and the archive follows it.
        let is_old_style = arguments.items.first().is_some_and(|item| matches!(item.role, Role::Operand));
        let flags = if is_old_style { operands.next().unwrap_or_default() } else { "".into() };
        let creates = flags.contains('c') || arguments.has_any("-c --create");
        let extracts = flags.contains('x') || arguments.has_any("-x --extract");
        if flags.contains('f') {
            self.add(&operands.next().unwrap_or_default(), creates);
        }
        for pair in arguments.items.windows(2) {
            match pair[1].role {
                Role::Value(ValueKind::Read) if pair[0].word.text.ends_with(['f', 'e']) => {
                    self.add(&pair[1].word.with_gaps(), creates)
                }
                Role::Value(ValueKind::Other) => self.folder = enter(&self.folder, &pair[1].word.with_gaps()),
                _ => {}
            }
        }
        if extracts {
            self.add(".", true);
        }
        operands.for_each(|member| self.add(&member, extracts));
    }

    fn add_of_find(&mut self, words: &[Word]) {
        let deletes = words.iter().any(|word| word.text == "-delete");
        for root in find_roots(words) {
            self.add(&root.with_gaps(), deletes);
        }
        self.add_values(&Arguments::read(Program::named("find", None), words));
    }
}

/// The file in `@name` or `field=@name`.
fn file_in_text(text: &str) -> Option<&str> {
    let name = text.strip_prefix('@').or_else(|| text.split_once("=@").map(|(_field, name)| name))?;
    name.split(';').next().filter(|name| !name.contains(char::is_whitespace))
}
