//! Reading the TOML files that people write, and telling them of every mistake at once. No I/O.
//!
//! A file is first compared with the JSON Schema of the type that it is read into, the same schema
//! that editors get. What does not fit is reported and left out, so that the rest can still be
//! read and checked.

mod network;
mod period;
mod problem;
mod shape;

use std::borrow::Cow;
use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::sync::Arc;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::de::DeTable;

pub use network::Network;
pub use period::Period;
pub use problem::{Problem, Problems, Severity, Source};

/// Checks a string that has a syntax of its own, and says what was expected.
pub type StringFormat = (&'static str, fn(&str) -> Result<(), String>);

/// A kind of file.
pub trait FileSchema: DeserializeOwned + JsonSchema {
    /// The formats of all [`text_format`] types within it.
    const FORMATS: &[StringFormat];
}

/// Lets a type with `FromStr<Err = String>` be written as a string.
macro_rules! text_format {
    ($type:ty, $name:literal) => {
        impl $type {
            pub const FORMAT: $crate::toml_schema::StringFormat = ($name, |text| text.parse::<Self>().map(drop));
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                $name.into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "format": $name})
            }
        }
    };
}
pub(crate) use text_format;

/// Reads files of one kind.
pub struct Reader<T> {
    schema: Schema,
    kind: PhantomData<T>,
}

impl<T: FileSchema> Default for Reader<T> {
    fn default() -> Self {
        let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
        Self { schema: settings.into_generator().into_root_schema_for::<T>(), kind: PhantomData }
    }
}

impl<T: FileSchema> Reader<T> {
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// All of the file that is sound; `None` if it is not even TOML.
    pub fn read(&self, source: &Arc<Source>, problems: &mut Problems) -> Option<T> {
        let mut report = |error: &toml::de::Error| {
            let problem = problems.error(source, error.span().unwrap_or_default(), error.message().trim_end());
            if error.message().contains("escape") || error.message().contains("unicode") {
                problem.help("write text with backslashes between single quotes: 'C:\\keys\\acme'");
            }
        };
        let (mut table, mut errors) = DeTable::parse_recoverable(source.text());
        // One slip of syntax sets off several errors on its line.
        errors.dedup_by_key(|error| error.span().map(|span| source.line(span.start)));
        if !errors.is_empty() {
            errors.iter().for_each(report);
            return None;
        }
        let mut shape = shape::ShapeChecker { source, formats: T::FORMATS, problems: Problems::default() };
        shape.table(self.schema.as_value(), table.get_mut(), 0..0);
        let read = T::deserialize(toml::Deserializer::from(table)).inspect_err(&mut report).ok();
        problems.append(shape.problems);
        read
    }
}

/// A value with the place where it is written.
#[derive(Clone, Debug)]
pub struct Spanned<T> {
    pub value: T,
    pub span: Range<usize>,
}

impl<T> Deref for Spanned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Spanned<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        toml::Spanned::deserialize(from).map(|spanned| Self { span: spanned.span(), value: spanned.into_inner() })
    }
}

impl<T: JsonSchema> JsonSchema for Spanned<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn schema_id() -> Cow<'static, str> {
        format!("At<{}>", T::schema_id()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

/// One value, or a list of them.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

impl<T> Deref for OneOrMany<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Many(many) => many,
        }
    }
}

/// A table whose keys the author chooses, in the order written.
#[derive(Clone, Debug)]
pub struct OrderedTable<K, V>(pub Vec<(Spanned<K>, V)>);

impl<K, V> Default for OrderedTable<K, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K, V> Deref for OrderedTable<K, V> {
    type Target = [(Spanned<K>, V)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> Deserialize<'de> for OrderedTable<K, V> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self::default())
    }
}

impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> Visitor<'de> for OrderedTable<K, V> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a table")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

impl<K: JsonSchema, V: JsonSchema> JsonSchema for OrderedTable<K, V> {
    fn schema_name() -> Cow<'static, str> {
        format!("Table<{}, {}>", K::schema_id(), V::schema_id()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let (keys, values) = (generator.subschema_for::<K>(), generator.subschema_for::<V>());
        json_schema!({"type": "object", "propertyNames": keys, "additionalProperties": values})
    }
}
