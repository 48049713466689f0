//! Finding a tool from the words that a person would use. No I/O, and no model.

mod cache;
mod index;
mod query;
mod topics;
mod vocabulary;
mod words;

pub use cache::IndexCache;
pub use index::{Document, Index};
pub use topics::topics;

#[cfg(test)]
mod tests;
