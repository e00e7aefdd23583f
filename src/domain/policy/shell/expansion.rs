//! Reads one shell word: removes its quoting, and finds the scripts that expanding it would run.

use super::line::Word;
use brush_parser::{
    ParserOptions,
    word::{self, WordPiece, WordPieceWithSource},
};

/// How many brackets a word may have open at once. The parser library backtracks, so its time can double with each.
const OPEN_BRACKETS_MAX: usize = 8;

/// A word, and what expanding it would do.
#[derive(Default)]
pub(super) struct Expansion {
    pub word: Word,
    /// The scripts of the command substitutions in the word.
    pub scripts: Vec<String>,
    /// Some part of the word could not be analysed, so it may run more than `scripts`.
    pub is_incomplete: bool,
    /// Expanding the word may set a variable, either directly or by evaluating a variable's value as arithmetic.
    pub may_assign: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    Unquoted,
    /// Inside double quotes or a here-document, where wildcards and braces are plain characters.
    Quoted,
}

impl Expansion {
    /// Reads a word of a command, as it was written.
    pub fn of_word(raw: &str) -> Self {
        let mut expansion = Self::default();
        if raw.contains(['$', '`', '"', '\'', '\\']) {
            expansion.parse(raw, Quoting::Unquoted);
        } else {
            expansion.push_unquoted(raw);
        }
        expansion
    }

    /// Reads text in which only `$` and backquotes are special, such as a here-document or the inside of `${…}`.
    pub fn of_text(raw: &str) -> Self {
        let mut expansion = Self::default();
        if raw.contains(['$', '`']) {
            expansion.parse(raw, Quoting::Quoted);
        }
        expansion
    }

    fn parse(&mut self, raw: &str, quoting: Quoting) {
        match parse_pieces(raw, quoting) {
            Some(pieces) => self.push_pieces(raw, &pieces, quoting),
            None => {
                self.is_incomplete = true;
                self.word.computed = true;
            }
        }
    }

    fn push_pieces(&mut self, raw: &str, pieces: &[WordPieceWithSource], quoting: Quoting) {
        for piece in pieces {
            let source = raw.get(piece.start_index..piece.end_index).unwrap_or(raw);
            match &piece.piece {
                WordPiece::Text(text) if quoting == Quoting::Unquoted => self.push_unquoted(text),
                WordPiece::Text(text) | WordPiece::SingleQuotedText(text) => self.word.text.push_str(text),
                WordPiece::TildeExpansion(_) => self.word.text.push_str(source),
                WordPiece::EscapeSequence(escape) => self.push_escaped(escape),
                WordPiece::AnsiCQuotedText(text) => self.push_ansi_c_quoted(text),
                WordPiece::DoubleQuotedSequence(inner) | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    self.push_pieces(raw, inner, Quoting::Quoted);
                }
                WordPiece::CommandSubstitution(script) => {
                    self.push_computed(source);
                    self.scripts.push(script.clone());
                }
                WordPiece::BackquotedCommandSubstitution(script) => {
                    self.push_computed(source);
                    self.scripts.push(unescape_backquoted(script, quoting == Quoting::Quoted));
                }
                WordPiece::ParameterExpansion(_) => {
                    self.push_dollar_expansion(source);
                    self.may_assign |= parameter_may_assign(source);
                }
                WordPiece::ArithmeticExpression(_) => {
                    self.push_dollar_expansion(source);
                    self.may_assign |= arithmetic_may_assign(source);
                }
            }
        }
    }

    /// Appends text in which wildcards and braces are special. A bracket or brace may have opened in an earlier piece.
    fn push_unquoted(&mut self, text: &str) {
        self.word.text.push_str(text);
        let whole = &self.word.text;
        let closes_character_class = text.contains(']') && whole.contains('[');
        // A parenthesis belongs to an extended glob, such as `@(a|b)`.
        self.word.has_wildcard |= text.contains(['*', '?', '(']) || closes_character_class;
        self.word.computed |= text.contains('}') && has_brace_expansion(whole);
    }

    /// Appends the character after a backslash. An escaped newline only continues the line, and adds nothing.
    fn push_escaped(&mut self, escape: &str) {
        if let Some(escaped) = escape.get(1..)
            && escaped != "\n"
        {
            self.word.text.push_str(escaped);
        }
    }

    /// Appends the inside of `$'…'`. Only newlines and tabs are decoded. Any other escape could spell any text, as
    /// `$'\x72m'` spells `rm`, so it makes the word computed.
    fn push_ansi_c_quoted(&mut self, text: &str) {
        let decoded = text.replace("\\n", "\n").replace("\\t", "\t");
        self.word.computed |= decoded.contains('\\');
        self.word.text.push_str(&decoded);
    }

    /// Appends a parameter or an arithmetic expansion, and takes over what the expansions nested in it would do.
    fn push_dollar_expansion(&mut self, source: &str) {
        let after_dollar = source.get(1..).unwrap_or_default();
        let nested = Self::of_text(after_dollar);
        self.is_incomplete |= nested.is_incomplete || may_run_hidden_commands(source);
        self.may_assign |= nested.may_assign;
        self.push_computed(source);
        self.scripts.extend(nested.scripts);
    }

    /// Appends the source text of a piece whose value is known only when the line runs.
    fn push_computed(&mut self, source: &str) {
        self.word.computed = true;
        self.word.text.push_str(source);
    }
}

