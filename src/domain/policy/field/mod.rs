//! The fields that a policy can name, such as `args.amount`, and how they are read from an action.

mod name;
mod reader;
mod table;
mod value;

pub use name::{Field, join, split};
pub use reader::Reader;
pub use value::Value;
pub(super) use {name::RISK_SCORE, table::FieldTable};
