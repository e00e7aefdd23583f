//! Checks a policy document and builds the `Policy`.

use super::{
    Index, Limit, Policy, Rule, TeamDecision,
    condition::{Comparison, Scope, Test},
    condition_compile::Compiler,
    during::Window,
    field::Field,
    glob::Glob,
    node::{Checked, Node, Value},
    record::Record,
    risk::Risk,
    tracker::Tracker,
};
use crate::domain::{
    decimal::Amount,
    decision::{DEFAULT_EXPIRY, Outcome},
    digest::{Digest, Key},
    text,
    time::{DAY, Span},
};
use std::{collections::BTreeMap, sync::Arc};

pub const TOP_KEYS: &[&str] = &[
    "version",
    "default",
    "mode",
    "combine",
    "approvers",
    "rules",
    "lists",
    "include",
    "ask_before_acting",
    "risk",
    "escalate",
    "decisions",
    "record",
    "description",
];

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
];

const RISK_KEYS: &[&str] =
    &["keywords", "threshold", "outcome", "approvers", "quorum", "expires", "category", "decision", "mode"];
const RULES_MAX: usize = 10_000;
const DOCUMENT_BYTES_MAX: usize = 1 << 20;

impl Policy {
    pub fn compile(root: &Node) -> Checked<Self> {
        if let Value::Null = root.value {
            return Err(root.spot.problem("the policy is empty; begin it with `version: 1`"));
        }
        root.keys("the policy", TOP_KEYS)?;
        let version = root.need("version", "1")?;
        version
            .whole(1, 1)
            .map_err(|_| version.expected("`version: 1`, the only version that this precedent reads"))?;
        if let Some(include) = root.get("include") {
            return Err(include
                .spot
                .problem("only the command line follows `include`; put the included rules and lists in this text"));
        }
        let document = root.canonical();
        if document.len() > DOCUMENT_BYTES_MAX || root.each("rules").len() > RULES_MAX {
            return Err(root
                .spot
                .problem("the policy is past the limit of 1 MiB or 10,000 rules; give tenants policies of their own"));
        }
        root.text_at("description")?;
        let first_match = root.choice("combine", ["strictest", "first-match"])?;
        let mut builder = Builder::new(root)?;
        let mut rules = root.each("rules").iter().map(|rule| builder.rule(rule)).collect::<Checked<Vec<_>>>()?;
        // Under first-match, an allow rule above would get round it.
        let ask = builder.ask_before_acting()?;
        rules.splice(if first_match { 0..0 } else { rules.len()..rules.len() }, ask);
        rules.extend(builder.risk_rule()?);
        let mut seen = BTreeMap::new();
        for rule in &rules {
            if let Some(first) = seen.insert(&rule.id, rule.spot) {
                let message = format!(
                    "the rule id {} is used twice, first on line {}; rename one",
                    text::quote(&rule.id),
                    first.line
                );
                return Err(rule.spot.problem(message));
            }
        }
        let escalate =
            root.get("escalate").map(|node| node.keys("`escalate`", &["always"])?.texts("always")).transpose()?;
        Ok(Self {
            hash: Digest::of(&document).to_string(),
            document,
            default: root.parse_at("default")?,
            enforced: !root.choice("mode", ["enforce", "observe"])?,
            first_match,
            merge_approvers: root.choice("approvers", ["deciding-rule", "all-rules"])?,
            screens: rules
                .iter()
                .map(|rule| super::keywords::Screen::of(&rule.scope, &builder.compiler.words))
                .collect(),
            rule_index: Index::of(rules.iter().map(|rule| &*rule.scope)),
            tracker_index: Index::of(builder.trackers.iter().map(|tracker| &*tracker.scope)),
            rules,
            trackers: builder.trackers,
            risk: builder.risk,
            escalate_always: escalate.unwrap_or_default(),
            decisions: builder.decisions,
            record: builder.record,
        })
    }
}

struct Builder<'a> {
    root: &'a Node,
    compiler: Compiler<'a>,
    record: Record,
    risk: Arc<Risk>,
    decisions: Vec<TeamDecision>,
    trackers: Vec<Arc<Tracker>>,
}

