//! What two set-ups differ in beside their policies. No value is shown that could be a secret.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use toml::{Table, Value};

use crate::config::{Account, Loaded};
use crate::policy::Difference::{self, Looser, Tighter};

/// Keys of the main file whose effect is compared call by call, or entry by entry.
const COMPARED_ELSEWHERE: [&str; 6] = ["sites", "callers", "operators", "baseline", "include", "policy_dir"];

/// Tables that hold no secret.
const SHOWN: [&str; 2] = ["audit", "limits"];

/// Each with what it is about.
pub fn differences(old: &Loaded, new: &Loaded) -> anyhow::Result<Vec<(Difference, String)>> {
    let mut found = Vec::new();
    let mut add = |subject: String, differences: Vec<Difference>| {
        found.extend(differences.into_iter().map(|one| (one, subject.clone())))
    };
    let [before, after] = [written(old)?, written(new)?];
    for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        // A site that comes or goes is told by who can reach it.
        let site = key.strip_prefix("sites.").and_then(|rest| rest.split('.').next());
        if site.is_some_and(|id| !old.config.sites.contains_key(id) || !new.config.sites.contains_key(id)) {
            continue;
        }
        let text = match (before.get(key), after.get(key)) {
            (old, new) if old == new => continue,
            (old, new) if SHOWN.contains(&key.as_str()) => {
                let [old, new] = [old, new].map(|value| value.map_or("the defaults".into(), Value::to_string));
                format!("{old} → {new}")
            }
            (None, _) => "is new".into(),
            (_, None) => "is gone".into(),
            _ => "has changed".into(),
        };
        add(key.clone(), vec![Looser(text)]);
    }
    let (old, new) = (&old.config, &new.config);
    for name in old.callers.keys().chain(new.callers.keys()).collect::<BTreeSet<_>>() {
        let [old, new] = [old, new].map(|config| config.callers.get(name).map(|caller| &caller.account));
        add(format!("callers.{name}"), account_differences(old, new));
    }
    for name in old.operators.keys().chain(new.operators.keys()).collect::<BTreeSet<_>>() {
        let [before, after] = [old, new].map(|config| config.operators.get(name));
        let mut differences = account_differences(before.map(|one| &one.account), after.map(|one| &one.account));
        if let Some(after) = after.filter(|after| before.map(|before| before.role) != Some(after.role)) {
            let text = format!("now has the role {}", after.role);
            differences.push(if before.is_some_and(|before| after.role < before.role) {
                Tighter(text)
            } else {
                Looser(text)
            });
        }
        let [before, after] = [(old, before), (new, after)].map(|(config, operator)| {
            let seen = config
                .sites
                .values()
                .filter(|site| operator.is_some_and(|operator| operator.account.sites.includes(site)));
            seen.map(|site| format!("the site {}", site.id)).collect()
        });
        add(format!("operators.{name}"), [differences, gains_and_losses(&before, &after)].concat());
    }
    Ok(found)
}

fn gains_and_losses(before: &BTreeSet<String>, after: &BTreeSet<String>) -> Vec<Difference> {
    let list = |all: Vec<&String>| Some(crate::text::some_of(&all, 12)).filter(|_| !all.is_empty());
    let gained = list(after.difference(before).collect()).map(|all| Looser(format!("gains {all}")));
    gained
        .into_iter()
        .chain(list(before.difference(after).collect()).map(|all| Tighter(format!("loses {all}"))))
        .collect()
}

fn account_differences(old: Option<&Account>, new: Option<&Account>) -> Vec<Difference> {
    let (old, new) = match (old, new) {
        (Some(old), Some(new)) => (old, new),
        (None, _) => return vec![Looser("is new".into())],
        (_, None) => return vec![Tighter("is gone".into())],
    };
    let [before, after] = [old, new].map(|account| {
        let future = account.sites.0.iter().filter(|entry| entry.value == "*" || entry.starts_with("tag:"));
        let people = account.people.iter().map(|people| format!("the people {people}"));
        people.chain(future.map(|entry| format!("future sites that fit {}", entry.value))).collect()
    });
    let mut differences = gains_and_losses(&before, &after);
    let [before, after] = [old, new].map(|account| &account.written_tokens);
    let ends = |expires: Option<Timestamp>| expires.unwrap_or(Timestamp::MAX);
    let outlives = |own: &HashMap<blake3::Hash, Option<Timestamp>>,
                    other: &HashMap<blake3::Hash, Option<Timestamp>>| {
        own.iter().any(|(token, expires)| other.get(token).is_none_or(|other| ends(*expires) > ends(*other)))
    };
    if outlives(after, before) {
        differences.push(Looser("has a token that is new, or works for longer".into()));
    }
    if outlives(before, after) {
        differences.push(Tighter("has a token that is gone, or ends sooner".into()));
    }
    if old.expires != new.expires {
        let text = new.expires.map_or("no longer expires".into(), |expires| format!("now expires at {expires:.0}"));
        differences.push(if ends(new.expires) < ends(old.expires) { Tighter(text) } else { Looser(text) });
    }
    differences
}

/// The settings and each site's upstreams as the files have them, by a dotted key.
fn written(loaded: &Loaded) -> anyhow::Result<BTreeMap<String, Value>> {
    let mut all = BTreeMap::new();
    for source in loaded.sources() {
        let mut file: Table = source.text().parse()?;
        for (id, site) in file.get_mut("sites").and_then(Value::as_table_mut).into_iter().flatten() {
            for (key, value) in site
                .as_table_mut()
                .into_iter()
                .flatten()
                .filter(|(key, _)| !["policies", "tags"].contains(&key.as_str()))
            {
                for upstream in value.as_array_mut().into_iter().flatten().filter_map(Value::as_table_mut) {
                    upstream.remove("policies");
                }
                all.insert(format!("sites.{id}.{key}"), value.clone());
            }
        }
        all.extend(file.into_iter().filter(|(key, _)| !COMPARED_ELSEWHERE.contains(&key.as_str())));
    }
    Ok(all)
}
