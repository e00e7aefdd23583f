//! Calls the parser library.
//!
//! The library is trusted with the statements of a script, and with where each word starts and ends. It is lenient
//! inside a word, where it drops a substitution that it cannot parse. So `words` reads each word from its source, and
//! brings each substitution back here.

use regex::{Captures, Regex};
use shuck_ast::{Command, CompoundCommand, StmtSeq};
use shuck_parser::{ShellDialect, ShellProfile, parser::Parser};
use std::sync::LazyLock;

/// The library recurses, so a deeper line could exhaust the stack.
const DEPTH_MAX: usize = 32;
/// The steps that the library may take for a script, on top of one for each byte.
const FUEL: usize = 100_000;

/// A word at the start of a line, with a `)` directly after it.
static TAG_BEFORE_PARENTHESIS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\n(\t*)([A-Za-z_]+)\)").expect("the pattern is fixed"));

/// The library's own limit does not cover arithmetic or a row of keywords such as `time`, so those get these.
const ARITHMETIC_MAX: usize = 1000;
const KEYWORDS_IN_A_ROW_MAX: usize = 4;
/// The library's time grows with the square of the brackets that one line of the source has open.
const OPEN_BRACKETS_MAX: usize = 200;
/// A line with more constructs than this that can nest is read on a stack of its own.
const NESTING_ON_USUAL_STACK_MAX: usize = 8;
const STACK_BYTES: usize = 128 << 20;

/// Calls `read` with enough stack for any line within the limits. Only the pages that are used take memory.
pub(super) fn with_stack_for<T>(texts: &[&str], read: impl FnOnce() -> T) -> T {
    let openers = ["(", "{", "[", "`", "time", "coproc", "if", "do", "case", "sh", "eval"];
    let count: usize = texts
        .iter()
        .flat_map(|text| openers.map(|opener| text.matches(opener).take(NESTING_ON_USUAL_STACK_MAX + 1).count()))
        .sum();
    if count > NESTING_ON_USUAL_STACK_MAX { stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, read) } else { read() }
}

fn is_within_limits(source: &str) -> bool {
    let arithmetic = source.matches("$((").count() + source.matches("$[").count();
    let mut keywords = 0;
    let has_few_keywords = |word: &str| {
        match word {
            "time" | "coproc" => keywords += 1,
            "!" | "-p" | "--" | "" => {}
            _ => keywords = 0,
        }
        keywords <= KEYWORDS_IN_A_ROW_MAX
    };
    let mut open = 0_usize;
    let has_few_brackets = |byte| {
        match byte {
            b'(' | b'[' | b'{' => open += 1,
            b')' | b']' | b'}' => open = open.saturating_sub(1),
            b'\n' => open = 0,
            _ => {}
        }
        open <= OPEN_BRACKETS_MAX
    };
    let may_have_keywords = source.contains("time") || source.contains("coproc") || source.contains("\\\n");
    let joined = if may_have_keywords { source.replace("\\\n", "") } else { String::new() };
    arithmetic <= ARITHMETIC_MAX
        && source.bytes().all(has_few_brackets)
        && joined.split([' ', '\t', '\n']).all(has_few_keywords)
}

pub(super) fn parse(source: &str) -> Option<StmtSeq> {
    if !is_within_limits(source) {
        return None;
    }
    let profile = ShellProfile::native(ShellDialect::Bash);
    let parsed = Parser::with_limits_and_profile(source, DEPTH_MAX, FUEL + source.len(), profile).parse();
    parsed.is_ok().then_some(parsed.file.body)
}

/// The statements of `source`, if it is one subshell from its first character to its last.
pub(super) fn parse_subshell(source: &str) -> Option<StmtSeq> {
    let [statement] = <[_; 1]>::try_from(parse(source)?.stmts).ok()?;
    let is_whole = statement.redirects.is_empty() && statement.terminator.is_none();
    match statement.command {
        Command::Compound(CompoundCommand::Subshell(body)) if is_whole => Some(body),
        _ => None,
    }
}

/// Inside a substitution, Bash lets `EOF)` end a here-document. The library needs a line break between the two.
pub(super) fn separate_closing_tags(source: &str) -> String {
    let separated = TAG_BEFORE_PARENTHESIS.replace_all(source, |found: &Captures| {
        let tag = &found[2];
        let is_tag = ["<<", "<<-", "<< ", "'", "\""].iter().any(|before| source.contains(&format!("{before}{tag}")));
        if is_tag { format!("\n{}{tag}\n)", &found[1]) } else { found[0].to_owned() }
    });
    separated.into_owned()
}
