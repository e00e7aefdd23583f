//! Knows the programs that run other programs, such as `sudo`, `sh -c` and `find -exec`, and finds what they run.
//!
//! To add a program that takes options and then a command, add an entry to `WRAPPERS`. A program with any other syntax
//! needs an arm in `run_by`.

use super::line::{Command, Word, opaque};

/// Something that a command runs in turn.
pub(crate) enum Inner {
    Command(Command),
    /// A shell runs this text.
    Script(Word),
    /// A shell runs its standard input.
    Stdin,
    /// The line does not show what is run. The text is a value for `Line::opaque`.
    Opaque(&'static str),
}

/// The syntax of a program that is called as `NAME [OPTIONS] [OPERANDS] COMMAND…`.
struct Wrapper {
    /// The programs that have this syntax, separated by spaces.
    names: &'static str,
    /// The letters of the short options that take a value.
    short: &'static str,
    /// The long options that take a value, separated by spaces.
    long: &'static str,
    /// How many operands come before the command, such as the duration of `timeout`.
    operands: usize,
}

const WRAPPERS: &[Wrapper] = &[
    Wrapper {
        names: "sudo doas",
        short: "ugphCDRTUrta",
        long: "user group prompt host close-from chdir chroot command-timeout other-user role type",
        operands: 0,
    },
    Wrapper { names: "env", short: "uCSa", long: "unset chdir split-string argv0", operands: 0 },
    Wrapper { names: "timeout", short: "sk", long: "signal kill-after", operands: 1 },
    Wrapper {
        names: "xargs",
        short: "adEILnPs",
        long: "arg-file delimiter max-args max-procs max-chars process-slot-var",
        operands: 0,
    },
    Wrapper { names: "nice", short: "n", long: "adjustment", operands: 0 },
    Wrapper { names: "ionice", short: "cnp", long: "class classdata pid", operands: 0 },
    Wrapper { names: "time", short: "fo", long: "format output", operands: 0 },
    Wrapper { names: "exec", short: "a", long: "", operands: 0 },
    Wrapper { names: "stdbuf", short: "ioe", long: "input output error", operands: 0 },
    Wrapper { names: "chroot", short: "", long: "userspec groups", operands: 1 },
    Wrapper { names: "flock", short: "wE", long: "timeout conflict-exit-code", operands: 1 },
    Wrapper { names: "taskset chrt", short: "", long: "", operands: 1 },
    Wrapper { names: "strace ltrace", short: "eopsuPESIabOX", long: "output trace", operands: 0 },
    Wrapper { names: "watch", short: "n", long: "interval", operands: 0 },
    Wrapper {
        names: "xvfb-run",
        short: "nsefpw",
        long: "server-num server-args error-file auth-file xauth-protocol wait",
        operands: 0,
    },
    Wrapper {
        names: "nohup setsid command builtin busybox unbuffer fakeroot unshare caffeinate",
        short: "",
        long: "",
        operands: 0,
    },
];

const SHELLS: &[&str] = &["sh", "bash", "rbash", "dash", "zsh", "ksh", "ash", "mksh", "fish", "csh", "tcsh"];

/// The options of `env` whose value is a whole command line.
const ENV_SPLIT_OPTIONS: &[&str] = &["S", "split-string"];

/// The actions of `find` that run a command.
const FIND_ACTIONS: [&str; 4] = ["-exec", "-execdir", "-ok", "-okdir"];

/// What the command with these words runs in turn.
pub(crate) fn run_by(words: &[Word]) -> Vec<Inner> {
    let Some((program, arguments)) = words.split_first() else { return Vec::new() };
    match program.base_name() {
        name if SHELLS.contains(&name) => Vec::from_iter(run_by_shell(arguments)),
        "eval" => vec![Inner::Opaque(opaque::EVAL), Inner::Script(join_words(arguments))],
        "trap" => Vec::from_iter(trap_handler(arguments)),
        "alias" => arguments.iter().filter_map(alias_body).collect(),
        "source" | "." => Vec::from_iter(arguments.first().and_then(script_file)),
        "su" | "runuser" | "script" => vec![command_option(arguments).unwrap_or(Inner::Stdin)],
        // `command -v` only looks a name up.
        "command" if arguments.first().is_some_and(|word| word.text == "-v" || word.text == "-V") => Vec::new(),
        "find" => run_by_find(arguments),
        name => match Wrapper::named(name) {
            Some(wrapper) => run_by_wrapper(name, wrapper, arguments),
            None => Vec::new(),
        },
    }
}

/// Joins words with spaces into the text of a script.
fn join_words(words: &[Word]) -> Word {
    let texts: Vec<_> = words.iter().map(|word| word.text.as_str()).collect();
    let computed = words.iter().any(|word| word.computed);
    Word { text: texts.join(" "), computed, ..Word::default() }
}

/// Whether reading this path may read a pipe or a socket rather than a file.
pub(crate) fn may_be_stream(file: &Word) -> bool {
    if file.computed || file.text == "-" {
        return true;
    }
    let path = file.text.replace("/./", "/").replace("//", "/");
    ["dev/stdin", "/fd/", "dev/tcp/"].iter().any(|stream| path.contains(stream))
}

/// What a shell runs when it is given `file` as its script. A real file gives `None`: it counts as a program of its
/// own, which the gate does not look inside.
fn script_file(file: &Word) -> Option<Inner> {
    if file.text == "-" || file.text == "/dev/stdin" {
        Some(Inner::Stdin)
    } else if may_be_stream(file) {
        Some(Inner::Opaque(opaque::COMPUTED_SCRIPT))
    } else {
        None
    }
}

fn trap_handler(arguments: &[Word]) -> Option<Inner> {
    let handler = arguments.iter().find(|word| word.text != "--")?;
    if handler.text.starts_with('-') {
        return None;
    }
    Some(Inner::Script(handler.clone()))
}

fn alias_body(definition: &Word) -> Option<Inner> {
    let (_name, body) = definition.text.split_once('=')?;
    Some(Inner::Script(definition.with_text(body)))
}

/// A shell's first operand is its script after `-c`, an argument after `-s`, and otherwise a script file. With `-s` or
/// with no operand, the shell runs its standard input.
fn run_by_shell(arguments: &[Word]) -> Option<Inner> {
    let mut flags = String::new();
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        match word.text.as_str() {
            "--version" | "--help" => return None,
            "--rcfile" | "--init-file" => {
                let _file = words.next();
            }
            option if !word.computed && (option.starts_with("--") || option == "-") => {}
            option if !word.computed && option.len() > 1 && option.starts_with(['-', '+']) => {
                flags.push_str(option);
                // Each `o` or `O` takes the name of a setting, as in `-eo pipefail`.
                for _ in option.matches(['o', 'O']) {
                    let _setting = words.next();
                }
            }
            _ if flags.contains('c') => return Some(Inner::Script(word.clone())),
            _ if flags.contains('s') => break,
            _ => return script_file(word),
        }
    }
    Some(Inner::Stdin)
}

