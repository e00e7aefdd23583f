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
//! **Otherwise a derived field.** [`Test`], [`TextTest`] and [`TextOperator`] were released as exhaustive enums, and can
//! gain no variant. An operator that makes a list from a value, as `sql` does, gets a variant of `Derived` in
//! `derived.rs`, and an arm in `Derived::list`. Absent and hidden values are handled before that is called. Give
//! `Truth::UNDETERMINED` for a value that cannot be read, and `Truth::unknown` if a masked part could change the list.
//!
//! Then, in either case:
//!
//! 1. Add the name to `OPERATORS` in `compiler.rs`, to schemas/policy.schema.json and to docs/policy.md.
//! 2. Add cases to tests/it/data/more-cases.yaml.
//! 3. Look at `entry_implies` in `policy/implication.rs`. Unless it has an arm for the operator, it assumes that more
//!    operands, or a wider inner test, let more values pass. If that is wrong, replay misses weakened rules.

mod comparison;
pub(super) mod compiler;
mod derived;
mod doubt;
mod evaluate;
mod file_path;
pub(super) mod filter;
mod folders;
mod formula;
mod hosts;
mod links;
mod list_indexes;
mod mailboxes;
mod mentions;
mod other_field;
mod paths;
mod source;
mod sql;
mod text_operators;
mod tree;

pub use comparison::{Comparison, Literals};
pub use text_operators::{TextOperator, TextTest};
pub use tree::{Operator, Scope, Test};
pub(super) use tree::{UNLESS, WHEN};

pub(crate) use formula::Formula;
