//! Says what a rule that is undetermined could not read. The words go into the event's `reason`, which cannot be
//! masked or erased, so they never repeat a value.

use super::tree::{Scope, Test};
use crate::domain::policy::{
    field::Reader,
    shell::opaque,
    truth::{Tri, Truth},
};

impl Scope {
    /// The first field that leaves the scope undetermined, and why, as the end of a sentence.
    pub(crate) fn describe_doubt(&self, reader: &Reader) -> Option<String> {
        self.parts.iter().find_map(|(_, test)| describe(test, reader))
    }
}

fn describe(test: &Test, reader: &Reader) -> Option<String> {
    reader.take_doubt();
    let truth = test.on_action(reader);
    if truth.live() != Tri::Undetermined {
        return None;
    }
    match test {
        Test::All(tests) | Test::Any(tests) => tests.iter().find_map(|test| describe(test, reader)),
        Test::Not(test) => describe(test, reader),
        Test::Field(field, ..) if truth != Truth::UNDETERMINED => Some(format!("{} could not be read", field.name)),
        Test::Field(field, ..) => {
            let why = reader.take_doubt().unwrap_or("it is not of the kind that the rule tests");
            Some(format!("{} could not be read, because {why}{}", field.name, advice_for(why)))
        }
        _ => None,
    }
}

/// How to rephrase a shell line that is opaque for this reason.
fn advice_for(why: &str) -> &'static str {
    match why {
        opaque::UNPARSED => "; check its quotes and brackets",
        opaque::TOO_DEEP => "; split it into simpler commands",
        opaque::COMPUTED_PROGRAM => "; write the program's name out",
        opaque::PIPED_SCRIPT => "; save the script to a file first, or run its commands directly",
        opaque::COMPUTED_SCRIPT | opaque::EVAL | opaque::SUBSTITUTION_IN_SUBSCRIPT => "; run the commands directly",
        _ => "",
    }
}
