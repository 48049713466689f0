//! Reading a token's claims, with the habits of each provider.

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::config::{Config, Issuer, Person};

/// Claims that say that an address has been verified. The second is Entra's.
const VERIFIED: [&str; 2] = ["email_verified", "xms_edov"];

#[derive(Clone)]
pub(super) struct Claims(pub serde_json::Map<String, Value>);

impl Claims {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_str()
    }

    fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.0.contains_key(*name))
    }

    pub fn is_from(&self, issuer: &Issuer) -> bool {
        self.text("iss").is_some_and(|iss| issuer.has_issued(iss, self.text("tid")))
    }

    /// Cognito and Entra say it in strings.
    fn is_address_verified(&self) -> bool {
        let is_yes = |said: &Value| {
            said == true
                || said == 1
                || said.as_str().is_some_and(|said| said == "1" || said.eq_ignore_ascii_case("true"))
        };
        VERIFIED.iter().filter_map(|name| self.0.get(*name)).any(is_yes)
    }

    /// Okta keeps some claims out of its tokens, and gives them only at its UserInfo endpoint.
    pub fn is_incomplete(&self, config: &Config) -> bool {
        !self.has_any(&["email"]) || !self.has_any(&VERIFIED) || (names_groups(config) && !self.has_any(&["groups"]))
    }

    pub fn complete_with(&mut self, mut user_info: Self) {
        if user_info.0.get("sub") != self.0.get("sub") {
            return;
        }
        // That an address is verified holds only for the address beside which it is said.
        let other_address = user_info
            .text("email")
            .zip(self.text("email"))
            .is_some_and(|(theirs, ours)| !theirs.eq_ignore_ascii_case(ours));
        if other_address || (!self.has_any(&["email"]) && self.has_any(&VERIFIED)) {
            let loser = if self.has_any(&["email"]) && self.has_any(&VERIFIED) { &mut user_info } else { &mut *self };
            loser.0.retain(|name, _| name != "email" && !VERIFIED.contains(&name.as_str()));
        }
        for (name, value) in user_info.0 {
            self.0.entry(name).or_insert(value);
        }
    }

    /// Where Entra has put the groups of someone who has too many for a token.
    pub fn groups_endpoint(&self) -> Option<&str> {
        let source = self.0.get("_claim_names")?.get("groups")?.as_str()?;
        self.0.get("_claim_sources")?.get(source)?.get("endpoint")?.as_str()
    }

    fn has_too_many_groups(&self) -> bool {
        let is_elsewhere = self.0.get("_claim_names").is_some_and(|names| names.get("groups").is_some());
        (is_elsewhere || self.has_any(&["hasgroups"])) && !self.has_any(&["groups"])
    }

    /// Any tenant of an application that serves many could name its groups after ours.
    fn is_from_any_tenant(&self, issuer: &Issuer) -> bool {
        !self.text("iss").is_some_and(|iss| issuer.has_issued(iss, None))
    }

    /// Anyone can open a Google account under an address that they once had. `hd` names the domain that manages one.
    fn is_private_account(&self, issuer: &Issuer) -> bool {
        let Some((_, domain)) = self.text("email").and_then(|email| email.rsplit_once('@')) else { return false };
        let is = |own: &str| own.eq_ignore_ascii_case(domain);
        self.text("hd").map_or(issuer.is_google() && !is("gmail.com") && !is("googlemail.com"), |managed| !is(managed))
    }

    /// Only a verified address counts, and only the groups that the configuration names are kept.
    pub fn person(&self, issuer: &Issuer, config: &Config) -> anyhow::Result<Person> {
        let are_groups_known = !self.has_too_many_groups() && !self.is_from_any_tenant(issuer);
        ensure!(
            are_groups_known || config.people_in_rules().all(|people| people.group().is_none()),
            "a policy's rule is about a group, and the provider has not said which groups are yours"
        );
        let groups = self.0.get("groups").filter(|_| are_groups_known).into_iter();
        let groups = groups.flat_map(|groups| groups.as_array().map_or(std::slice::from_ref(groups), Vec::as_slice));
        let named: Vec<_> = named_groups(config).collect();
        Ok(Person {
            sub: self.text("sub").filter(|sub| !sub.is_empty()).context("its token names nobody")?.into(),
            email: self.text("email").filter(|_| self.is_address_verified()).map(str::to_ascii_lowercase),
            groups: groups.filter_map(Value::as_str).filter(|group| named.contains(group)).map(String::from).collect(),
            is_private: self.is_private_account(issuer),
            ..Person::default()
        })
    }

    /// What may have kept an entry of `people` from matching, in sentences.
    pub fn doubts(&self, issuer: &Issuer, config: &Config) -> String {
        let (is_verified, is_entra) = (self.is_address_verified() && self.has_any(&["email"]), self.has_any(&["tid"]));
        let doubts = [
            (!is_verified, " Your provider did not confirm an email address for you."),
            (!is_verified && is_entra, " In Entra, the application needs the optional claims `email` and `xms_edov`."),
            (self.is_private_account(issuer), " This account is not managed by the domain of its address."),
            (
                names_groups(config) && self.has_too_many_groups(),
                " You are in too many groups for your provider to list them.",
            ),
            (names_groups(config) && self.is_from_any_tenant(issuer), " Groups count only with a tenant's own issuer."),
        ];
        doubts.into_iter().filter(|(holds, _)| *holds).map(|(_, doubt)| doubt).collect()
    }

    /// Refuses a token that was made to be shown to someone else, or only together with a key. `kind` is its header's `typ`.
    pub fn check_is_bearer_token(&self, kind: Option<&str>, issuer: &Issuer, config: &Config) -> anyhow::Result<()> {
        let is = |claim, word: &str| self.text(claim).is_some_and(|own| own.eq_ignore_ascii_case(word));
        ensure!(
            !self.has_any(&["cnf"]) && !is("typ", "DPoP"),
            "it is bound to a key, of which Sitewarden takes no proof"
        );
        let kind = kind.map_or("jwt".into(), |kind| kind.to_ascii_lowercase().replace("application/", ""));
        // Keycloak says what a token is in `typ`, and Cognito in `token_use`.
        let is_other = (kind != "at+jwt" && kind.ends_with("+jwt"))
            || ["ID", "Refresh", "Offline", "Logout"].into_iter().any(|other| is("typ", other))
            || is("token_use", "id")
            || self.has_any(&["at_hash", "c_hash", "events"]);
        let is_for_access = kind == "at+jwt"
            || is("typ", "Bearer")
            || is("token_use", "access")
            || self.has_any(&["scope", "scp", "idtyp", "azpacr", "appidacr"]);
        let audiences =
            self.0.get("aud").map_or(&[][..], |aud| aud.as_array().map_or(std::slice::from_ref(aud), Vec::as_slice));
        let is_for_login = config
            .login
            .iter()
            .any(|login| login.provider.id() == issuer.id() && audiences.iter().any(|aud| *aud == login.client_id));
        ensure!(
            !is_other && (is_for_access || !(is_for_login || self.has_any(&["nonce"]))),
            "it is an ID token, or another that gives no access"
        );
        Ok(())
    }
}

fn named_groups(config: &Config) -> impl Iterator<Item = &str> {
    config.people_admitted().chain(config.people_in_rules()).filter_map(|people| people.group())
}

pub(super) fn names_groups(config: &Config) -> bool {
    named_groups(config).next().is_some()
}
