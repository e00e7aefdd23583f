//! A condition outside any policy, which selects recorded events.

use super::{compiler::ConditionCompiler, tree::Test};
use crate::domain::{
    event::{Column, Row},
    policy::{
        field::{Field, Reader},
        node::{Checked, Node},
        score::Score,
        truth::Truth,
    },
};

/// A condition with the syntax of `when`. Unlike a rule, it may also read `model_output`.
pub struct Filter {
    test: Test,
    /// Every field that the condition reads.
    pub fields: Vec<Field>,
}

impl Filter {
    pub fn compile(node: &Node) -> Checked<Self> {
        let mut compiler = ConditionCompiler::for_filter();
        let test = compiler.condition(node)?;
        if let Some(location) = compiler.origin_location {
            return Err(location.problem(
                "a filter sees one event at a time, so it has no `origin`; put that in a rule, and replay it",
            ));
        }
        Ok(Self { test, fields: compiler.take_fields() })
    }

    /// Whether the event certainly passes. `risk.score` reads the score that was recorded.
    pub fn takes(&self, row: &dyn Row) -> bool {
        let recorded_score = row.int(Column::RiskScore).unwrap_or(0);
        let candidate = false;
        let reader = Reader::new(row, Score::exactly(recorded_score as u32), candidate);
        self.test.on_action(&reader) == Truth::TRUE
    }
}
