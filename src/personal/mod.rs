//! People's details: finding them, hiding them behind placeholders, and turning those back. No I/O.
//!
//! A detail is found in one of three ways:
//!
//! 1. by the member that it stands under ([`PersonalKeys`]), in JSON or in a line such as `Last name: ...`;
//! 2. by its form: e-mail addresses and phone numbers ([`contacts`]);
//! 3. by being repeated, where the same call has it under such a member.
//!
//! Blind spots: a name that stands only in free text, and whatever is in an image or another binary file.

pub mod contacts;
mod hide;
mod keys;
mod labels;
mod leaves;
mod placeholder;
mod reading;
mod reveal;

pub use hide::Hider;
pub use keys::PersonalKeys;
pub use placeholder::{PlaceholderKey, Placeholders, Revealed, has_placeholder};
pub use reading::Reading;
pub use reveal::reveal;

#[cfg(test)]
mod tests;
