//! Removes the quoting from shell words, and finds the scripts inside them.

use super::Word;
use brush_parser::{
    ParserOptions,
    word::{self, WordPiece, WordPieceWithSource},
};

/// The parser backtracks, so its time can double with each bracket that a word opens.
const OPENINGS_MAX: usize = 8;

/// A word, and the scripts that expanding it would run.
#[derive(Default)]
pub(super) struct Expansion {
    pub word: Word,
    pub scripts: Vec<String>,
    /// The parser gave up on some part.
    pub unread: bool,
    /// It may set a variable, or evaluate one's value as arithmetic.
    pub evaluates: bool,
}

impl Expansion {
    pub fn of_word(raw: &str) -> Self {
        let mut found = Self::default();
        if raw.contains(['$', '`', '"', '\'', '\\']) {
            found.parse(raw, false);
        } else {
            found.unquoted(raw);
        }
        found
    }

    /// Text in which only `$` and backquotes are special: a here-document, or the inside of `${…}`.
    pub fn of_text(raw: &str) -> Self {
        let mut found = Self::default();
        if raw.contains(['$', '`']) {
            found.parse(raw, true);
        }
        found
    }

    fn parse(&mut self, raw: &str, quoted: bool) {
        let (parser, options) = (if quoted { word::parse_heredoc } else { word::parse }, ParserOptions::default());
        let single_quoted =
            !quoted && raw.starts_with('\'') && raw[1..].find('\'') == Some(raw.len().saturating_sub(2));
        match (single_quoted || !is_intricate(raw)).then(|| parser(raw, &options)) {
            Some(Ok(pieces)) => self.pieces(raw, &pieces, quoted),
            _ => (self.unread, self.word.computed) = (true, true),
        }
    }

    fn unquoted(&mut self, text: &str) {
        self.word.text.push_str(text);
        let whole = &self.word.text;
        self.word.wild |= text.contains(['*', '?', '(']) || (text.contains(']') && whole.contains('['));
        self.word.computed |= text.contains('}')
            && whole.split_once('{').is_some_and(|(_, inside)| inside.contains(',') || inside.contains(".."));
    }

    fn pieces(&mut self, raw: &str, pieces: &[WordPieceWithSource], quoted: bool) {
        for piece in pieces {
            let source = raw.get(piece.start_index..piece.end_index).unwrap_or(raw);
            match &piece.piece {
                WordPiece::Text(text) if !quoted => self.unquoted(text),
                WordPiece::Text(text) | WordPiece::SingleQuotedText(text) => self.word.text.push_str(text),
                WordPiece::TildeExpansion(_) => self.word.text.push_str(source),
                WordPiece::EscapeSequence(escape) => {
                    self.word.text.push_str(escape.get(1..).filter(|rest| *rest != "\n").unwrap_or_default())
                }
                WordPiece::AnsiCQuotedText(text) => {
                    // `$'\x72m'` spells a word in code; only the usual blanks are worth decoding.
                    let text = text.replace("\\n", "\n").replace("\\t", "\t");
                    self.word.computed |= text.contains('\\');
                    self.word.text.push_str(&text);
                }
                WordPiece::DoubleQuotedSequence(inner) | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    self.pieces(raw, inner, true)
                }
                WordPiece::CommandSubstitution(script) => self.computed(source, vec![script.clone()]),
                WordPiece::BackquotedCommandSubstitution(script) => {
                    self.computed(source, vec![unticked(script, quoted)])
                }
                WordPiece::ParameterExpansion(_) | WordPiece::ArithmeticExpression(_) => {
                    let inner = Self::of_text(source.get(1..).unwrap_or_default());
                    self.unread |= inner.unread
                        || source.starts_with("${!")
                        || ["<(", ">(", "@P"].iter().any(|runs| source.contains(runs));
                    let after_name = source
                        .trim_start_matches(['$', '{', '#'])
                        .trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
                    let is_arithmetic = matches!(piece.piece, WordPiece::ArithmeticExpression(_))
                        || after_name.starts_with('[')
                        || after_name.strip_prefix(':').is_some_and(|rest| !rest.starts_with(['-', '+', '?']));
                    self.evaluates |= inner.evaluates
                        || after_name.starts_with('=')
                        || after_name.starts_with(":=")
                        || (is_arithmetic && after_name.contains(|c: char| c.is_alphabetic() || "_$".contains(c)));
                    self.computed(source, inner.scripts);
                }
            }
        }
    }

    fn computed(&mut self, source: &str, scripts: Vec<String>) {
        self.word.computed = true;
        self.word.text.push_str(source);
        self.scripts.extend(scripts);
    }
}

/// The script between backquotes, less one layer of backslashes.
fn unticked(script: &str, in_quotes: bool) -> String {
    let (mut chars, mut out) = (script.chars().peekable(), String::new());
    while let Some(c) = chars.next() {
        out.push(
            chars.next_if(|next| c == '\\' && ("`$\\".contains(*next) || (in_quotes && *next == '"'))).unwrap_or(c),
        );
    }
    out
}

/// Whether brackets nest too deep inside an expansion. Closers in quotes do not count, so they cannot hide depth.
fn is_intricate(raw: &str) -> bool {
    let (mut open, mut previous, mut quotes) = (Vec::new(), ' ', 0_usize);
    for c in raw.chars() {
        match c {
            '"' | '\'' => quotes += 1,
            '(' | '{' | '[' if previous == '$' || !open.is_empty() => open.push((c, quotes)),
            ')' | '}' | ']' if previous != '\\' => {
                open.pop_if(|(opener, before)| {
                    matches!((*opener, c), ('(', ')') | ('{', '}') | ('[', ']')) && (quotes - *before) % 2 == 0
                });
            }
            _ => {}
        }
        if open.len() > OPENINGS_MAX {
            return true;
        }
        previous = c;
    }
    false
}
