//! Makes policies for the tests that compare an index with a plain loop.

use super::compiled::Policy;
use std::ops::Range;

/// A sequence of numbers that depends on its seed alone, since the domain has no source of randomness.
pub(super) struct Rng(u64);

impl Rng {
    pub fn with_seed(seed: u64) -> Self {
        Self(seed)
    }

    pub fn usize(&mut self, range: Range<usize>) -> usize {
        // These are the constants of Knuth's linear congruential generator, whose high bits are the good ones.
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        range.start + (self.0 >> 33) as usize % range.len()
    }

    pub fn bool(&mut self) -> bool {
        self.usize(0..2) == 1
    }
}

/// A stored document with these members, in which `'` stands for `"`.
pub(super) fn document(members: &str) -> String {
    format!(r#"{{"version":1,{}}}"#, members.replace('\'', "\""))
}

/// A policy whose rules are drawn from few parts, so that many of them cover one another.
pub(super) fn random_policy(rng: &mut Rng) -> Policy {
    let matches = [
        "{'action':'a.b'}",
        "{'action':'a.*'}",
        "{'action':'*'}",
        "{'action':'a.?'}",
        "{'action':['c','a.b']}",
        "{'action':[]}",
        "{'action':'a.b','agent':'x'}",
        "{'agent':['y','x']}",
    ];
    let conditions = [
        "{'args.n':1}",
        "{'args.n':[2,1]}",
        "{'args.n':{'list':'l'}}",
        "{'args.n':[]}",
        "{'args.n':{'in':[1]}}",
        "{'args.n':1,'args.m':{'gt':5}}",
        "{'args.m':{'gt':5}}",
        "{'args.m':{'gt':9,'lt':20}}",
        "{'args.m':{'not':[1,2]}}",
        "{'args.m':{'not':[1]}}",
        "{'args':{'mentions':{'words':['a']}}}",
        "{'any':[{'args.n':1},{'agent':'x'}]}",
        "{'any':[{'args.n':1}]}",
    ];
    let mut rules = Vec::new();
    for number in 0..rng.usize(1..25) {
        let outcome = ["allow", "warn", "require_approval", "block"][rng.usize(0..4)];
        let mut rule = format!("'id':'r{number}','outcome':'{outcome}'");
        for (key, values, tenths) in [
            ("match", &matches[..], 8),
            ("when", &conditions[..], 8),
            ("unless", &conditions[..], 1),
            ("mode", &["'observe'"], 1),
            ("limit", &["{'max':5,'window':'1h'}"], 1),
        ] {
            if rng.usize(0..10) < tenths {
                rule += &format!(",'{key}':{}", values[rng.usize(0..values.len())]);
            }
        }
        rules.push(format!("{{{rule}}}"));
    }
    let combine = if rng.bool() { "strictest" } else { "first-match" };
    let members = format!("'combine':'{combine}','lists':{{'l':[1,2,3]}},'rules':[{}]", rules.join(","));
    Policy::from_document(&document(&members)).unwrap()
}

/// Policies of 200 rules with one outcome. In each, one part of the scope tells the rules apart.
pub(super) fn long_policies(outcome: &str) -> impl Iterator<Item = Policy> {
    let scopes = [
        "'match':{'action':'tool#'}",
        "'match':{'action':'tool#.*'},'when':{'args.n':{'gt':5}}",
        "'match':{'action':'pay','agent':'agent#'}",
        "'match':{'action':'pay'},'when':{'args.to':{'contains':'name#'},'args.n':{'gt':5}}",
        "'when':{'args.field#':{'gt':5}}",
    ];
    scopes.into_iter().map(move |scope| {
        let rule = format!("{{'id':'r#','outcome':'{outcome}',{scope}}}");
        let rules: Vec<_> = (0..200).map(|number| rule.replace('#', &number.to_string())).collect();
        Policy::from_document(&document(&format!("'rules':[{}]", rules.join(",")))).unwrap()
    })
}
