//! Definitions in a form that every client and model takes.
//!
//! One fault makes some clients drop a whole list, and model APIs refuse a whole request. What is done here
//! is done as a tool is listed, so that pins and policies still see the site's own definition.

mod keywords;
mod name;
mod output;
mod references;
mod root;
#[cfg(test)]
mod tests;

pub use keywords::{fill_gaps, standard_type};
pub use name::listed_name;
pub use output::describe_output;
use serde_json::Value;

use super::schema::{relax, visit};

/// Makes a tool's input schema valid in JSON Schema 2020-12, with a plain object at its root and references
/// only to its definitions. It admits what it admitted, and perhaps more.
pub fn mend_input(schema: &mut Value) {
    mend(schema);
    root::flatten(schema);
}

fn mend(schema: &mut Value) {
    let has_lost_references = references::gather(schema);
    let before = schema.clone();
    keywords::mend(schema);
    if has_lost_references || *schema != before {
        visit(schema, &mut |keywords, _| relax(keywords));
    }
}
