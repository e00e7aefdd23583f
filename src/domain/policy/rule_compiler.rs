//! Compiles the rules of a policy document, with the trackers that their `limit` and `after` need.

use super::{
    condition::{
        Comparison, Scope, Test, WHEN,
        compiler::{ConditionCompiler, ContainsWords},
    },
    during::{Window, compile_zone},
    field::{Field, RISK_SCORE},
    glob::Glob,
    node::{Checked, Node, Value},
    outcome::Outcome,
    period::{Period, Unit},
    record::{HASH_ONLY_SETTING, Record},
    regexes::Regexes,
    risk::Risk,
    rule::{DEFAULT_EXPIRY, Limit, RISK_RULE_ID, Rule, RuleExtras, TeamDecision},
    tracker::Tracker,
};
use crate::domain::{
    decimal::Amount,
    digest::Key,
    text,
    time::{DAY, Span},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// The keys that a rule may have.
pub const RULE_KEYS: &[&str] = &[
    "id",
    "outcome",
    "match",
    "when",
    "unless",
    "during",
    "after",
    "limit",
    "mode",
    "approvers",
    "quorum",
    "expires",
    "category",
    "reason",
    "decision",
    "description",
    "undetermined",
];

const ID_BYTES_MAX: usize = 200;
const QUORUM_MAX: i64 = 100;
/// How far back an `after` looks if it has no `within`.
const DEFAULT_WITHIN: Span = Span(DAY);

pub(super) struct RuleCompiler<'a> {
    root: &'a Node,
    record: &'a Record,
    risk: &'a Arc<Risk>,
    decisions: &'a [TeamDecision],
    decision_ids: BTreeSet<&'a str>,
    conditions: ConditionCompiler<'a>,
    trackers: Vec<Arc<Tracker>>,
    /// The index in `trackers` of each tracker's id.
    tracker_indexes: BTreeMap<Key, u32>,
    /// By the id of each written rule.
    extras: BTreeMap<String, RuleExtras>,
}

/// The parts of the document that define a tracker.
#[derive(Clone, Copy)]
struct TrackerNodes<'a> {
    /// The map with the tracker's `match`, `when` and `unless`: the rule for a limit, or the `after` itself.
    scope: &'a Node,
    /// The `limit` or the `after`.
    settings: &'a Node,
}

impl<'a> RuleCompiler<'a> {
    /// `record`, `risk` and `decisions` are the compiled forms of those keys of `root`.
    pub fn new(
        root: &'a Node,
        record: &'a Record,
        risk: &'a Arc<Risk>,
        decisions: &'a [TeamDecision],
        regexes: Regexes,
    ) -> Self {
        let conditions = ConditionCompiler::new(root.get("lists"), regexes);
        let decision_ids = decisions.iter().map(|decision| decision.id.as_str()).collect();
        Self {
            root,
            record,
            risk,
            decisions,
            decision_ids,
            conditions,
            trackers: Vec::new(),
            tracker_indexes: BTreeMap::new(),
            extras: BTreeMap::new(),
        }
    }

    /// Compiles the entries of `rules`.
    pub fn written_rules(&mut self) -> Checked<Vec<Rule>> {
        let mut rules = Vec::new();
        for node in self.root.each("rules") {
            rules.push(self.rule(node)?);
        }
        Ok(rules)
    }

    /// The rule that `ask_before_acting` stands for, if it lists any action.
    pub fn ask_before_acting_rule(&self) -> Checked<Option<Rule>> {
        let Some(node) = self.root.get("ask_before_acting") else { return Ok(None) };
        let actions = self.root.texts("ask_before_acting")?;
        if actions.is_empty() {
            return Ok(None);
        }
        let globs = actions.iter().map(|action| Glob::new(action)).collect();
        let scope = Arc::new(Scope { actions: Some(globs), parts: Vec::new(), fields: Vec::new() });
        let mut rule = self.base_rule("ask_before_acting", Outcome::RequireApproval, scope, node)?;
        rule.reason = Some("The policy asks before this action.".to_owned());
        Ok(Some(rule))
    }

