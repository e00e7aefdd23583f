//! Stands before the shell parser, which recurses, backtracks, and reads a few forms otherwise than a shell does.

use brush_parser::{ParserOptions, Token, ast};

pub(super) const UNPARSED: &str = "it does not parse";
pub(super) const TOO_DEEP: &str = "it nests too deeply";

const EXPANSIONS_MAX: usize = 200;
const GROUPS_OPEN_MAX: usize = 12;
/// Totals hold however the count of open groups is misled.
const GROUPS_MAX: usize = 100;
const CASES_MAX: usize = 8;
const SUBSCRIPTS_MAX: usize = 16;
const EXPANSIONS: [&str; 3] = ["$(", "${", "$["];

pub(super) fn program(text: &str) -> Result<ast::Program, &'static str> {
    if EXPANSIONS.iter().map(|opener| text.matches(opener).count()).sum::<usize>() > EXPANSIONS_MAX {
        return Err(TOO_DEEP);
    }
    // The parser loses an expansion that follows a here-document's tag on its line.
    let mut tagged = text
        .replace("\\\n", "")
        .lines()
        .filter_map(|line| Some(line.split_once("<<")?.1.to_owned()))
        .collect::<Vec<_>>()
        .into_iter();
    if tagged.any(|rest| {
        !rest.starts_with('<') && EXPANSIONS.iter().chain(&["$'", "$\""]).any(|opener| rest.contains(opener))
    }) {
        return Err(UNPARSED);
    }
    let options = ParserOptions::default();
    // A here-document's last line counts only once it ends.
    let tokens = brush_parser::uncached_tokenize_str(&format!("{text}\n"), &options.tokenizer_options())
        .map_err(|_| UNPARSED)?;
    if is_too_deep(&tokens) {
        return Err(TOO_DEEP);
    }
    brush_parser::parse_tokens(&part_subshells(&tokens), &options).map_err(|_| UNPARSED)
}

fn is_too_deep(tokens: &[Token]) -> bool {
    let (mut open, mut groups, mut cases, mut previous) = (Vec::new(), 0, 0, "\n");
    let in_test = tokens.iter().position(|token| token.to_str() == "[[").unwrap_or(tokens.len());
    tokens.iter().enumerate().any(|(index, token)| {
        let text = token.to_str();
        let closer = match text {
            "(" => Some(")"),
            "{" => Some("}"),
            "if" => Some("fi"),
            "case" => Some("esac"),
            "for" | "while" | "until" => Some("done"),
            _ => None,
        };
        let follows_command =
            [";", "&", "\n", ";;", ")", "}", "fi", "done", "esac"].contains(&std::mem::replace(&mut previous, text));
        if text == ")" || follows_command {
            open.pop_if(|wanted| *wanted == text);
        }
        open.extend(closer);
        groups += usize::from(
            closer.is_some()
                || ["!", "coproc", "[["].contains(&text)
                || (index > in_test && ["&&", "||"].contains(&text)),
        );
        cases += usize::from(text == "case");
        let is_subscripted = text
            .split_once('[')
            .is_some_and(|(name, _)| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_'));
        open.len() > GROUPS_OPEN_MAX
            || groups > GROUPS_MAX
            || cases > CASES_MAX
            || (is_subscripted && text.matches('[').count() > SUBSCRIPTS_MAX)
    })
}

/// The parser takes any two `(` for arithmetic. A shell does so only if they touch, and their closers touch too.
fn part_subshells(tokens: &[Token]) -> Vec<Token> {
    let is =
        |index: usize, text: &str| matches!(tokens.get(index), Some(Token::Operator(operator, _)) if operator == text);
    let touches_next =
        |index: usize| tokens[index].location().start.index + 1 == tokens[index + 1].location().start.index;
    let mut parted = Vec::with_capacity(tokens.len());
    for (index, token) in tokens.iter().enumerate() {
        parted.push(token.clone());
        if is(index, "(") && is(index + 1, "(") {
            let mut depth = 0;
            let close = (index + 1..tokens.len()).find(|at| {
                depth += i32::from(is(*at, "(")) - i32::from(is(*at, ")"));
                depth == 0
            });
            if !(touches_next(index) && close.is_some_and(|close| is(close + 1, ")") && touches_next(close))) {
                parted.push(Token::Operator("\n".to_owned(), token.location().clone()));
            }
        }
    }
    parted
}
