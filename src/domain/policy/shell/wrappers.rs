//! Programs that run other programs.

use super::{Command, Word};

pub(super) enum Inner {
    Command(Command),
    /// Text that a shell runs.
    Script(Word),
    /// A shell runs its standard input.
    Stdin,
    Unknown(&'static str),
}

/// A wrapper's names; its short options that take a value; its long ones that do; the operands before the command.
const WRAPPERS: &[(&str, &str, &str, usize)] = &[
    (
        "sudo doas",
        "ugphCDRTUrta",
        "user group prompt host close-from chdir chroot command-timeout other-user role type",
        0,
    ),
    ("env", "uCSa", "unset chdir split-string argv0", 0),
    ("timeout", "sk", "signal kill-after", 1),
    ("xargs", "adEILnPs", "arg-file delimiter max-args max-procs max-chars process-slot-var", 0),
    ("nice", "n", "adjustment", 0),
    ("ionice", "cnp", "class classdata pid", 0),
    ("time", "fo", "format output", 0),
    ("exec", "a", "", 0),
    ("stdbuf", "ioe", "input output error", 0),
    ("chroot", "", "userspec groups", 1),
    ("flock", "wE", "timeout conflict-exit-code", 1),
    ("taskset chrt", "", "", 1),
    ("strace ltrace", "eopsuPESIabOX", "output trace", 0),
    ("watch", "n", "interval", 0),
    ("xvfb-run", "nsefpw", "server-num server-args error-file auth-file xauth-protocol wait", 0),
    ("nohup setsid command builtin busybox unbuffer fakeroot unshare caffeinate", "", "", 0),
];

const SHELLS: &[&str] = &["sh", "bash", "rbash", "dash", "zsh", "ksh", "ash", "mksh", "fish", "csh", "tcsh"];

/// What a command runs in its turn.
pub(super) fn inner(words: &[Word]) -> Vec<Inner> {
    let (name, arguments) = (words[0].base_name(), &words[1..]);
    match name {
        _ if SHELLS.contains(&name) => shell(arguments).into_iter().collect(),
        "eval" => vec![Inner::Unknown("it uses eval"), Inner::Script(joined(arguments))],
        "trap" => arguments
            .iter()
            .find(|word| word.text != "--")
            .filter(|word| !word.text.starts_with('-'))
            .cloned()
            .map(Inner::Script)
            .into_iter()
            .collect(),
        "alias" => {
            let body = |word: &Word| {
                Some(Inner::Script(Word { text: word.text.split_once('=')?.1.to_owned(), ..word.clone() }))
            };
            arguments.iter().filter_map(body).collect()
        }
        "source" | "." => arguments.first().and_then(script_file).into_iter().collect(),
        "su" | "runuser" | "script" => vec![command_option(arguments).unwrap_or(Inner::Stdin)],
        "command" if arguments.first().is_some_and(|word| ["-v", "-V"].contains(&&*word.text)) => Vec::new(),
        "find" => find(arguments),
        _ => match WRAPPERS.iter().find(|(names, ..)| names.split(' ').any(|known| known == name)) {
            Some((_, short, long, operands)) => wrapped(name, arguments, short, long, *operands),
            None => Vec::new(),
        },
    }
}

fn joined(words: &[Word]) -> Word {
    let text = words.iter().map(|word| &*word.text).collect::<Vec<_>>().join(" ");
    Word { text, computed: words.iter().any(|word| word.computed), wild: false }
}

pub(super) fn is_stream(file: &Word) -> bool {
    file.computed
        || file.text == "-"
        || ["dev/stdin", "/fd/", "dev/tcp/"]
            .iter()
            .any(|stream| file.text.replace("/./", "/").replace("//", "/").contains(stream))
}

/// A script file is an opaque program, unless it is really a stream.
fn script_file(file: &Word) -> Option<Inner> {
    match &*file.text {
        "-" | "/dev/stdin" => Some(Inner::Stdin),
        _ => is_stream(file).then_some(Inner::Unknown("a shell is given computed text")),
    }
}

fn shell(arguments: &[Word]) -> Option<Inner> {
    let (mut words, mut letters) = (arguments.iter(), String::new());
    while let Some(word) = words.next() {
        match &*word.text {
            "--version" | "--help" => return None,
            "--rcfile" | "--init-file" => drop(words.next()),
            option if !word.computed && (option.starts_with("--") || option == "-") => {}
            option if !word.computed && option.len() > 1 && option.starts_with(['-', '+']) => {
                letters.push_str(option);
                option.matches(['o', 'O']).for_each(|_| _ = words.next());
            }
            _ if letters.contains('c') => return Some(Inner::Script(word.clone())),
            _ if letters.contains('s') => break,
            _ => return script_file(word),
        }
    }
    Some(Inner::Stdin)
}

/// The script after `-c` or `--command`.
fn command_option(arguments: &[Word]) -> Option<Inner> {
    arguments.iter().enumerate().find_map(|(index, word)| match word.text.strip_prefix("--command=") {
        Some(script) => Some(Inner::Script(Word { text: script.to_owned(), ..word.clone() })),
        None if word.text == "--command" || word.short_flags().is_some_and(|flags| flags.ends_with('c')) => {
            arguments.get(index + 1).cloned().map(Inner::Script)
        }
        None => None,
    })
}

fn find(arguments: &[Word]) -> Vec<Inner> {
    let actions = arguments.split(|word| ["-exec", "-execdir", "-ok", "-okdir"].contains(&&*word.text)).skip(1);
    let commands = actions.filter_map(|words| {
        let end = (0..words.len())
            .find(|at| words[*at].text == ";" || (words[*at].text == "+" && *at > 0 && words[at - 1].text == "{}"));
        let mut words = words[..end.unwrap_or(words.len())].to_vec();
        // A found path is no flag, but as a program, or spliced into a script, it could be anything.
        for (index, word) in words.iter_mut().enumerate() {
            word.computed |= word.text.contains("{}") && (index == 0 || word.text.contains(' '));
        }
        (!words.is_empty()).then_some(Inner::Command(Command { words, assigned: false }))
    });
    // A variable could hold `-exec`, or the `;` that ends one.
    let is_open = arguments.iter().any(|word| word.text == ";" || word.text == "+")
        && arguments.iter().skip(1).any(|word| word.computed);
    commands.chain(is_open.then_some(Inner::Unknown("a program's name is computed"))).collect()
}

fn wrapped(name: &str, arguments: &[Word], short: &str, long: &str, operands: usize) -> Vec<Inner> {
    let (mut rest, mut values, mut letters) = (arguments, Vec::new(), String::new());
    while let Some((option, after)) = rest.split_first().filter(|(word, _)| word.text.starts_with('-')) {
        // What follows `env -S` belongs to the command in it.
        if values.iter().any(|(key, _)| name == "env" && ["S", "split-string"].contains(key)) {
            break;
        }
        rest = after;
        let (key, attached) = match option.text.strip_prefix("--") {
            Some("") => break,
            Some(given) => {
                let (given, attached) = given.split_once('=').unwrap_or((given, ""));
                (long.split(' ').find(|known| known.starts_with(given)), attached)
            }
            // The value of these is optional, so it can only be attached.
            None if name == "xargs" && option.text[1..].starts_with(['e', 'i', 'l']) => (None, ""),
            None => {
                let (flags, valued) =
                    option.text.split_at(option.text.find(|c| short.contains(c)).unwrap_or(option.text.len()));
                letters.push_str(flags);
                (valued.get(..1), valued.get(1..).unwrap_or_default())
            }
        };
        match (key, attached) {
            (None, _) => {}
            (Some(key), "") => values.extend(rest.split_off_first().map(|value| (key, value.clone()))),
            (Some(key), text) => values.push((key, Word { text: text.to_owned(), ..option.clone() })),
        }
    }
    let value = |keys: &[&str]| values.iter().find(|(key, _)| keys.contains(key)).map(|(_, value)| value.clone());
    let (skipped, rest) = rest.split_at(operands.min(rest.len()));
    // A computed word may be several, the program among them.
    let unknown = skipped
        .iter()
        .chain(values.iter().map(|(_, value)| value))
        .any(|word| word.computed)
        .then_some(Inner::Unknown("a program's name is computed"));
    let is_assignment = |word: &&Word| word.text.split_once('=').is_some_and(|(name, _)| !name.contains(['$', '`']));
    let assignments = rest.iter().take_while(is_assignment).count();
    let mut words = rest[assignments..].to_vec();
    match name {
        "env" if let Some(script) = value(&["S", "split-string"]) => {
            return vec![Inner::Script(joined(&[&[script], rest].concat()))];
        }
        "flock" if rest.first().is_some_and(|word| word.text.starts_with('-')) => {
            return command_option(rest).into_iter().collect();
        }
        "watch" => return vec![Inner::Script(joined(rest))],
        "sudo" | "doas" if words.is_empty() && letters.contains(['s', 'i']) => return vec![Inner::Stdin],
        "chroot" | "unshare" | "fakeroot" if words.is_empty() => return vec![Inner::Stdin],
        "xargs" if !words.is_empty() => match value(&["I"]) {
            Some(mark) => words.iter_mut().for_each(|word| word.computed |= word.text.contains(&mark.text)),
            None => words.push(Word::unknown()),
        },
        _ => {}
    }
    (!words.is_empty())
        .then_some(Inner::Command(Command { words, assigned: assignments > 0 }))
        .into_iter()
        .chain(unknown)
        .collect()
}