/// The script that is given with `-c` or `--command`.
fn command_option(arguments: &[Word]) -> Option<Inner> {
    for (index, word) in arguments.iter().enumerate() {
        if let Some(script) = word.text.strip_prefix("--command=") {
            return Some(Inner::Script(word.with_text(script)));
        }
        if word.text == "--command" || word.short_flags().is_some_and(|flags| flags.ends_with('c')) {
            let script = arguments.get(index + 1)?;
            return Some(Inner::Script(script.clone()));
        }
    }
    None
}

fn run_by_find(arguments: &[Word]) -> Vec<Inner> {
    let after_each_action = arguments.split(|word| FIND_ACTIONS.contains(&word.text.as_str())).skip(1);
    let mut found: Vec<_> = after_each_action.filter_map(find_action_command).collect();
    // A variable could hold `-exec`, or the `;` that ends one. The first argument is taken to be the folder.
    let has_terminator = arguments.iter().any(|word| word.text == ";" || word.text == "+");
    if has_terminator && arguments.iter().skip(1).any(|word| word.computed) {
        found.push(Inner::Opaque(opaque::COMPUTED_PROGRAM));
    }
    found
}

/// The command in the words that follow `-exec`. It ends at `;`, or at the `+` of `{} +`.
fn find_action_command(after_action: &[Word]) -> Option<Inner> {
    let mut words: Vec<Word> = Vec::new();
    for word in after_action {
        let follows_placeholder = words.last().is_some_and(|previous| previous.text == "{}");
        if word.text == ";" || (word.text == "+" && follows_placeholder) {
            break;
        }
        // `find` replaces `{}` with a path. As an argument, a path cannot be a flag. As the program, or inside the text
        // of a script, it could be anything.
        let is_program_or_script = words.is_empty() || word.text.contains(' ');
        let mut word = word.clone();
        word.computed |= is_program_or_script && word.text.contains("{}");
        words.push(word);
    }
    if words.is_empty() {
        return None;
    }
    Some(Inner::Command(Command { words, has_assignments: false }))
}

