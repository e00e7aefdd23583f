//! Reads one word from its source: removes its quotes, fills in the variables that are known, and visits the scripts
//! that expanding it would run.

use super::{
    fields::{self, Piece},
    parser,
    script::unknown_words,
    state::BLANKS,
    walker::{Walker, is_name},
};
use crate::domain::policy::{
    gaps::{self, ANY, NUMBER},
    shell::{Word, opaque, unescape_backquoted},
    truth::Tri,
};

/// The variables that the shell itself keeps a number in.
const NUMERIC: [&str; 11] = ["$", "?", "!", "#", "RANDOM", "SECONDS", "LINENO", "BASHPID", "PPID", "UID", "EUID"];
/// The variables that the shell changes as it runs.
const CHANGING: [&str; 4] = ["_", "REPLY", "OPTARG", "BASH_REMATCH"];

/// Where a stretch of text stands, which says what is special in it and what ends it.
#[derive(Clone, Copy, PartialEq)]
enum Context {
    Word,
    DoubleQuotes,
    HereDocument,
    /// The inside of `${…}`, `$((…))`, `[[…]]` or the like, up to this character or else to the end. Only the scripts
    /// in it matter. Single quotes do not always hide a script there, so they are looked into.
    Expression(Option<char>),
}

impl Context {
    fn is_quoted(self) -> bool {
        self != Self::Word
    }
}

impl Walker {
    /// The words that a command gets for this source.
    pub fn expand(&mut self, source: &str) -> Vec<Word> {
        match self.pieces(source, Context::Word) {
            Some(pieces) => fields::words_of(pieces, self.state.get("HOME")),
            None => vec![unknown_words()],
        }
    }

    /// The text that an assignment or a here-string gets, which is not split.
    pub fn expand_whole(&mut self, source: &str) -> String {
        let Some(mut pieces) = self.pieces(source, Context::Word) else { return ANY.to_string() };
        fields::expand_tilde(&mut pieces, self.state.get("HOME"));
        fields::join(&pieces)
    }

    pub fn expand_here_document(&mut self, source: &str) -> String {
        self.pieces(source, Context::HereDocument).map_or_else(|| ANY.to_string(), |pieces| fields::join(&pieces))
    }

    /// Visits the scripts inside a condition, a pattern, a list of an array's items or arithmetic.
    pub fn visit_expression(&mut self, source: &str) {
        self.pieces(source, Context::Expression(None));
    }

    fn pieces(&mut self, mut source: &str, context: Context) -> Option<Vec<Piece>> {
        let mut pieces = Vec::new();
        if !self.spend(source.len()) || self.read(&mut source, context, &mut pieces).is_none() {
            self.mark_opaque(opaque::UNPARSED);
            return None;
        }
        Some(pieces)
    }

    /// Reads from the start of `rest` to the end of the context. Gives `None` if the text is not well formed.
    fn read(&mut self, rest: &mut &str, context: Context, pieces: &mut Vec<Piece>) -> Option<()> {
        let mut open_brackets = 0;
        loop {
            let plain_length = rest.find(|c| is_special(c, context)).unwrap_or(rest.len());
            let (plain, special) = rest.split_at(plain_length);
            if !plain.is_empty() {
                pieces.push(if context == Context::Word {
                    Piece::Bare(plain.into())
                } else {
                    Piece::Quoted(plain.into())
                });
            }
            *rest = special;
            let Some(c) = take_char(rest) else {
                let needs_closer = matches!(context, Context::DoubleQuotes | Context::Expression(Some(_)));
                return if needs_closer { None } else { Some(()) };
            };
            match (c, context) {
                ('"', Context::DoubleQuotes) => return Some(()),
                ('"', _) => self.double_quotes(rest, pieces)?,
                ('\'', _) => self.single_quotes(rest, context, pieces)?,
                ('\\', _) => pieces.extend(escaped(rest, context)),
                ('`', _) => pieces.push(self.backquotes(rest, context)?),
                ('$', _) => self.nested(|walker| walker.dollar(rest, context, pieces))??,
                ('<' | '>', _) if rest.starts_with('(') && context != Context::Expression(Some(')')) => {
                    self.substitution(rest)?;
                    pieces.push(Piece::Quoted("/dev/fd/63".to_owned()));
                }
                ('{' | ',' | '}', Context::Word) => pieces.push(Piece::Brace(c)),
                ('(', Context::Expression(Some(')'))) | ('[', Context::Expression(Some(']'))) => open_brackets += 1,
                (_, Context::Expression(Some(closer))) if c == closer && open_brackets == 0 => return Some(()),
                (_, Context::Expression(Some(closer))) if c == closer => open_brackets -= 1,
                // The library has taken more than one word for one, so it may have hidden a command.
                (' ' | '\t' | '\n' | ';' | '&' | '<' | '>', Context::Word) => return None,
                _ => pieces.push(Piece::Quoted(c.to_string())),
            }
        }
    }

