//! A rollout's plan as a person is shown it: the sites on which it comes out alike stand together.

use std::collections::HashMap;

use serde::Serialize;

use super::view::{CallView, Row};
use crate::config::Config;
use crate::policy::Path;
use crate::store::approvals::{PlannedPart, WaitingCall};
use crate::store::{self};
use crate::text::count;

#[derive(Serialize)]
pub struct SiteGroup {
    pub sites: Vec<String>,
    pub is_allowed: bool,
    /// In whole sentences.
    pub verdict: String,
    /// The fields that it sets there, and the rest of what is shown of the target.
    pub changes: Vec<Row>,
    pub unchanged: Vec<Row>,
}

impl SiteGroup {
    /// Those that are left out come first, and then the smallest: the exceptions.
    pub fn all_of(call: &WaitingCall, config: &Config) -> store::Result<Vec<Self>> {
        let (secrets, mut groups, mut places) = (call.secret_paths()?, Vec::<Self>::new(), HashMap::new());
        for part in &call.parts {
            let (verdict, present) = (verdict_of(part), part.write().and_then(|write| write.present.as_ref()));
            let place = *places.entry((verdict.clone(), crate::json::to_bytes(&present))).or_insert(groups.len());
            if let Some(group) = groups.get_mut(place) {
                group.sites.push(part.site().into());
                continue;
            }
            let view = present
                .map(|present| CallView::new(&call.arguments, &Path::default(), &secrets, Some(present), config));
            let (mut changes, unchanged) =
                view.transpose()?.map_or((Vec::new(), Vec::new()), |view| (view.changes, view.unchanged));
            // The other arguments are the same everywhere, and are shown once.
            changes.retain(|row| row.now.is_some());
            groups.push(Self {
                sites: vec![part.site().into()],
                is_allowed: part.write().is_some(),
                verdict,
                changes,
                unchanged,
            });
        }
        groups.sort_by_key(|group| (group.is_allowed, group.sites.len()));
        Ok(groups)
    }
}

fn verdict_of(part: &PlannedPart) -> String {
    let write = match part {
        PlannedPart::Write(_, write) => write,
        PlannedPart::Refused(part) => return format!("Left out. {}", part.explanation()),
    };
    let effect = write.effect.as_ref().map_or(String::new(), |effect| format!(" It would {effect}."));
    let items = if write.terms.is_counted {
        format!(", for at most {}", count(write.terms.items, "item"))
    } else {
        String::new()
    };
    let is_unreadable = write.present.as_ref().is_some_and(|present| !present.is_read);
    let unreadable = if is_unreadable { " Its target could not be read." } else { "" };
    let undo = if write.can_be_undone { "" } else { " It cannot be undone." };
    format!("Allowed as {}{items}.{effect}{unreadable}{undo}", write.terms.level)
}
