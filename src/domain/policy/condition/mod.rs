//! Conditions: the `match`, `when` and `unless` of a rule.
//!
//! `compiler` turns a condition into a tree of [`Test`]s, which `tree` defines and `evaluate` runs on an action.
//! `list_indexes` keeps a long list of operands from being gone through for each item of a long input.
//!
//! # Adding an operator
//!
//! First decide what the operator compiles to.
//!
//! **Existing nodes, if they can express it.** `ends_with`, for example, is a [`TextTest::Regex`] of the escaped
//! operand and `$`. Add an arm to `ConditionCompiler::operator` in `compiler.rs` that builds those nodes. Nothing that
//! evaluates has to change.
//!
//! **Otherwise a new variant.** [`Test`], [`TextTest`] and [`TextOperator`] were released as exhaustive enums, so this
//! breaks a program that matches on all their variants. `tests/released/run api` refuses it, and it has to wait for a
//! release that may break the Rust API.
//!
//! - For a test of text against operands, as `glob` is: in `text_operators.rs`, add a variant to [`TextOperator`] and
//!   to [`TextTest`], and an arm to `TextTestBuilder::build` and to `TextTest::on`. It then takes one operand or a
//!   list, `{list: NAME}` and `{field: NAME}`, with no further code.
//! - For any other test, as `length` is: add a variant to [`Test`] in `tree.rs`, build it in
//!   `ConditionCompiler::operator`, and evaluate it in `Test::on_present` in `evaluate.rs`. Absent and hidden values
//!   are handled before that is called. Return `Truth::UNDETERMINED` for a value of the wrong type, and
//!   `Truth::unknown` if the answer depends on a masked part of the value.
//!
//! Then, in either case:
//!
//! 1. Add the name to `OPERATORS` in `compiler.rs`, to schemas/policy.schema.json and to docs/policy.md.
//! 2. Add cases to tests/it/data/more-cases.yaml.
//! 3. Look at `entry_implies` in `policy/implication.rs`. Unless it has an arm for the operator, it assumes that more
//!    operands, or a wider inner test, let more values pass. If that is wrong, replay misses weakened rules.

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