    fn double_quotes(&mut self, rest: &mut &str, pieces: &mut Vec<Piece>) -> Option<()> {
        pieces.push(Piece::Quoted(String::new()));
        self.read(rest, Context::DoubleQuotes, pieces)
    }

    fn single_quotes(&mut self, rest: &mut &str, context: Context, pieces: &mut Vec<Piece>) -> Option<()> {
        // Inside an expansion, a quote is a plain character if it has no partner, or a substitution reaches past that.
        let Some((inside, after)) = rest.split_once('\'') else { return (context != Context::Word).then_some(()) };
        if context != Context::Word && self.read(&mut &*inside, Context::HereDocument, &mut Vec::new()).is_none() {
            return Some(());
        }
        *rest = after;
        pieces.push(Piece::Quoted(inside.to_owned()));
        Some(())
    }

    fn backquotes(&mut self, rest: &mut &str, context: Context) -> Option<Piece> {
        let inside = take_until_unescaped(rest, '`')?;
        let script = unescape_backquoted(inside, context == Context::DoubleQuotes);
        self.in_subshell(|walker| walker.source(&script));
        Some(self.expanded(&self.output_of(&script), context))
    }

    /// Reads what follows a `$`.
    fn dollar(&mut self, rest: &mut &str, context: Context, pieces: &mut Vec<Piece>) -> Option<()> {
        let takes_quotes = matches!(context, Context::Word | Context::Expression(_));
        let value = match rest.chars().next() {
            // A shell joins a continued line before it reads the expansion.
            Some('\\') if rest.starts_with("\\\n") => return None,
            Some('"') if takes_quotes => return Some(()),
            Some('\'') if takes_quotes => {
                take_char(rest);
                let text = decode_escapes(take_until_unescaped(rest, '\'')?);
                if context != Context::Word {
                    self.expand_here_document(&text);
                }
                pieces.push(Piece::Quoted(text));
                return Some(());
            }
            Some('(') => self.arithmetic_or_substitution(rest)?,
            Some('[') => {
                let expression = self.bracketed(rest, ']')?;
                self.arithmetic(expression)
            }
            Some('{') => {
                let inside = self.bracketed(rest, '}')?;
                pieces.push(self.parameter(inside, context));
                return Some(());
            }
            _ => {
                pieces.push(self.variable_without_braces(rest, context));
                return Some(());
            }
        };
        pieces.push(self.expanded(&value, context));
        Some(())
    }

