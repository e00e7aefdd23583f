//! Calls the shell parser library safely.
//!
//! The library recurses and backtracks, so a hostile line could exhaust the stack or take very long. It also reads a
//! few forms differently from a shell. Such lines are refused or corrected here, before the library parses them.

use super::line::opaque::{TOO_DEEP, UNPARSED};
use brush_parser::{ParserOptions, Token, ast};

const EXPANSIONS_MAX: usize = 200;
const OPEN_GROUPS_MAX: usize = 12;
/// A crafted line can make groups look closed when they are not. The limits on totals hold even then.
const GROUPS_MAX: usize = 100;
const CASES_MAX: usize = 8;
const SUBSCRIPTS_MAX: usize = 16;

const EXPANSION_OPENERS: [&str; 3] = ["$(", "${", "$["];
const DOLLAR_QUOTE_OPENERS: [&str; 2] = ["$'", "$\""];
/// The tokens that can end a command. A word such as `fi` closes a group only after one of these.
const COMMAND_ENDS: [&str; 9] = [";", "&", "\n", ";;", ")", "}", "fi", "done", "esac"];

/// Parses a script. An error is a value for `Line::opaque`.
pub(super) fn parse(text: &str) -> Result<ast::Program, &'static str> {
    let expansions: usize = EXPANSION_OPENERS.iter().map(|opener| text.matches(opener).count()).sum();
    if expansions > EXPANSIONS_MAX {
        return Err(TOO_DEEP);
    }
    // The library loses such an expansion, and with it any command inside.
    if has_expansion_after_here_tag(text) {
        return Err(UNPARSED);
    }
    let options = ParserOptions::default();
    // The library sees the last line of a here-document only if a newline ends it.
    let terminated = format!("{text}\n");
    let tokens =
        brush_parser::uncached_tokenize_str(&terminated, &options.tokenizer_options()).map_err(|_| UNPARSED)?;
    if is_too_deep(&tokens) {
        return Err(TOO_DEEP);
    }
    let tokens = separate_nested_subshells(&tokens);
    brush_parser::parse_tokens(&tokens, &options).map_err(|_| UNPARSED)
}

/// Whether an expansion follows the `<<` of a here-document on the same line.
fn has_expansion_after_here_tag(text: &str) -> bool {
    let joined = text.replace("\\\n", "");
    joined.lines().any(|line| {
        let Some((_before, rest)) = line.split_once("<<") else { return false };
        let is_here_string = rest.starts_with('<');
        let mut openers = EXPANSION_OPENERS.iter().chain(&DOLLAR_QUOTE_OPENERS);
        !is_here_string && openers.any(|opener| rest.contains(opener))
    })
}

/// Whether the tokens pass one of the limits on nesting.
fn is_too_deep(tokens: &[Token]) -> bool {
    // The token that would close each open group, with the innermost last.
    let mut awaited_closers = Vec::new();
    let mut groups = 0;
    let mut cases = 0;
    let mut has_seen_extended_test = false;
    let mut previous = "\n";
    for token in tokens {
        let text = token.to_str();
        let can_close = text == ")" || COMMAND_ENDS.contains(&previous);
        if can_close && awaited_closers.last() == Some(&text) {
            awaited_closers.pop();
        }
        if let Some(closer) = closer_of(text) {
            awaited_closers.push(closer);
            groups += 1;
        }
        // The library also recurses at these tokens, and at `&&` and `||` inside `[[`. They count only in the total.
        if matches!(text, "!" | "coproc" | "[[") || (has_seen_extended_test && matches!(text, "&&" | "||")) {
            groups += 1;
        }
        if text == "case" {
            cases += 1;
        }
        if awaited_closers.len() > OPEN_GROUPS_MAX
            || groups > GROUPS_MAX
            || cases > CASES_MAX
            || has_too_many_subscripts(text)
        {
            return true;
        }
        has_seen_extended_test |= text == "[[";
        previous = text;
    }
    false
}

/// The token that closes the group which `opener` opens, if it opens one.
fn closer_of(opener: &str) -> Option<&'static str> {
    match opener {
        "(" => Some(")"),
        "{" => Some("}"),
        "if" => Some("fi"),
        "case" => Some("esac"),
        "for" | "while" | "until" => Some("done"),
        _ => None,
    }
}

/// Whether the word starts like an array element, as `a[b[0]]` does, and opens too many brackets.
fn has_too_many_subscripts(word: &str) -> bool {
    let Some((name, _subscript)) = word.split_once('[') else { return false };
    let is_variable = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    is_variable && word.matches('[').count() > SUBSCRIPTS_MAX
}

/// Puts a newline between two `(` that open nested subshells. The library would take any such pair for arithmetic.
fn separate_nested_subshells(tokens: &[Token]) -> Vec<Token> {
    let mut separated = Vec::with_capacity(tokens.len());
    for (index, token) in tokens.iter().enumerate() {
        separated.push(token.clone());
        let starts_pair = is_operator(tokens, index, "(") && is_operator(tokens, index + 1, "(");
        if starts_pair && !opens_arithmetic(tokens, index) {
            separated.push(Token::Operator("\n".to_owned(), token.location().clone()));
        }
    }
    separated
}

/// Whether a shell reads the two `(` at `index` as arithmetic. It does so only if they touch, and their two `)` do too.
fn opens_arithmetic(tokens: &[Token], index: usize) -> bool {
    if !touches_next(tokens, index) {
        return false;
    }
    let Some(inner_close) = closing_parenthesis(tokens, index + 1) else { return false };
    is_operator(tokens, inner_close + 1, ")") && touches_next(tokens, inner_close)
}

/// The index of the `)` that closes the `(` at the index `open`.
fn closing_parenthesis(tokens: &[Token], open: usize) -> Option<usize> {
    let mut depth = 0;
    for index in open..tokens.len() {
        if is_operator(tokens, index, "(") {
            depth += 1;
        } else if is_operator(tokens, index, ")") {
            depth -= 1;
        }
        if depth == 0 {
            return Some(index);
        }
    }
    None
}

fn is_operator(tokens: &[Token], index: usize, text: &str) -> bool {
    matches!(tokens.get(index), Some(Token::Operator(operator, _)) if operator == text)
}

/// Whether the next token starts directly after the one-character token at `index`.
fn touches_next(tokens: &[Token], index: usize) -> bool {
    let start = tokens[index].location().start.index;
    let next_start = tokens[index + 1].location().start.index;
    start + 1 == next_start
}