    /// The rule that `risk` stands for, if it has a threshold.
    pub fn risk_rule(&mut self) -> Checked<Option<Rule>> {
        let Some(node) = self.root.get("risk") else { return Ok(None) };
        let outcome: Option<Outcome> = node.parse_at("outcome")?;
        let Some(threshold) = self.risk.threshold else {
            if outcome.is_some() {
                // An outcome has no effect without a threshold, so this reports the missing key.
                node.need("threshold", "70")?;
            }
            return Ok(None);
        };
        let score_field = self.conditions.field(RISK_SCORE, node.spot)?;
        let reaches_threshold = Test::Compare(Comparison::AtLeast, threshold.to_string());
        let written = format!("{{\"gte\":{threshold}}}");
        let test = Test::Field(score_field, Box::new(reaches_threshold), written);
        let scope = self.finish_scope(Scope { actions: None, parts: vec![(WHEN, test)], fields: Vec::new() });
        let outcome = outcome.unwrap_or(Outcome::RequireApproval);
        let mut rule = self.base_rule(RISK_RULE_ID, outcome, scope, node)?;
        rule.reason = Some("threshold_exceeded".to_owned());
        Ok(Some(rule))
    }

    pub fn extras_of(&self, rule: &Rule) -> RuleExtras {
        self.extras.get(&rule.id).copied().unwrap_or_default()
    }

    pub fn contains_words(&self) -> &ContainsWords {
        self.conditions.contains_words()
    }

    /// The trackers that the compiled rules refer to by index, and the regexes of both.
    pub fn finish(mut self) -> (Vec<Arc<Tracker>>, Regexes) {
        if self.extras.values().any(|extras| extras.reads_origins) {
            self.trackers.push(Arc::new(Tracker::for_origins()));
        }
        (self.trackers, self.conditions.into_regexes())
    }

    fn rule(&mut self, node: &'a Node) -> Checked<Rule> {
        node.keys("a rule", RULE_KEYS)?;
        // The description is not used, but it must be text.
        node.text_at("description")?;
        let id_node = node.need("id", "large-transfer")?;
        let id = id_node.text()?;
        if id.is_empty() || id.len() > ID_BYTES_MAX || id.contains(text::is_invisible) {
            return Err(id_node.expected("an id of 1 to 200 visible characters"));
        }
        let outcome = node.need("outcome", "block")?.parse()?;
        let (scope, limit) = self.scope_and_limit(node)?;
        let extras = RuleExtras {
            undetermined: outcome_in_doubt(node)?,
            reads_origins: self.conditions.origin_location.is_some(),
        };
        self.extras.insert(id.to_owned(), extras);
        let during = match node.get("during") {
            Some(windows) => windows.items().iter().map(Window::compile).collect::<Checked<_>>()?,
            None => Vec::new(),
        };
        let after = match node.get("after") {
            Some(after) => Some(self.after(after)?),
            None => None,
        };
        let reason = node.text_at("reason")?;
        let base = self.base_rule(id, outcome, scope, node)?;
        Ok(Rule { during, after, limit, reason, spot: id_node.spot, ..base })
    }

    /// Builds a rule from the keys of `node` that a written rule and `risk` have in common.
    fn base_rule(&self, id: &str, outcome: Outcome, scope: Arc<Scope>, node: &Node) -> Checked<Rule> {
        // An empty `approvers` would mean "anyone" and an empty `during` "always", which is unlikely to be intended.
        for key in ["approvers", "during"] {
            if let Some(value) = node.get(key)
                && node.each(key).is_empty()
            {
                return Err(value.spot.problem(format!("`{key}` is empty; fill it in, or remove the key")));
            }
        }
        if let Some(citation) = node.get("decision") {
            self.check_citation(citation)?;
        }
        let observe = node.choice("mode", ["enforce", "observe"])?;
        let approvers = node.texts("approvers")?;
        let quorum = match node.get("quorum") {
            Some(quorum) => quorum.whole(1, QUORUM_MAX)?,
            None => 1,
        };
        Ok(Rule {
            id: id.to_owned(),
            outcome,
            observe,
            scope,
            during: Vec::new(),
            after: None,
            limit: None,
            approvers,
            quorum,
            expires: node.parse_at("expires")?.unwrap_or(DEFAULT_EXPIRY),
            category: node.text_at("category")?,
            reason: None,
            decision: node.text_at("decision")?,
            spot: node.spot,
        })
    }

