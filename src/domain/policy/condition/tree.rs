//! The compiled form of a condition.

use super::{
    comparison::{Comparison, Literals},
    text_operators::{TextOperator, TextTest},
};
use crate::domain::policy::{field::Field, glob::Glob};

// The keys that a scope is written with. They also label the entries of `Scope::parts`.
pub(crate) const MATCH: &str = "match";
pub(crate) const WHEN: &str = "when";
pub(crate) const UNLESS: &str = "unless";

/// The `match`, `when` and `unless` of a rule or an `after`. They depend on the action alone.
pub struct Scope {
    /// The globs of `match.action`, or `None` to take every action. The policy's `ActionIndex` tests them.
    pub actions: Option<Vec<Glob>>,
    /// The other keys of `match`, then `when`, then `unless`. Each test is labelled with one of those three words.
    pub parts: Vec<(&'static str, Test)>,
    /// Every field that the tests read, and those that a limit on this scope reads.
    pub fields: Vec<Field>,
}

/// A node of a condition. Each node tests the *current value*, which is set by the nearest `Field` above it.
///
/// For example, `args.to: {some: {glob: "a*"}}` compiles to `Field(args.to, Some(Text(Glob(..))), ..)`.
pub enum Test {
    /// `all`, or a map with several entries.
    All(Vec<Test>),
    /// `any`.
    Any(Vec<Test>),
    /// `not`.
    Not(Box<Test>),
    /// Makes a field the current value. The text is the inner test as JSON, for explanations and warnings.
    Field(Field, Box<Test>, String),
    /// `.name`: tests the value at this path below the current value.
    Member(Vec<String>, Box<Test>),
    /// `exists`.
    Exists(bool),
    /// `eq` and `in`.
    In(Literals),
    /// `gt`, `gte`, `lt` and `lte`, with the digits of the operand.
    Compare(Comparison, String),
    /// One of the operators in [`TextOperator`].
    Text(TextTest),
    /// An operator whose operand is `{field: NAME}`.
    Against(Operator, Field),
    /// `length`: tests the number of characters, items or keys.
    Length(Box<Test>),
    /// `some`: at least one item must pass.
    Some(Box<Test>),
    /// `every`: all items must pass.
    Every(Box<Test>),
    /// `links`: tests the list of the links in a text.
    Links(Box<Test>),
    /// `anywhere`: at least one scalar, at any depth, must pass as text.
    Anywhere(Box<Test>),
    /// `trimmed`: tests the text without invisible characters, and without blanks at its ends.
    Trimmed(Box<Test>),
    /// `mentions`: the folded words, and how many of them must occur in the value.
    Mentions(Vec<String>, usize),
}

/// The operators that take operands, which may be literals, lists or other fields.
#[derive(Clone, Copy)]
pub enum Operator {
    Eq,
    In,
    Compare(Comparison),
    Text(TextOperator),
}