fn run_by_wrapper(name: &str, wrapper: &Wrapper, arguments: &[Word]) -> Vec<Inner> {
    let (options, after_options) = wrapper.parse_options(name, arguments);
    let operand_count = wrapper.operands.min(after_options.len());
    let (operands, rest) = after_options.split_at(operand_count);
    let assignment_count = rest.iter().take_while(|word| is_assignment(word)).count();
    let mut words = rest[assignment_count..].to_vec();
    match name {
        "env" if let Some(command_line) = options.value_of(ENV_SPLIT_OPTIONS) => {
            let mut script = vec![command_line.clone()];
            script.extend_from_slice(rest);
            return vec![Inner::Script(join_words(&script))];
        }
        // `flock FILE -c SCRIPT` has an option after its operand.
        "flock" if rest.first().is_some_and(|word| word.text.starts_with('-')) => {
            return Vec::from_iter(command_option(rest));
        }
        "watch" => return vec![Inner::Script(join_words(rest))],
        // With no command, these programs start a shell.
        "sudo" | "doas" if words.is_empty() && options.flags.contains(['s', 'i']) => return vec![Inner::Stdin],
        "chroot" | "unshare" | "fakeroot" if words.is_empty() => return vec![Inner::Stdin],
        "xargs" if !words.is_empty() => add_xargs_input(&mut words, &options),
        _ => {}
    }
    let mut found = Vec::new();
    if !words.is_empty() {
        found.push(Inner::Command(Command { words, has_assignments: assignment_count > 0 }));
    }
    // A computed operand or value may expand to several words, and one of those would then be the program.
    let has_computed_operand = operands.iter().any(|operand| operand.computed);
    let has_computed_value = options.values.iter().any(|option| option.value.computed && !option.value.is_single);
    if has_computed_operand || has_computed_value {
        found.push(Inner::Opaque(opaque::COMPUTED_PROGRAM));
    }
    found
}

fn is_assignment(word: &Word) -> bool {
    word.text.split_once('=').is_some_and(|(name, _value)| !name.contains(['$', '`']))
}

/// `xargs` puts its input in place of the placeholder that `-I` names. Without `-I`, it appends the input.
fn add_xargs_input(words: &mut Vec<Word>, options: &Options) {
    let Some(placeholder) = options.value_of(&["I"]) else {
        words.push(Word::unknown());
        return;
    };
    for word in words {
        word.computed |= word.text.contains(&placeholder.text);
    }
}

/// The options that a wrapper was given.
#[derive(Default)]
struct Options<'a> {
    /// The letters of the short options that take no value.
    flags: String,
    values: Vec<OptionValue<'a>>,
}

struct OptionValue<'a> {
    /// The option's letter or its full long name, without dashes.
    name: &'a str,
    value: Word,
}

/// An option that takes a value, as it appears in one word.
struct ValuedOption<'a> {
    name: &'a str,
    /// The value in the same word, as in `-uroot` or `--user=root`. If this is empty, the value is the next word.
    attached: &'a str,
}

impl Options<'_> {
    /// The first value that was given for any of these names.
    fn value_of(&self, names: &[&str]) -> Option<&Word> {
        self.values.iter().find(|option| names.contains(&option.name)).map(|option| &option.value)
    }
}

impl Wrapper {
    fn named(name: &str) -> Option<&'static Self> {
        WRAPPERS.iter().find(|wrapper| wrapper.names.split(' ').any(|known| known == name))
    }

    /// Reads the options at the start of `arguments`, and returns them with the words that follow.
    fn parse_options<'a>(&self, program: &str, arguments: &'a [Word]) -> (Options<'a>, &'a [Word]) {
        let mut options = Options::default();
        let mut rest = arguments;
        while let Some((word, after_word)) = rest.split_first() {
            // Whatever follows `env -S LINE` belongs to the command in that line.
            let follows_env_split = program == "env" && options.value_of(ENV_SPLIT_OPTIONS).is_some();
            if !word.text.starts_with('-') || follows_env_split {
                break;
            }
            rest = after_word;
            if word.text == "--" {
                break;
            }
            let valued = match word.text.strip_prefix("--") {
                Some(long) => self.long_option(long),
                None => self.short_options(program, &word.text, &mut options.flags),
            };
            let Some(ValuedOption { name, attached }) = valued else { continue };
            if !attached.is_empty() {
                options.values.push(OptionValue { name, value: word.with_text(attached) });
            } else if let Some(next_word) = rest.split_off_first() {
                options.values.push(OptionValue { name, value: next_word.clone() });
            }
        }
        (options, rest)
    }

    /// Reads the text after `--`. Returns `None` if the option takes no value. A long option may be abbreviated.
    fn long_option<'a>(&self, text: &'a str) -> Option<ValuedOption<'a>> {
        let (abbreviation, attached) = text.split_once('=').unwrap_or((text, ""));
        let name = self.long.split(' ').find(|name| name.starts_with(abbreviation))?;
        Some(ValuedOption { name, attached })
    }

    /// Reads a word such as `-Eu`. The first letter that takes a value is returned, and those before it go to `flags`.
    fn short_options<'a>(&self, program: &str, word: &'a str, flags: &mut String) -> Option<ValuedOption<'a>> {
        // These options of `xargs` have an optional value, which can only be the rest of the word.
        if program == "xargs" && word[1..].starts_with(['e', 'i', 'l']) {
            return None;
        }
        let valued_start = word.find(|letter| self.short.contains(letter)).unwrap_or(word.len());
        let (plain_flags, valued) = word.split_at(valued_start);
        flags.push_str(plain_flags);
        let (name, attached) = valued.split_at_checked(1)?;
        Some(ValuedOption { name, attached })
    }
}
