//! Putting sites with equal values together, within a number of bytes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use serde_json::json;

use super::reduce::{Reduced, Selected};
use crate::call::text_result;
use crate::json::{self, Edit, Json, Rope};
use crate::refusal::Code;
use crate::select::SelectError;
use crate::text::{count, shorten};

const LEFT_OUT: &str = "left_out";
const MAX_MESSAGE_LEN: usize = 400;
/// Values are kept until they would fill so many answers. One that sites share may then still fill as many again.
const KEPT_ANSWERS: usize = 8;
/// How many of its sites an entry names before any entry names more.
const FIRST_SITES: usize = 3;
/// For the brackets and keys of an answer, and for `more_sites` in an entry.
const FRAME_LEN: usize = 50;
const ENTRY_LEN: usize = 34;

pub(super) struct Fold {
    limit: usize,
    values: HashMap<blake3::Hash, (Selected, Vec<String>)>,
    /// By code and message.
    failures: BTreeMap<(&'static str, String), Vec<String>>,
    kept_bytes: usize,
    /// How many sites have answered with one page of more.
    pages: usize,
}

/// An entry of `answers` or `failed`.
struct Entry {
    is_failure: bool,
    sites: Vec<String>,
    /// Its other members, each after a comma. `None` for a value that was not kept.
    members: Option<Vec<u8>>,
    len: usize,
    shape: Option<String>,
    /// How many of its sites it names. With none it is left out.
    named: usize,
}

impl Fold {
    pub fn new(limit: usize) -> Self {
        Self { limit, values: HashMap::new(), failures: BTreeMap::new(), kept_bytes: 0, pages: 0 }
    }

    pub fn add(&mut self, site: String, reduced: Reduced) {
        let (code, message) = match reduced {
            Reduced::Value(selected) => return self.add_value(site, selected),
            Reduced::Refused(refusal) => (refusal.code.as_str(), refusal.text.clone()),
            Reduced::Error(message) => ("tool_error", message),
            Reduced::Exploded => (Code::InvalidArgument.as_str(), format!("`select` {}.", SelectError::Exploded)),
        };
        self.failures.entry((code, shorten(&message, MAX_MESSAGE_LEN).into())).or_default().push(site);
    }

    fn add_value(&mut self, site: String, mut selected: Selected) {
        let json = selected.json.take();
        self.pages += usize::from(selected.is_page);
        let (known, sites) = self.values.entry(selected.digest).or_insert((selected, Vec::new()));
        sites.push(site);
        let room = self.limit.saturating_mul(KEPT_ANSWERS * sites.len().min(2));
        if let Some(json) = json.filter(|json| known.json.is_none() && self.kept_bytes + json.len() <= room) {
            self.kept_bytes += json.len();
            known.json = Some(json);
        }
    }

    /// The tool's result. `named` is the number of sites that the call has named.
    pub fn answer(self, named: usize) -> Json {
        let (limit, is_all_empty) = (self.limit, self.values.values().all(|(selected, _)| selected.is_empty));
        let pages = self.pages;
        let mut entries = self.entries();
        let mut remarks = serde_json::Map::new();
        let not_asked = named - entries.iter().map(|entry| entry.sites.len()).sum::<usize>();
        if not_asked > 0 {
            remarks.insert("sites_without_the_tool".into(), not_asked.into());
        }
        if pages > 0 {
            let note = format!(
                "On {} the reply was one page of several. Use its total, or the tool's filters and paging.",
                count(pages, "site")
            );
            remarks.insert("paged".into(), note.into());
        }
        let mut data = write(&entries, &remarks);
        if data.len() > limit || entries.iter().any(|entry| entry.members.is_none()) {
            let left_out = shrink(&mut entries, limit - json::to_bytes(&remarks).len());
            remarks.insert(LEFT_OUT.into(), left_out);
            data = write(&entries, &remarks);
        }
        let mut result = text_result(&String::from_utf8_lossy(&data), false);
        // A model that has guessed the reply's shape wrongly would take this for a real "none".
        let shape = entries.iter().find_map(|entry| entry.shape.as_ref()).filter(|_| is_all_empty);
        let hint = shape.map(|shape| format!("Nothing was selected anywhere. A site's value is {shape}"));
        if let Some(hint) = hint.filter(|hint| data.len() + hint.len() < limit) {
            result.edit("content", Edit::Extend(json::to_bytes(&json!([{"type": "text", "text": hint}]))));
        }
        Json::shallow(result.set("structuredContent", data).to_bytes())
    }