impl<'a> Builder<'a> {
    fn new(root: &'a Node) -> Checked<Self> {
        let lists = root.get("lists");
        for list in lists.map_or(Ok(Vec::new()), |lists| lists.entries("a map from name to list"))? {
            if let Some(item) =
                list.node.items().iter().find(|item| matches!(item.value, Value::Null | Value::List(_) | Value::Map(_)))
            {
                return Err(item.expected("text, a number, true or false"));
            }
        }
        let record = root.get("record").map(Record::compile).transpose()?.unwrap_or_default();
        let risk = root.get("risk").map(|risk| Risk::compile(risk.keys("`risk`", RISK_KEYS)?, &record)).transpose()?;
        let mut decisions: Vec<TeamDecision> = Vec::new();
        for node in root.each("decisions") {
            let decision = team_decision(node)?;
            if decisions.iter().any(|other| other.id == decision.id) {
                return Err(node
                    .spot
                    .problem(format!("the decision id {} is used twice; rename one", text::quote(&decision.id))));
            }
            decisions.push(decision);
        }
        Ok(Self {
            root,
            compiler: Compiler::new(lists),
            record,
            risk: Arc::new(risk.unwrap_or_default()),
            decisions,
            trackers: Vec::new(),
        })
    }

    fn rule(&mut self, node: &'a Node) -> Checked<Rule> {
        node.keys("a rule", RULE_KEYS)?;
        node.text_at("description")?;
        let id = node.need("id", "large-transfer")?;
        if id.text()?.is_empty() || id.text()?.len() > 200 || id.text()?.contains(text::is_invisible) {
            return Err(id.expected("an id of 1 to 200 visible characters"));
        }
        let outcome = node.need("outcome", "block")?.parse()?;
        let scope = self.compiler.scope(node)?;
        let (scope, limit) = match node.get("limit") {
            Some(limit) => self.limit(node, limit, scope).map(|(scope, limit)| (scope, Some(limit)))?,
            None => (self.finish(scope), None),
        };
        Ok(Rule {
            during: node
                .get("during")
                .map_or(&[][..], Node::items)
                .iter()
                .map(Window::compile)
                .collect::<Checked<_>>()?,
            after: node.get("after").map(|after| self.after(after)).transpose()?,
            limit,
            reason: node.text_at("reason")?,
            spot: id.spot,
            ..self.terms(id.text()?, outcome, scope, node)?
        })
    }

    /// A rule with the keys that `risk` may have too.
    fn terms(&self, id: &str, outcome: Outcome, scope: Arc<Scope>, node: &Node) -> Checked<Rule> {
        // Left empty, these would mean "anyone" and "always".
        if let Some(empty) =
            ["approvers", "during"].into_iter().find(|key| node.get(key).is_some() && node.each(key).is_empty())
        {
            return Err(node
                .need(empty, "")?
                .spot
                .problem(format!("`{empty}` is empty; fill it in, or remove the key")));
        }
        if let Some(cited) = node.get("decision") {
            let known: Vec<_> = self.decisions.iter().map(|decision| &*decision.id).collect();
            if !known.contains(&cited.text()?) {
                return Err(cited.spot.problem(text::unknown("entry of `decisions`", cited.text()?, &known)));
            }
        }
        Ok(Rule {
            id: id.to_owned(),
            outcome,
            observe: node.choice("mode", ["enforce", "observe"])?,
            scope,
            during: Vec::new(),
            after: None,
            limit: None,
            approvers: node.texts("approvers")?,
            quorum: node.get("quorum").map_or(Ok(1), |quorum| quorum.whole(1, 100))?,
            expires: node.parse_at("expires")?.unwrap_or(DEFAULT_EXPIRY),
            category: node.text_at("category")?,
            reason: None,
            decision: node.text_at("decision")?,
            spot: node.spot,
        })
    }

    fn finish(&mut self, scope: Scope) -> Arc<Scope> {
        Arc::new(Scope { fields: std::mem::take(&mut self.compiler.fields), ..scope })
    }

    fn field(&mut self, name: &Node) -> Checked<Field> {
        self.compiler.field(name.text()?, name.spot)
    }

    fn limit(&mut self, rule: &Node, node: &Node, scope: Scope) -> Checked<(Arc<Scope>, Limit)> {
        node.keys("`limit`", &["max", "window", "per", "sum", "outcomes"])?;
        let max = node.need("max", "100")?;
        let amount = if let Value::Number(digits) = &max.value { digits.parse::<Amount>().ok() } else { None };
        let amount = amount
            .filter(|amount| *amount < Amount::CEILING)
            .ok_or_else(|| max.expected("a number from 0 to below 1e27"))?;
        let per = node.each("per").iter().map(|name| self.field(name)).collect::<Checked<_>>()?;
        let sum = node.get("sum").map(|name| self.field(name)).transpose()?;
        let (scope, window) = (self.finish(scope), node.need("window", "24h")?.parse()?);
        let tracker = Tracker {
            id: Key::ANY,
            scope: scope.clone(),
            per,
            sum,
            window,
            outcomes: None,
            is_mark: false,
            risk: None,
        };
        Ok((scope, Limit { tracker: self.track(tracker, rule, node)?, max: amount }))
    }