    /// Checks that a rule's `decision` names one of the policy's team decisions.
    fn check_citation(&self, citation: &Node) -> Checked<()> {
        let cited = citation.text()?;
        if !self.decision_ids.contains(cited) {
            let known: Vec<_> = self.decisions.iter().map(|decision| decision.id.as_str()).collect();
            return Err(citation.spot.problem(text::unknown("entry of `decisions`", cited, &known)));
        }
        Ok(())
    }

    /// Gives the scope the fields that have been named since it was started.
    fn finish_scope(&mut self, mut scope: Scope) -> Arc<Scope> {
        scope.fields = self.conditions.take_fields();
        Arc::new(scope)
    }

    fn field(&mut self, name: &Node) -> Checked<Field> {
        self.conditions.field(name.text()?, name.spot)
    }

    /// Compiles a rule's scope together with its limit, because the limit's `per` and `sum` are fields of the scope.
    fn scope_and_limit(&mut self, rule: &'a Node) -> Checked<(Arc<Scope>, Option<Limit>)> {
        let scope = self.conditions.scope(rule)?;
        let Some(node) = rule.get("limit") else { return Ok((self.finish_scope(scope), None)) };
        node.keys("`limit`", &["max", "window", "per", "sum", "outcomes", "zone"])?;
        let max = parse_max(node.need("max", "100")?)?;
        let mut per = Vec::new();
        for name in node.each("per") {
            per.push(self.field(name)?);
        }
        let sum = match node.get("sum") {
            Some(name) => Some(self.field(name)?),
            None => None,
        };
        let scope = self.finish_scope(scope);
        let period = period_of(node)?;
        let window = match &period {
            Some(period) => period.longest(),
            None => node.need("window", "24h")?.parse()?,
        };
        let draft = Tracker {
            id: Key::ANY,
            scope: Arc::clone(&scope),
            per,
            sum,
            window,
            outcomes: None,
            is_mark: false,
            risk: None,
            period,
        };
        let tracker = self.add_tracker(draft, TrackerNodes { scope: rule, settings: node })?;
        Ok((scope, Some(Limit { tracker, max })))
    }

    /// Compiles an `after` into a tracker that marks sessions, and returns the tracker's index.
    fn after(&mut self, node: &'a Node) -> Checked<u32> {
        node.keys("`after`", &["match", "when", "unless", "within", "outcomes"])?;
        let scope = self.conditions.scope(node)?;
        let per = vec![self.conditions.field("session", node.spot)?];
        let scope = self.finish_scope(scope);
        let window = node.parse_at("within")?.unwrap_or(DEFAULT_WITHIN);
        let draft = Tracker {
            id: Key::ANY,
            scope,
            per,
            sum: None,
            window,
            outcomes: None,
            is_mark: true,
            risk: None,
            period: None,
        };
        self.add_tracker(draft, TrackerNodes { scope: node, settings: node })
    }