    /// Those that most sites share come first.
    fn entries(self) -> Vec<Entry> {
        let entry = |is_failure, mut sites: Vec<String>, members: Option<Vec<u8>>| {
            sites.sort();
            Entry {
                is_failure,
                named: sites.len(),
                sites,
                len: members.as_ref().map_or(0, Vec::len),
                members,
                shape: None,
            }
        };
        let values = self.values.into_values().map(|(Selected { json, len, shape, .. }, sites)| Entry {
            len,
            shape,
            ..entry(false, sites, json.map(|json| [br#","value":"#, &*json].concat()))
        });
        let failures = self.failures.into_iter().map(|((code, message), sites)| {
            entry(true, sites, Some(format!(r#","code":"{code}","message":{}"#, json!(message)).into()))
        });
        let mut entries: Vec<_> = values.chain(failures).collect();
        entries.sort_by_cached_key(|entry| (Reverse(entry.sites.len()), entry.sites.first().cloned()));
        entries
    }
}

/// How many of these sites, from the first on, can be named in `room`. It is reduced by what they take.
fn name_within<'a>(sites: impl Iterator<Item = &'a String>, room: &mut usize) -> usize {
    sites.map_while(|site| room.checked_sub(site.len() + 3).map(|left| *room = left)).count()
}

/// Leaves out entries, and then sites of the largest ones, until the answer fits. Returns its `left_out`.
fn shrink(entries: &mut [Entry], limit: usize) -> serde_json::Value {
    let largest = entries.iter().filter(|entry| entry.shape.is_some()).max_by_key(|entry| entry.len);
    let shape =
        largest.and_then(|entry| entry.shape.as_deref()).filter(|shape| json!(shape).to_string().len() < limit / 3);
    let advice = "Too large. Ask again with a `select` that keeps less, or for fewer sites.";
    let mut left_out =
        json!({"note": advice, "shape": shape, "bytes": usize::MAX, "site_count": usize::MAX, "sites": []});
    let for_names = limit / 20;
    let mut room = limit.saturating_sub(FRAME_LEN + left_out.to_string().len() + for_names);

    // Failures may take a third before any value, because a model must not take a site's silence for an answer.
    let mut for_failures = room / 3;
    entries.iter_mut().for_each(|entry| entry.named = 0);
    for is_first_pass in [true, false] {
        for entry in entries.iter_mut().filter(|entry| entry.named == 0 && (entry.is_failure || !is_first_pass)) {
            let names: usize = entry.sites.iter().take(FIRST_SITES).map(|site| site.len() + 3).sum();
            let cost = entry.members.as_ref().map_or(usize::MAX, |members| ENTRY_LEN + names + members.len());
            if cost <= if is_first_pass { for_failures } else { room } {
                (room, for_failures) = (room - cost, for_failures.saturating_sub(cost));
                entry.named = entry.sites.len().min(FIRST_SITES);
            }
        }
    }
    // The few sites that differ matter more than the many that agree.
    for entry in entries.iter_mut().rev().filter(|entry| entry.named > 0) {
        entry.named += name_within(entry.sites.iter().skip(entry.named), &mut room);
    }

    let omitted = || entries.iter().filter(|entry| entry.named == 0);
    let sites = || omitted().flat_map(|entry| &entry.sites);
    let named = name_within(sites(), &mut (room + for_names));
    if let Some(members) = left_out.as_object_mut() {
        members.insert("bytes".into(), omitted().map(|entry| entry.len).sum::<usize>().into());
        members.insert("site_count".into(), sites().count().into());
        members.insert("sites".into(), sites().take(named).cloned().collect());
    }
    left_out
}

fn write(entries: &[Entry], remarks: &serde_json::Map<String, serde_json::Value>) -> bytes::Bytes {
    let mut out = Rope::new();
    out.push("{");
    for (key, is_failure) in [("answers", false), ("failed", true)] {
        out.key(key).push("[");
        for entry in entries.iter().filter(|entry| entry.is_failure == is_failure && entry.named > 0) {
            let (named, unnamed) = entry.sites.split_at(entry.named);
            out.comma().push("{").key("sites").push(json::to_bytes(&named));
            if !unnamed.is_empty() {
                out.key("more_sites").number(unnamed.len());
            }
            out.push(entry.members.as_deref().unwrap_or_default()).push("}");
        }
        out.push("]");
    }
    out.key("cut").push(remarks.contains_key(LEFT_OUT).to_string());
    remarks.iter().for_each(|(key, remark)| _ = out.comma().quote(key).push(":").push(json::to_bytes(remark)));
    out.push("}");
    out.into_bytes()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn an_answer_keeps_its_limit_and_accounts_for_every_site() {
        let mut rng = rand::rngs::StdRng::seed_from_u64(19);
        for _ in 0..300 {
            let (limit, sites) = (rng.random_range(1000..20_000), rng.random_range(1..600));
            let (kinds, size, id_len) =
                (rng.random_range(1..700), 1 << rng.random_range(1..15), rng.random_range(1..60));
            let mut fold = Fold::new(limit);
            for site in 0..sites {
                let kind: usize = rng.random_range(0..kinds);
                let text = format!("{kind}{}", "\"é".repeat(kind * 7919 % size));
                let json = json::to_bytes(&text).to_vec();
                let reduced = match kind % 5 {
                    4 => Reduced::Error(text),
                    _ => Reduced::Value(Selected {
                        digest: blake3::hash(&json),
                        len: json.len(),
                        json: (json.len() <= limit).then_some(json),
                        shape: Some("\"".repeat(kind % (limit / 4))),
                        is_empty: false,
                        is_page: kind == 1,
                    }),
                };
                fold.add(format!("{site:0id_len$}"), reduced);
            }
            let result = fold.answer(sites as usize);
            let text = result.get("structuredContent").unwrap().raw();
            assert!(text.len() <= limit, "{} of {limit}", text.len());
            let data: serde_json::Value = serde_json::from_slice(text).unwrap();
            let entries = ["answers", "failed"].iter().flat_map(|key| data[key].as_array().unwrap());
            let (named, more) = entries.fold((0, 0), |(named, more), entry| {
                (
                    named + entry["sites"].as_array().unwrap().len() as u64,
                    more + entry["more_sites"].as_u64().unwrap_or(0),
                )
            });
            assert_eq!(named + more + data["left_out"]["site_count"].as_u64().unwrap_or(0), sites);
            assert!(data["cut"] == true || named == sites);
        }
    }
}
