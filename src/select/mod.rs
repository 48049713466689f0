//! JMESPath over a reply. No I/O.
//!
//! The `jmespath` crate parses it. Its interpreter would rewrite numbers and has no bounds, so the evaluation is
//! ours: over the reply's own index, and within a budget that grows with the reply.

mod eval;
mod functions;
mod item;
mod outline;

use eval::Evaluator;
use item::Item;
use jmespath::ast::Ast;
pub use outline::outline;

use crate::json::{Json, Value};
use crate::text::shorten;

const MAX_LEN: usize = 2000;
/// Each of these signs can make the tree deeper, and parsing and evaluation recurse over it.
const NESTING_SIGNS: &[u8] = b"([{!&*.|<>=";
const MAX_NESTING_SIGNS: usize = 128;

/// Each completes a sentence that begins with the expression.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectError {
    #[error("{0}")]
    Invalid(String),
    #[error("makes far more than the reply holds, or takes too many steps")]
    Exploded,
    #[error("gives a value that is nested too deeply")]
    TooDeep,
}

type Result<T> = std::result::Result<T, SelectError>;

#[derive(Debug)]
pub struct Select(Ast);

impl Select {
    /// The whole value.
    pub const ALL: Self = Self(Ast::Identity { offset: 0 });

    pub fn parse(text: &str) -> Result<Self> {
        if text.len() > MAX_LEN || text.bytes().filter(|byte| NESTING_SIGNS.contains(byte)).count() > MAX_NESTING_SIGNS
        {
            return Err(SelectError::Invalid("is too long or too deeply nested".into()));
        }
        let ast = jmespath::parse(text).map_err(|error| {
            let reason = shorten(&error.reason.to_string(), 160).into_owned();
            SelectError::Invalid(format!(
                "is not JMESPath, at character {}: {reason}. Quote a string or a version as '5.1', and a number as `5`",
                error.column + 1
            ))
        })?;
        eval::check(&ast)?;
        let select = Self(ast);
        // What doubles its input over and over does so whatever that is.
        match select.apply(Json::own("[0]").value()) {
            Err(SelectError::Exploded) => Err(SelectError::Exploded),
            _ => Ok(select),
        }
    }

    /// The result, as JSON with no white space.
    pub fn apply(&self, value: Value<'_>) -> Result<Vec<u8>> {
        let mut evaluator = Evaluator::for_size(value.raw().len());
        let item = evaluator.eval(&self.0, &Item::from(value))?;
        let mut out = Vec::new();
        item.write(&mut out, 4 * value.raw().len() + (256 << 10), 0)?;
        Ok(out)
    }
}

#[cfg(test)]
mod tests;
