//! Conditions: the `match`, `when` and `unless` of a rule.
//!
//! `compiler` turns a condition into a tree of [`Test`]s, which `tree` defines and `evaluate` runs on an action.
//! `list_indexes` keeps a long list of operands from being gone through for each item of a long input.
//!
//! # Adding an operator
//!
//! An operator that tests text against operands, as `glob` does, is written in `text_operators.rs` alone:
//!
//! 1. Add its name to [`TextOperator`], and its compiled operands to [`TextTest`].
//! 2. Add an arm to `TextTestBuilder::build` and to `TextTest::on`. `ListIndexes::test_text` may index the operands.
//!
//! It then takes one operand or a list, `{list: NAME}` and `{field: NAME}`, with no further code.
//!
//! Any other operator, such as `length` or `mentions`, needs a node of its own:
//!
//! 1. Add a variant to [`Test`] in `tree.rs`.
//! 2. Build it in `ConditionCompiler::operator` in `compiler.rs`.
//! 3. Evaluate it in `Test::on_present` in `evaluate.rs`. Absent and hidden values are handled before that is called.
//!    Return `Truth::UNDETERMINED` for a value of the wrong type, and `Truth::unknown` if the answer depends on a
//!    masked part of the value.
//!
//! For both kinds:
//!
//! - Add the name to `OPERATORS` in `compiler.rs`, to schemas/policy.schema.json and to docs/policy.md.
//! - Add cases to tests/it/data/more-cases.yaml.
//! - Look at `entry_implies` in `policy/implication.rs`. Unless it has an arm for the operator, it assumes that more
//!   operands, or a wider inner test, let more values pass. If that is wrong, replay misses weakened rules.
//!
//! The three enums are public and exhaustive, so a new variant breaks a program that matches on all of their variants.

mod comparison;
pub(super) mod compiler;
mod evaluate;
pub(super) mod filter;
mod hosts;
mod links;
mod list_indexes;
mod mentions;
mod other_field;
mod paths;
mod source;
mod text_operators;
mod tree;

pub use comparison::{Comparison, Literals};
pub use text_operators::{TextOperator, TextTest};
pub use tree::{Operator, Scope, Test};
pub(super) use tree::{UNLESS, WHEN};