    /// Fills in the `outcomes`, `risk` and `id` of a draft tracker, adds it to the policy, and returns its index.
    fn add_tracker(&mut self, mut tracker: Tracker, nodes: TrackerNodes) -> Checked<u32> {
        self.check_fields_are_recorded(&tracker, nodes.settings)?;
        if let Some(location) = self.conditions.origin_location {
            return Err(location.problem(
                "earlier actions cannot be counted by `origin`; test it in the `when` of a rule that has no `limit`",
            ));
        }
        if nodes.settings.get("outcomes").is_some() {
            let outcomes = nodes.settings.each("outcomes").iter().map(Node::parse).collect::<Checked<_>>()?;
            tracker.outcomes = Some(outcomes);
        }
        if reads_risk_score(&tracker) {
            tracker.risk = Some(Arc::clone(self.risk));
        }
        tracker.id = self.tracker_id(&tracker, nodes);
        // Trackers with the same id share their totals. If both were kept, every action would be counted twice.
        if let Some(index) = self.tracker_indexes.get(&tracker.id) {
            return Ok(*index);
        }
        let index = self.trackers.len() as u32;
        self.tracker_indexes.insert(tracker.id, index);
        self.trackers.push(Arc::new(tracker));
        Ok(index)
    }

    /// Refuses a tracker that reads a field which `record` withholds. Its totals could not be rebuilt from the trail.
    fn check_fields_are_recorded(&self, tracker: &Tracker, node: &Node) -> Checked<()> {
        let key = if tracker.is_mark { "after" } else { "limit" };
        let withheld = |name: &str, setting: &str| {
            node.spot.problem(format!(
                "this `{key}` needs `{name}` from earlier actions, but `record` withholds it ({setting}); \
                 stop masking it, or count by another field"
            ))
        };
        for field in &tracker.scope.fields {
            if let Some(setting) = self.record.hides(field) {
                return Err(withheld(&field.name, setting));
            }
        }
        if self.record.hash_only && reads_risk_score(tracker) {
            return Err(withheld(RISK_SCORE, HASH_ONLY_SETTING));
        }
        Ok(())
    }

    /// Digests every part of the document that decides what the tracker counts. Stored totals are filed under this id,
    /// so the text that is digested must never change.
    fn tracker_id(&self, tracker: &Tracker, nodes: TrackerNodes) -> Key {
        let mut parts = vec![
            nodes.scope.get("match"),
            nodes.scope.get("when"),
            nodes.scope.get("unless"),
            nodes.settings.get("per"),
            nodes.settings.get("sum"),
            nodes.settings.get("outcomes"),
        ];
        parts.extend(self.conditions.lists_used());
        if reads_risk_score(tracker) {
            // The score depends on the keywords, and on the masks because masked values do not count.
            parts.push(self.root.get("risk").and_then(|risk| risk.get("keywords")));
            parts.push(self.root.get("record"));
        }
        let mut lines: Vec<_> = parts.into_iter().map(|part| part.map(Node::canonical).unwrap_or_default()).collect();
        lines.extend(tracker.period.as_ref().map(Period::to_string));
        Key::of(format!("{}\n{}\n{}", tracker.is_mark, tracker.window.0, lines.join("\n")))
    }
}

fn reads_risk_score(tracker: &Tracker) -> bool {
    tracker.scope.fields.iter().any(Field::is_risk_score)
}

fn parse_max(node: &Node) -> Checked<Amount> {
    if let Value::Number(digits) = &node.value
        && let Ok(max) = digits.parse::<Amount>()
        && max < Amount::CEILING
    {
        return Ok(max);
    }
    Err(node.expected("a number from 0 to below 1e27"))
}

fn outcome_in_doubt(rule: &Node) -> Checked<Option<Outcome>> {
    let Some(node) = rule.get("undetermined") else { return Ok(None) };
    match node.parse()? {
        Outcome::Allow => Err(node
            .spot
            .problem("`undetermined: allow` would let doubt pass unseen; write `warn`, `require_approval` or `block`")),
        outcome => Ok(Some(outcome)),
    }
}

/// The calendar period that a limit's `window` names, if it names one.
fn period_of(limit: &Node) -> Checked<Option<Period>> {
    let unit = Unit::named(limit.need("window", "24h")?.text()?);
    match (unit, limit.get("zone")) {
        (Some(unit), _) => Ok(Some(Period { unit, zone: compile_zone(limit)? })),
        (None, Some(zone)) => Err(zone
            .spot
            .problem("a sliding window has no `zone`; remove it, or write `window: day`, `week` or `month`")),
        (None, None) => Ok(None),
    }
}