/// Calls the parser library. Returns `None` if the text is invalid, or would take too long to parse.
fn parse_pieces(raw: &str, quoting: Quoting) -> Option<Vec<WordPieceWithSource>> {
    // The library does not look inside single quotes, so brackets there cost nothing.
    let is_literal = quoting == Quoting::Unquoted && is_one_single_quoted_string(raw);
    if !is_literal && nests_too_deeply(raw) {
        return None;
    }
    let options = ParserOptions::default();
    match quoting {
        Quoting::Unquoted => word::parse(raw, &options).ok(),
        Quoting::Quoted => word::parse_heredoc(raw, &options).ok(),
    }
}

fn is_one_single_quoted_string(raw: &str) -> bool {
    let inside = raw.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
    inside.is_some_and(|inside| !inside.contains('\''))
}

/// Whether the word has a list such as `{a,b}` or a range such as `{1..3}`.
fn has_brace_expansion(word: &str) -> bool {
    word.split_once('{').is_some_and(|(_before, inside)| inside.contains(',') || inside.contains(".."))
}

/// Whether an expansion uses indirection (`${!x}`), a process substitution, or prompt expansion (`${x@P}`). Each can
/// run a command that the parser library does not report.
fn may_run_hidden_commands(source: &str) -> bool {
    source.starts_with("${!") || ["<(", ">(", "@P"].iter().any(|form| source.contains(form))
}

/// Whether a parameter expansion assigns a default, or has arithmetic that reads a variable. A subscript (`${a[i]}`)
/// and an offset (`${x:i}`) are arithmetic.
fn parameter_may_assign(source: &str) -> bool {
    let operation = after_variable_name(source);
    let has_subscript = operation.starts_with('[');
    let has_offset = operation.strip_prefix(':').is_some_and(|rest| !rest.starts_with(['-', '+', '?']));
    assigns_default(operation) || ((has_subscript || has_offset) && names_variable(operation))
}

/// Whether an arithmetic expansion reads a variable. The variable's value is evaluated in turn, and may assign.
fn arithmetic_may_assign(source: &str) -> bool {
    let expression = after_variable_name(source);
    assigns_default(expression) || names_variable(expression)
}

/// The rest of an expansion after its opening and its variable's name, such as `:-x}` for `${name:-x}`.
fn after_variable_name(source: &str) -> &str {
    let from_name = source.trim_start_matches(['$', '{', '#']);
    from_name.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_')
}

fn assigns_default(operation: &str) -> bool {
    operation.starts_with('=') || operation.starts_with(":=")
}

fn names_variable(arithmetic: &str) -> bool {
    arithmetic.contains(|c: char| c.is_alphabetic() || c == '_' || c == '$')
}

/// Removes the one layer of backslashes that a shell removes from a script between backquotes.
pub(crate) fn unescape_backquoted(script: &str, is_in_quotes: bool) -> String {
    let can_be_escaped = |c: &char| matches!(c, '`' | '$' | '\\') || (is_in_quotes && *c == '"');
    let mut out = String::new();
    let mut chars = script.chars().peekable();
    while let Some(c) = chars.next() {
        if c == '\\'
            && let Some(escaped) = chars.next_if(can_be_escaped)
        {
            out.push(escaped);
        } else {
            out.push(c);
        }
    }
    out
}

struct OpenBracket {
    opener: char,
    /// The number of quote characters before the bracket.
    quotes_before: usize,
}

impl OpenBracket {
    /// A closer inside quotes does not count, because it could otherwise be used to hide the real depth.
    fn is_closed_by(&self, closer: char, quotes_before_closer: usize) -> bool {
        let is_pair = matches!((self.opener, closer), ('(', ')') | ('{', '}') | ('[', ']'));
        let quotes_between = quotes_before_closer - self.quotes_before;
        is_pair && quotes_between.is_multiple_of(2)
    }
}

/// Whether brackets inside an expansion are nested deeper than `OPEN_BRACKETS_MAX`.
fn nests_too_deeply(raw: &str) -> bool {
    let mut open = Vec::new();
    let mut quotes = 0;
    let mut previous = ' ';
    for c in raw.chars() {
        match c {
            '"' | '\'' => quotes += 1,
            '(' | '{' | '[' if previous == '$' || !open.is_empty() => {
                open.push(OpenBracket { opener: c, quotes_before: quotes });
            }
            ')' | '}' | ']' if previous != '\\' => {
                open.pop_if(|bracket| bracket.is_closed_by(c, quotes));
            }
            _ => {}
        }
        if open.len() > OPEN_BRACKETS_MAX {
            return true;
        }
        previous = c;
    }
    false
}
