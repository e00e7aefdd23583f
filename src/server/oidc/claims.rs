//! Turns the claims of a provider's access token into a token of ours.

use crate::domain::{
    Error, Result, Tenant, text,
    time::{SECOND, Time},
};
use crate::jobs::ops::tokens::{self, PROVIDER_ID_PREFIX, Scope, Token};
use serde_json::Value;

/// The value of the tenant claim that stands for every tenant.
const ALL_TENANTS: &str = "*";

/// Which claim gives what.
pub(crate) struct ClaimNames {
    user: String,
    groups: String,
    scopes: String,
    /// Without it, every token sees all tenants.
    tenant: Option<String>,
    /// A token that has this claim is an agent's, and names no person.
    agent: Option<String>,
}

impl ClaimNames {
    /// The usual names, with these in their place.
    pub fn with(chosen: &[(String, String)]) -> Result<Self> {
        let mut names = Self {
            user: "preferred_username".to_owned(),
            groups: "groups".to_owned(),
            scopes: "roles".to_owned(),
            tenant: None,
            agent: None,
        };
        for (what, claim) in chosen {
            let claim = claim.trim().to_owned();
            match what.as_str() {
                "user" => names.user = claim,
                "groups" => names.groups = claim,
                "scopes" => names.scopes = claim,
                "tenant" => names.tenant = Some(claim),
                "agent" => names.agent = Some(claim),
                _ => {
                    let known = ["user", "groups", "scopes", "tenant", "agent"];
                    return Err(Error::input(text::unknown("key of --oidc-claim", what, &known)));
                }
            }
        }
        Ok(names)
    }

    /// `claims` must be those of a token whose signature, issuer, audience and expiry are checked.
    pub(super) fn token_of(&self, claims: &Value) -> Result<Token> {
        let agent = self.agent.as_deref().and_then(|name| find(claims, name));
        let agent = agent.map(|value| one_text(Some(value), "the agent's claim")).transpose()?;
        let user = if agent.is_some() { None } else { Some(one_text(find(claims, &self.user), &self.user)?) };
        let issuer = one_text(claims.get("iss"), "iss")?;
        let subject = one_text(claims.get("sub"), "sub")?;
        let time = |name: &str| Some(Time(claims.get(name)?.as_i64()?.saturating_mul(SECOND)));
        // A provider's roles and scopes are mostly for other applications.
        let granted = texts(find(claims, &self.scopes));
        let scopes = granted.iter().flat_map(|text| text.split(' ')).filter_map(Scope::named).collect();
        let token = Token {
            id: format!("{PROVIDER_ID_PREFIX}{issuer} {subject}"),
            name: None,
            scopes,
            tenant: self.tenant_of(claims)?,
            agent,
            user,
            groups: texts(find(claims, &self.groups)),
            created_at: time("iat").unwrap_or_default(),
            expires_at: time("exp"),
        };
        tokens::check_names(&token)?;
        Ok(token)
    }

    /// A token that lacks the claim is refused. To give it no tenant would be to give it all.
    fn tenant_of(&self, claims: &Value) -> Result<Option<Tenant>> {
        let Some(claim) = &self.tenant else { return Ok(None) };
        let name = one_text(find(claims, claim), claim)?;
        if name == ALL_TENANTS { Ok(None) } else { Tenant::parse_unreserved(&name).map(Some) }
    }
}

/// The claim with this name or, if there is none, at this path of names with dots between them.
fn find<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    let found = claims.get(name).or_else(|| name.split('.').try_fold(claims, |value, part| value.get(part)));
    found.filter(|value| !value.is_null())
}

/// The texts of a claim that is one text or a list.
fn texts(claim: Option<&Value>) -> Vec<String> {
    let items = match claim {
        Some(Value::Array(items)) => items.as_slice(),
        Some(value) => std::slice::from_ref(value),
        None => &[],
    };
    items.iter().filter_map(Value::as_str).map(str::to_owned).collect()
}

fn one_text(claim: Option<&Value>, name: &str) -> Result<String> {
    match <[String; 1]>::try_from(texts(claim)) {
        Ok([text]) => Ok(text),
        Err(_) => Err(Error::input(format!("it must have one text in the claim {}", text::quote(name)))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn names(chosen: &[(&str, &str)]) -> ClaimNames {
        let chosen: Vec<_> = chosen.iter().map(|(what, claim)| (what.to_string(), claim.to_string())).collect();
        ClaimNames::with(&chosen).unwrap()
    }

    #[test]
    fn scopes_come_from_a_nested_list_or_from_one_text_with_spaces() {
        let claims = json!({
            "iss": "i", "sub": "s", "preferred_username": "lead",
            "access": {"roles": ["payroll", "read:sessions"]}, "scope": "openid write:approvals",
        });
        assert_eq!(names(&[("scopes", "access.roles")]).token_of(&claims).unwrap().scopes, [Scope::Read]);
        assert_eq!(names(&[("scopes", "scope")]).token_of(&claims).unwrap().scopes, [Scope::Approve]);
    }

    #[test]
    fn a_tenant_claim_must_name_one_tenant_or_all() {
        let tenant_of = |team| names(&[("tenant", "team")]).tenant_of(&json!({"team": team}));
        assert_eq!(tenant_of(json!(["acme"])).unwrap(), Some("acme".parse().unwrap()));
        assert_eq!(tenant_of(json!("*")).unwrap(), None);
        for team in [json!(null), json!(""), json!([]), json!(["acme", "bolt"]), json!("_default"), json!(7)] {
            assert!(tenant_of(team).is_err());
        }
    }

    #[test]
    fn an_agents_token_names_no_person() {
        let claims = json!({"iss": "i", "sub": "s", "preferred_username": "service", "client_id": "billing"});
        let token = names(&[("agent", "client_id")]).token_of(&claims).unwrap();
        assert_eq!((token.agent.as_deref(), token.user), (Some("billing"), None));
    }
}