    /// Reads from an opening bracket to its closer, and gives the text between them.
    fn bracketed<'a>(&mut self, rest: &mut &'a str, closer: char) -> Option<&'a str> {
        take_char(rest);
        let start = *rest;
        self.read(rest, Context::Expression(Some(closer)), &mut Vec::new())?;
        let inside = &start[..start.len() - rest.len() - 1];
        self.spend(inside.len()).then_some(inside)
    }

    /// `$((` starts arithmetic only if `))` ends it. Otherwise it is a substitution that starts with a subshell.
    fn arithmetic_or_substitution(&mut self, rest: &mut &str) -> Option<String> {
        if rest.starts_with("((") {
            let mut attempt = &rest[1..];
            if let Some(expression) = self.bracketed(&mut attempt, ')')
                && let Some(after) = attempt.strip_prefix(')')
            {
                *rest = after;
                return Some(self.arithmetic(expression));
            }
        }
        let script = self.substitution(rest)?;
        Some(self.output_of(script))
    }

    fn arithmetic(&mut self, expression: &str) -> String {
        // The value of a variable is evaluated in turn, and may assign.
        if expression.contains(|c: char| c.is_alphabetic() || c == '_' || c == '$') {
            self.note_side_effect(Tri::Undetermined);
        }
        self.note_evaluated(expression);
        NUMBER.to_string()
    }

    /// Visits the script from the `(` that `rest` starts with to its `)`, and gives the text between them.
    ///
    /// Only the parser can tell which `)` that is, since one may stand in a comment, a `case` or a here-document.
    fn substitution<'a>(&mut self, rest: &mut &'a str) -> Option<&'a str> {
        let text = *rest;
        let mut ends = text.match_indices(')').map(|(index, _)| index);
        // In a long text the end is most often the first or the last.
        let likely = [ends.next(), ends.next_back()];
        for end in likely.into_iter().flatten().chain(ends) {
            if !self.spend(end) {
                return None;
            }
            let source = format!("( {})", &text[1..end]);
            if let Some(body) = parser::parse_subshell(&source) {
                self.in_subshell(|walker| walker.statements(&body, &source));
                *rest = &text[end + 1..];
                return Some(&text[1..end]);
            }
        }
        None
    }

    /// What a script prints. Only a few that name a folder are known.
    fn output_of(&self, script: &str) -> String {
        match script.trim() {
            _ if !self.functions.is_empty() => ANY.to_string(),
            "pwd" => self.state.folder.clone(),
            "mktemp" | "mktemp -d" if self.state.get("TMPDIR").is_none() => format!("/tmp/tmp.{NUMBER}"),
            _ => ANY.to_string(),
        }
    }

    fn variable_without_braces(&mut self, rest: &mut &str, context: Context) -> Piece {
        let length = match rest.chars().next() {
            Some(c) if c.is_ascii_digit() || "$?!#@*-".contains(c) => 1,
            _ => rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len()),
        };
        let (name, after) = rest.split_at(length);
        *rest = after;
        // Braces and continued lines are dealt with first, and may make the name a longer one.
        let may_go_on = after.starts_with("\\\n") || (context == Context::Word && after.starts_with(['{', ',', '}']));
        if may_go_on {
            return self.expanded(&ANY.to_string(), context);
        }
        if name.is_empty() { Piece::Quoted("$".to_owned()) } else { self.parameter(name, context) }
    }

    /// The value of a name, or of the text inside `${…}`.
    fn parameter(&mut self, inside: &str, context: Context) -> Piece {
        if NUMERIC.contains(&inside) {
            return Piece::Quoted(NUMBER.to_string());
        }
        let name_length = inside.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(inside.len());
        let (name, operation) = inside.split_at(name_length);
        if operation.is_empty()
            && !CHANGING.contains(&name)
            && let Some(value) = self.state.get(name)
        {
            return self.expanded(value, context);
        }
        let is_indirect = inside.starts_with('!') && !inside.ends_with("[@]");
        if is_indirect || inside.ends_with("@P") || inside.starts_with([' ', '\t', '\n', '|']) {
            self.mark_opaque(opaque::COMPUTED_SCRIPT);
        }
        self.note_assignments_in(inside, name, operation);
        // `"$@"` and `"${list[@]}"` give several words in spite of their quotes.
        if inside.contains('@') {
            return Piece::Value(ANY.to_string());
        }
        if inside.starts_with('#') && is_name(&inside[1..]) {
            return Piece::Quoted(NUMBER.to_string());
        }
        self.expanded(&ANY.to_string(), context)
    }

    /// `${x:=1}` assigns, and a subscript or an offset is arithmetic, which may.
    fn note_assignments_in(&mut self, inside: &str, name: &str, operation: &str) {
        let has_offset = operation.strip_prefix(':').is_some_and(|rest| !rest.starts_with(['-', '+', '?', '=']));
        let has_subscript = inside.contains('[') && (name.is_empty() || operation.starts_with('['));
        if operation.starts_with('=') || operation.starts_with(":=") {
            self.note_side_effect(Tri::Undetermined);
            self.assign(name, None);
        } else if has_offset || has_subscript {
            self.arithmetic(operation);
        }
    }

    fn expanded(&self, value: &str, context: Context) -> Piece {
        if context.is_quoted() || self.state.get("IFS") == Some(BLANKS) {
            return Piece::expanded(value, context.is_quoted());
        }
        Piece::Value(ANY.to_string())
    }
}

