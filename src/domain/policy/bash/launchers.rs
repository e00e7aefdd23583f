//! Finds what a command runs in turn. The wrappers that engine 1 knew are in `shell::wrappers`, and are used here too.

use super::script::{unknown_words, word_of};
use crate::domain::policy::{
    gaps::{ANY, HOME, NAME, START},
    shell::{self, Command, Inner, Word, opaque},
};

/// The words by which a project's tool starts another program.
const LAUNCHERS: [&str; 16] = [
    "uv run",
    "uvx",
    "poetry run",
    "pipenv run",
    "pdm run",
    "conda run",
    "bundle exec",
    "npx",
    "bunx",
    "npm exec",
    "pnpm exec",
    "pnpm dlx",
    "yarn exec",
    "yarn dlx",
    "python -m",
    "python3 -m",
];
/// The options of those tools that take a value.
const LAUNCHER_OPTIONS: [&str; 10] =
    ["--with", "--python", "--project", "--directory", "--extra", "--group", "--package", "--from", "-p", "-n"];

const FIND_ACTIONS: [&str; 4] = ["-exec", "-execdir", "-ok", "-okdir"];

/// The words of the command that a launcher starts.
pub(super) fn launched_by<'a>(name: &str, words: &'a [Word]) -> Option<&'a [Word]> {
    let second = words.get(1)?.text.as_str();
    let launcher =
        LAUNCHERS.iter().find(|launcher| **launcher == name || launcher.split_once(' ') == Some((name, second)))?;
    let mut rest = &words[launcher.split(' ').count()..];
    while let Some(option) = rest.first().filter(|word| word.text.starts_with('-')) {
        rest = rest.get(1 + usize::from(LAUNCHER_OPTIONS.contains(&&*option.text))..)?;
    }
    Some(rest).filter(|rest| !rest.is_empty())
}

/// Whether a wrapper runs its command in another folder.
pub(super) fn changes_folder(name: &str, words: &[Word]) -> bool {
    let has = |options: &[&str]| words.iter().any(|word| options.iter().any(|option| word.text.starts_with(option)));
    match name {
        "env" => has(&["-C", "--chdir"]),
        "sudo" => has(&["-D", "--chdir", "-i"]),
        "find" => has(&["-execdir", "-okdir"]),
        "chroot" | "su" | "runuser" => true,
        _ => false,
    }
}

/// What the command with these words runs in turn. `name` is its program's.
pub(super) fn run_by(name: &str, words: &[Word]) -> Vec<Inner> {
    if name == "find" {
        return run_by_find(&words[1..]);
    }
    let mut words = words.to_vec();
    words[0] = word_of(name);
    if name == "xargs" {
        spell_out_placeholder(&mut words);
    }
    let mut inners = shell::run_by(&words);
    for inner in &mut inners {
        if let Inner::Command(command) = inner {
            command.words.iter_mut().for_each(give_gaps);
        }
    }
    // An unknown word before the inner command may be several, or an option, and so move the command's start.
    let inner_length =
        inners.iter().map(|inner| if let Inner::Command(command) = inner { command.words.len() } else { 0 }).max();
    if let Some(inner_length @ 1..) = inner_length {
        let own_words =
            &words[..(words.len() + usize::from(name == "xargs")).saturating_sub(inner_length).min(words.len())];
        if own_words
            .iter()
            .any(|word| word.may_split() || (word.computed && word.text.starts_with('-') && !word.text.contains('=')))
        {
            inners.push(Inner::Opaque(opaque::COMPUTED_PROGRAM));
        }
    }
    inners
}

/// `xargs -i` and `xargs --replace` are short for `xargs -I{}`.
fn spell_out_placeholder(words: &mut [Word]) {
    for word in words.iter_mut().skip(1).take_while(|word| word.text.starts_with('-')) {
        let placeholder = word.text.strip_prefix("-i").or_else(|| word.text.strip_prefix("--replace"));
        if let Some(placeholder) = placeholder.map(|text| text.trim_start_matches('=')) {
            *word = word_of(&format!("-I{}", if placeholder.is_empty() { "{}" } else { placeholder }));
        }
    }
}

/// `shell::wrappers` only flags the words that `xargs` fills in. This puts a gap where their text is unknown.
fn give_gaps(word: &mut Word) {
    if !word.computed || word.text.contains([ANY, NAME]) {
        return;
    }
    *word = match word.text.as_str() {
        "" => unknown_words(),
        text if text.contains("{}") => word_of(&text.replace("{}", &ANY.to_string())),
        _ => word_of(&ANY.to_string()),
    };
}

/// The folders that `find` searches.
pub(super) fn find_roots(arguments: &[Word]) -> Vec<Word> {
    let after_options = arguments.iter().skip_while(|word| matches!(&*word.text, "-H" | "-L" | "-P"));
    let roots: Vec<_> = after_options.take_while(|word| !word.text.starts_with(['-', '(', '!'])).cloned().collect();
    if roots.is_empty() { vec![word_of(".")] } else { roots }
}

fn run_by_find(arguments: &[Word]) -> Vec<Inner> {
    // A path that is found starts with a root, so it is no option unless a root can be one.
    let roots = find_roots(arguments);
    let is_rooted =
        roots.iter().all(|root| root.text.starts_with([HOME, START]) || !root.with_gaps().starts_with([ANY, NAME]));
    let found = if is_rooted { format!("./{ANY}") } else { ANY.to_string() };

    let mut inners = Vec::new();
    let mut rest = arguments.iter();
    while rest.any(|word| FIND_ACTIONS.contains(&&*word.text)) {
        let mut words: Vec<Word> = Vec::new();
        for word in rest.by_ref() {
            let follows_path = words.last().is_some_and(|previous| previous.text == found);
            if word.text == ";" || (word.text == "+" && follows_path) {
                break;
            }
            let is_filled = word.text.contains("{}");
            words.push(Word { text: word.text.replace("{}", &found), computed: word.computed || is_filled, ..*word });
        }
        inners.push(Inner::Command(Command { words, has_assignments: false }));
    }
    // Unknown words could hold a whole action.
    let has_terminator = arguments.iter().any(|word| word.text == ";" || word.text == "+");
    if has_terminator && arguments.iter().skip(1).any(Word::may_split) {
        inners.push(Inner::Opaque(opaque::COMPUTED_PROGRAM));
    }
    inners
}
