//! `cedar-bench POLICIES PROPOSALS` prints, as JSON, the outcomes that Cedar gives and its authorizer's time.
//!
//! It measures twice: with the whole policy set, and with the set sliced for each request's action beforehand.

use cedar_policy::{
    ActionConstraint, Authorizer, Context, Entities, EntityId, EntityUid, PolicySet, Request, RestrictedExpression,
};
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, HashMap},
    fs,
    time::{Duration, Instant},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// From the loosest to the strictest.
const OUTCOMES: [&str; 4] = ["allow", "warn", "require_approval", "block"];
/// Requests are built this many at a time, so that the authorizer finds them in the processor's cache.
const CHUNK: usize = 100;

fn main() -> Result<()> {
    let [_, policies, proposals] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: cedar-bench POLICIES PROPOSALS".into());
    };
    let policies: PolicySet = fs::read_to_string(policies)?.parse()?;
    let proposals =
        fs::read_to_string(proposals)?.lines().map(|line| Ok(line.parse()?)).collect::<Result<Vec<Value>>>()?;
    let mut slices = HashMap::new();
    for action in proposals.iter().map(action_of) {
        if !slices.contains_key(action) {
            slices.insert(action, slice(&policies, &entity("Action", action)?)?);
        }
    }
    let (whole, sliced) = (measure(&proposals, |_| &policies)?, measure(&proposals, |action| &slices[action])?);
    println!("{}", json!({"whole": whole, "sliced": sliced}));
    Ok(())
}

fn measure<'a>(proposals: &[Value], policies_for: impl Fn(&str) -> &'a PolicySet) -> Result<Value> {
    let (authorizer, entities) = (Authorizer::new(), Entities::empty());
    let (mut outcomes, mut spent) = (BTreeMap::<_, u64>::new(), Duration::ZERO);
    for chunk in proposals.chunks(CHUNK) {
        let prepare = |proposal| Ok((request(proposal)?, policies_for(action_of(proposal))));
        let asked = chunk.iter().map(prepare).collect::<Result<Vec<_>>>()?;
        let started = Instant::now();
        let responses: Vec<_> =
            asked.iter().map(|(request, policies)| authorizer.is_authorized(request, policies, &entities)).collect();
        spent += started.elapsed();
        for (response, (_, policies)) in responses.iter().zip(&asked) {
            if let Some(error) = response.diagnostics().errors().next() {
                return Err(error.to_string().into());
            }
            let rank = |id| OUTCOMES.iter().position(|name| policies.annotation(id, "outcome") == Some(name));
            let strictest = response.diagnostics().reason().filter_map(rank).max().unwrap_or(0);
            *outcomes.entry(OUTCOMES[strictest]).or_default() += 1;
        }
    }
    Ok(json!({"outcomes": outcomes, "seconds": spent.as_secs_f64()}))
}

/// The policies whose scope admits the action.
fn slice(policies: &PolicySet, action: &EntityUid) -> Result<PolicySet> {
    let admitted = policies.policies().filter(|policy| match policy.action_constraint() {
        ActionConstraint::Any => true,
        ActionConstraint::Eq(one) => one == *action,
        ActionConstraint::In(many) => many.contains(action),
    });
    Ok(PolicySet::from_policies(admitted.cloned())?)
}

fn action_of(proposal: &Value) -> &str {
    proposal["action"].as_str().unwrap_or_default()
}

fn entity(kind: &str, id: &str) -> Result<EntityUid> {
    Ok(EntityUid::from_type_name_and_id(kind.parse()?, EntityId::new(id)))
}

/// The context holds only what the policies read, in the form that is cheapest for them.
fn request(proposal: &Value) -> Result<Request> {
    let (action, args) = (action_of(proposal), &proposal["args"]);
    let text = |value: &str| RestrictedExpression::new_string(value.to_lowercase());
    let mut context = vec![("action", text(action))];
    for name in ["recipient", "email", "url", "body", "command"] {
        context.extend(args[name].as_str().map(|value| (name, text(value))));
    }
    if !args["amount"].is_null() {
        // An amount that cannot be read never loosens a decision.
        let amount = args["amount"].as_f64().or_else(|| args["amount"].as_str()?.parse().ok());
        context.push(("amount", RestrictedExpression::new_long(amount.map_or(i64::MAX, |read| read.ceil() as i64))));
    }
    if !args["recipients"].is_null() {
        let listed = args["recipients"].as_array().map_or(std::slice::from_ref(&args["recipients"]), Vec::as_slice);
        let domain = |to: &Value| text(to.as_str().and_then(|to| to.rsplit_once('@')).map_or("", |(_, domain)| domain));
        context.push(("domains", RestrictedExpression::new_set(listed.iter().map(domain))));
    }
    let context = Context::from_pairs(context.into_iter().map(|(name, value)| (name.to_owned(), value)))?;
    let agent = entity("Agent", proposal["agent"].as_str().unwrap_or_default())?;
    Ok(Request::new(agent, entity("Action", action)?, entity("Tool", action)?, context, None)?)
}