fn is_special(c: char, context: Context) -> bool {
    match c {
        '\\' | '$' | '`' => true,
        '"' => context != Context::HereDocument,
        '\'' | '<' | '>' => matches!(context, Context::Word | Context::Expression(_)),
        '{' | ',' | ' ' | '\t' | '\n' | ';' | '&' => context == Context::Word,
        '}' => matches!(context, Context::Word | Context::Expression(_)),
        '(' | ')' | '[' | ']' => matches!(context, Context::Expression(_)),
        _ => false,
    }
}

fn take_char(rest: &mut &str) -> Option<char> {
    let mut chars = rest.chars();
    let c = chars.next()?;
    *rest = chars.as_str();
    Some(c)
}

/// Gives the text before the first `closer` that no backslash escapes, and moves past that.
fn take_until_unescaped<'a>(rest: &mut &'a str, closer: char) -> Option<&'a str> {
    let start = *rest;
    loop {
        match take_char(rest)? {
            '\\' => drop(take_char(rest)?),
            c if c == closer => return Some(&start[..start.len() - rest.len() - 1]),
            _ => {}
        }
    }
}

/// Reads what follows a backslash. A continued line gives nothing.
fn escaped(rest: &mut &str, context: Context) -> Option<Piece> {
    let is_escapable = |c: char| match context {
        Context::DoubleQuotes => "$`\\\n\"".contains(c),
        Context::HereDocument => "$`\\\n".contains(c),
        _ => true,
    };
    if !rest.starts_with(is_escapable) {
        return Some(Piece::Quoted("\\".to_owned()));
    }
    take_char(rest).filter(|c| *c != '\n').map(|c| Piece::Quoted(c.to_string()))
}

/// Decodes the inside of `$'…'`. From an escape that is seldom used, the rest is taken to be unknown.
fn decode_escapes(mut rest: &str) -> String {
    let mut text = String::new();
    while let Some(c) = take_char(&mut rest) {
        if c != '\\' {
            text.push(c);
            continue;
        }
        let decoded = match rest.chars().next() {
            Some('0'..='7') => take_code(&mut rest, 8, 3),
            _ => match take_char(&mut rest) {
                Some('x') => take_code(&mut rest, 16, 2),
                Some('u') => take_code(&mut rest, 16, 4),
                Some('n') => Some('\n'),
                Some('t') => Some('\t'),
                Some('r') => Some('\r'),
                Some('e' | 'E') => Some('\u{1b}'),
                Some(c @ ('\\' | '\'' | '"')) => Some(c),
                _ => None,
            },
        };
        match decoded {
            Some(c) => text.push(c),
            None => return format!("{text}{ANY}"),
        }
    }
    text
}

/// Reads a character's number. Gives `None` for one that ends the text, is a single byte past ASCII, or is a gap.
fn take_code(rest: &mut &str, radix: u32, digits_max: usize) -> Option<char> {
    let length = rest.chars().take(digits_max).take_while(|c| c.is_digit(radix)).count();
    let (digits, after) = rest.split_at(length);
    *rest = after;
    let c = char::from_u32(u32::from_str_radix(digits, radix).ok()?)?;
    let is_usable = c != '\0' && (c.is_ascii() || digits_max == 4) && !gaps::is_gap(c);
    is_usable.then_some(c)
}