    fn after(&mut self, node: &'a Node) -> Checked<u32> {
        node.keys("`after`", &["match", "when", "unless", "within", "outcomes"])?;
        let scope = self.compiler.scope(node)?;
        let per = vec![self.compiler.field("session", node.spot)?];
        let (scope, window) = (self.finish(scope), node.parse_at("within")?.unwrap_or(Span(DAY)));
        self.track(
            Tracker { id: Key::ANY, scope, per, sum: None, window, outcomes: None, is_mark: true, risk: None },
            node,
            node,
        )
    }

    /// Completes a tracker and gives its index. Equal ones are shared, or each would count every action twice.
    fn track(&mut self, mut tracker: Tracker, scope: &Node, node: &Node) -> Checked<u32> {
        let reads_score = tracker.scope.fields.iter().any(|field| field.column.is_none());
        let hidden = tracker.scope.fields.iter().find_map(|field| Some((&*field.name, self.record.hides(field)?)));
        if let Some((name, setting)) =
            hidden.or(Some(("risk.score", "payload: hash")).filter(|_| reads_score && self.record.hash_only))
        {
            let key = if tracker.is_mark { "after" } else { "limit" };
            return Err(node.spot.problem(format!(
                "this `{key}` needs `{name}` from earlier actions, but `record` withholds it ({setting}); stop masking it, or count by another field"
            )));
        }
        if node.get("outcomes").is_some() {
            tracker.outcomes = Some(node.each("outcomes").iter().map(Node::parse).collect::<Checked<_>>()?);
        }
        tracker.risk = reads_score.then(|| self.risk.clone());
        let mut parts = vec![
            scope.get("match"),
            scope.get("when"),
            scope.get("unless"),
            node.get("per"),
            node.get("sum"),
            node.get("outcomes"),
        ];
        parts.extend(self.compiler.lists_used.iter().map(|name| self.root.get("lists")?.get(name)));
        if reads_score {
            parts.extend([self.root.get("risk").and_then(|risk| risk.get("keywords")), self.root.get("record")]);
        }
        let parts: Vec<_> = parts.into_iter().map(|part| part.map(Node::canonical).unwrap_or_default()).collect();
        tracker.id = Key::of(format!("{}\n{}\n{}", tracker.is_mark, tracker.window.0, parts.join("\n")));
        let known = self.trackers.iter().position(|other| other.id == tracker.id);
        Ok(known.unwrap_or_else(|| {
            self.trackers.push(Arc::new(tracker));
            self.trackers.len() - 1
        }) as u32)
    }

    fn ask_before_acting(&mut self) -> Checked<Option<Rule>> {
        let Some(node) = self.root.get("ask_before_acting") else { return Ok(None) };
        let actions: Vec<_> = self.root.texts("ask_before_acting")?.iter().map(|action| Glob::new(action)).collect();
        if actions.is_empty() {
            return Ok(None);
        }
        let scope = Arc::new(Scope { actions: Some(actions), parts: Vec::new(), fields: Vec::new() });
        let rule = self.terms("ask_before_acting", Outcome::RequireApproval, scope, node)?;
        Ok(Some(Rule { reason: Some("The policy asks before this action.".to_owned()), ..rule }))
    }

    fn risk_rule(&mut self) -> Checked<Option<Rule>> {
        let Some(node) = self.root.get("risk") else { return Ok(None) };
        let outcome = node.parse_at("outcome")?;
        let Some(threshold) = self.risk.threshold else {
            return outcome.map_or(Ok(None), |_: Outcome| node.need("threshold", "70").map(|_| None));
        };
        let test = Box::new(Test::Compare(Comparison::AtLeast, threshold.to_string()));
        let test = Test::Field(self.compiler.field("risk.score", node.spot)?, test, format!("{{\"gte\":{threshold}}}"));
        let scope = self.finish(Scope { actions: None, parts: vec![("when", test)], fields: Vec::new() });
        let rule = self.terms("risk", outcome.unwrap_or(Outcome::RequireApproval), scope, node)?;
        Ok(Some(Rule { reason: Some("threshold_exceeded".to_owned()), ..rule }))
    }
}

fn team_decision(node: &Node) -> Checked<TeamDecision> {
    node.keys("a decision", &["id", "statement", "approver", "source"])?;
    let source = node
        .get("source")
        .map(|source| source.keys("`source`", &["kind", "url", "at"])?.entries("a map"))
        .transpose()?;
    let source = source.into_iter().flatten().map(|entry| Ok((entry.key.clone(), entry.node.text()?.to_owned())));
    Ok(TeamDecision {
        id: node.need("id", "protect-ledger")?.text()?.to_owned(),
        statement: node.text_at("statement")?,
        approver: node.text_at("approver")?,
        source: source.collect::<Checked<_>>()?,
    })
}
