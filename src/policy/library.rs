//! Every policy that a configuration can name, and the mistakes that only show between files.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use super::{Level, Plugin, PolicyFile, Selector, SignIn};
use crate::refusal::Rule;
use crate::text::suggestion;
use crate::toml_schema::{Problems, Reader, Source, Spanned};

/// Each file in `policies/`, by name.
const PRESETS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/presets.rs"));

#[derive(Debug)]
pub struct Policy {
    pub name: String,
    pub source: Arc<Source>,
    pub file: Arc<PolicyFile>,
    /// An earlier version, which this one extends because it has a mistake and could only be read in part.
    fallback: Option<Arc<Self>>,
}

/// How much of a policy's file can be believed.
pub enum Soundness {
    Sound,
    /// What was read is right, but there may be more.
    Partial,
    Unusable,
}

impl Policy {
    /// A file that is not even TOML is reported here and counts as empty, so that those who name it report nothing more.
    pub fn read(name: &str, source: Arc<Source>, problems: &mut Problems) -> Arc<Self> {
        static READER: LazyLock<Reader<PolicyFile>> = LazyLock::new(Reader::default);
        let file = Arc::new(READER.read(&source, problems).unwrap_or_default());
        Arc::new(Self { name: name.into(), file, source, fallback: None })
    }

    /// This policy and its earlier versions, newest first.
    fn versions(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        std::iter::successors(Some(self), |policy| policy.fallback.as_ref())
    }

    pub fn is_preset(&self) -> bool {
        self.name.starts_with("builtin:")
    }

    pub fn rule(&self, span: &Range<usize>) -> Rule {
        self.source.place(span).into()
    }

    /// Every selector in the file.
    pub fn selectors(&self) -> impl Iterator<Item = &Spanned<Selector>> {
        let file = &self.file;
        let members = file.groups.iter().flat_map(|(_, members)| members);
        file.allow
            .iter()
            .chain(&file.deny)
            .chain(&file.approve)
            .chain(members)
            .chain(file.tools.iter().map(|(key, _)| key))
    }

    pub(super) fn group(&self, name: &str) -> Option<&[Spanned<Selector>]> {
        self.file.groups.iter().find(|(own, _)| own.value == name).map(|(_, members)| &**members)
    }

    /// Warns of what only a site's layer can say, for a file that stands in other layers alone.
    pub fn warn_of_site_facts(&self, problems: &mut Problems) {
        for (_, entry) in self.file.tools.iter() {
            let lowers = |level: Level| entry.level.as_ref().is_some_and(|own| level < own.value) || !level.is_write();
            let facts = [
                ("`dry_run`", entry.dry_run.as_ref().map(|at| &at.span)),
                ("`dispatch`", entry.dispatch.as_ref().map(|at| &at.span)),
                ("`aliases`", entry.aliases.as_ref().map(|at| &at.span)),
                ("`default`", entry.args.iter().find_map(|(_, rule)| Some(&rule.default.as_ref()?.span))),
                ("a case that lowers a level", entry.cases.iter().find(|case| lowers(case.level)).map(|at| &at.span)),
                (
                    "a `level` that raises nothing",
                    entry.level.as_ref().filter(|level| !level.is_write()).map(|at| &at.span),
                ),
            ];
            for (fact, span) in facts.into_iter().filter_map(|(fact, span)| Some((fact, span?))) {
                problems
                    .warning(&self.source, span.clone(), format!("{fact} has no effect outside a site's layer"))
                    .help("move it to a policy that the site lists in its `policies`");
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct Library(BTreeMap<String, Arc<Policy>>);

impl Library {
    /// Part of every site's layer.
    pub const WORDPRESS: &str = "builtin:wordpress";

    /// Classifies the built-in tools of `protocol = "wordpress"`.
    pub const WORDPRESS_CORE: &str = "builtin:wordpress-core";

    /// The presets and these files, by name.
    pub fn new(files: impl IntoIterator<Item = (String, Arc<Source>)>, problems: &mut Problems) -> Self {
        let presets = PRESETS.iter().map(|&(name, text)| (name.to_owned(), Source::new(name, text)));
        let read = |(name, source): (String, _)| (name.clone(), Policy::read(&name, source, problems));
        let library = Self(presets.chain(files).map(read).collect());
        library.policies().for_each(|policy| library.check(policy, problems));
        library
    }

    /// This library and one more policy.
    pub fn with(&self, policy: Arc<Policy>) -> Self {
        Self(self.0.clone().into_iter().chain([(policy.name.clone(), policy)]).collect())
    }

    /// This library and a file from outside its folder.
    pub fn with_file(&self, name: &str, source: Arc<Source>, problems: &mut Problems) -> Self {
        let policy = Policy::read(name, source, problems);
        let library = self.with(policy.clone());
        library.check(&policy, problems);
        library
    }

    pub fn policies(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.0.values().flat_map(Policy::versions)
    }

    /// The policies that say how their plugin is found, by name.
    pub fn plugins(&self) -> impl Iterator<Item = (&str, &Plugin)> {
        self.0.values().filter_map(|policy| Some((policy.name.as_str(), &policy.file.plugin.as_ref()?.value)))
    }

    /// This library, with `earlier` standing in for whatever is missing or cannot be believed.
    pub fn or_else_from(&self, earlier: &Self, soundness: impl Fn(&Source) -> Soundness) -> Self {
        let mut policies = earlier.0.clone();
        for (name, policy) in &self.0 {
            let before = earlier.0.get(name);
            let policy = match soundness(&policy.source) {
                Soundness::Sound => policy.clone(),
                Soundness::Partial if before.is_none_or(|before| before.source.text() != policy.source.text()) => {
                    let (source, file) = (policy.source.clone(), policy.file.clone());
                    Arc::new(Policy { name: name.clone(), source, file, fallback: before.cloned() })
                }
                Soundness::Partial | Soundness::Unusable => continue,
            };
            policies.insert(name.clone(), policy);
        }
        Self(policies)
    }

    /// A policy by name, or a sentence that says there is none.
    pub fn find(&self, name: &str) -> Result<&Arc<Policy>, String> {
        self.0.get(name).ok_or_else(|| {
            format!("there is no policy `{name}`: {}", suggestion(name, self.0.keys().map(String::as_str)))
        })
    }

    pub fn find_all(&self, names: &[String]) -> anyhow::Result<()> {
        names.iter().try_for_each(|name| self.find(name).map(drop)).map_err(anyhow::Error::msg)
    }

    /// The text of the line that a rule names.
    pub fn line_at(&self, rule: &str) -> Option<&str> {
        let (file, line) = rule.rsplit_once(':')?;
        let source = &self.policies().find(|policy| policy.source.name == file)?.source;
        source.text().lines().nth(line.parse::<usize>().ok()?.checked_sub(1)?).map(str::trim)
    }

    /// The named policies in merging order: each once, after those that it extends.
    pub fn expand<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Vec<Arc<Policy>> {
        let (mut seen, mut order) = (Vec::new(), Vec::new());
        names.into_iter().for_each(|name| self.visit(name, &mut seen, &mut order));
        order
    }

    fn visit<'a>(&'a self, name: &str, seen: &mut Vec<&'a str>, order: &mut Vec<Arc<Policy>>) {
        if let Some(policy) = self.0.get(name).filter(|_| !seen.contains(&name)) {
            seen.push(&policy.name);
            for version in policy.versions().collect::<Vec<_>>().into_iter().rev() {
                version.file.extends.iter().for_each(|parent| self.visit(parent, seen, order));
                order.push(version.clone());
            }
        }
    }

    /// Reports a name that is no policy's.
    pub fn check_name(&self, name: &Spanned<String>, source: &Arc<Source>, problems: &mut Problems) {
        if !self.0.contains_key(&name.value) {
            let help = suggestion(name, self.0.keys().map(String::as_str));
            problems.error(source, name.span.clone(), format!("there is no policy `{}`", name.value)).help(help);
        }
    }

    fn check(&self, policy: &Policy, problems: &mut Problems) {
        for parent in &policy.file.extends {
            self.check_name(parent, &policy.source, problems);
        }
        let mut error = |span: &Range<usize>, message: &str, help: &str| {
            problems.error(&policy.source, span.clone(), message).help(help);
        };
        for parent in &policy.file.extends {
            if self.expand([parent.as_str()]).iter().any(|ancestor| ancestor.name == policy.name) {
                error(
                    &parent.span,
                    &format!("`{}` extends itself", policy.name),
                    "take it out of one `extends` in the circle",
                );
            }
        }
        let groups = || self.policies().flat_map(|policy| policy.file.groups.iter().map(|(name, _)| name.as_str()));
        for selector in policy.selectors() {
            if let Selector::Group(name) = &selector.value
                && !groups().any(|group| group == name)
            {
                let known: std::collections::BTreeSet<_> = groups().collect();
                error(&selector.span, &format!("there is no group `{name}`"), &suggestion(name, known));
            }
        }
        if let Some(plugin) = &policy.file.plugin {
            let is_sound = |server: &super::PluginServer| {
                let has_header = server.header.as_ref().is_some_and(|name| http::HeaderName::try_from(name).is_ok());
                server.route.starts_with('/') && has_header == (server.sign_in == SignIn::Header)
            };
            if !plugin.servers.iter().all(is_sound) {
                error(
                    &plugin.span,
                    "a server of this plugin cannot be tried",
                    "start its `route` with /, and give a `header` exactly where sign_in = \"header\"",
                );
            }
        }
        let is_level = |selector: &&Spanned<Selector>| matches!(selector.value, Selector::Level(_));
        for selector in policy.file.allow.iter().filter(is_level) {
            error(
                &selector.span,
                "`allow` cannot name a level",
                "it would allow every level above too; use `max_level`",
            );
        }
        for selector in policy.file.groups.iter().flat_map(|(_, members)| members).filter(is_level) {
            error(&selector.span, "a group cannot hold a level", "name the level beside the group, where it is used");
        }
        for (selector, entry) in policy.file.tools.iter() {
            if is_level(&selector) && (entry.level.is_some() || !entry.cases.is_empty()) {
                error(
                    &selector.span,
                    "an entry that sets a level cannot select by level",
                    "name the tools, a glob or a group",
                );
            }
            for case in entry.cases.iter().filter(|case| case.when.is_empty()) {
                error(&case.span, "a case needs an argument in `when`", "to set the level of every call, use `level`");
            }
            let conditions = entry.cases.iter().map(|case| &case.when).chain(entry.fails_when.as_deref());
            for (path, _) in
                conditions.flat_map(|when| when.iter()).filter(|(_, expected)| expected.comparison().is_empty())
            {
                error(
                    &path.span,
                    "this compares nothing",
                    "give a value, a list, or keys such as `one_of`, `min` or `present`",
                );
            }
            if let Some(when) = entry.fails_when.as_ref().filter(|when| when.is_empty()) {
                error(
                    &when.span,
                    "`fails_when` needs a path into the reply",
                    "as it stands, every reply would be an error",
                );
            }
            for (_, rule) in entry.args.iter() {
                let is_set = |flag: &Option<Spanned<bool>>| flag.as_ref().is_some_and(|flag| flag.value);
                if let Some(forbidden) =
                    rule.forbidden.as_ref().filter(|_| is_set(&rule.forbidden) && is_set(&rule.required))
                {
                    error(
                        &forbidden.span,
                        "an argument cannot be both required and forbidden",
                        "to turn the tool off, use `deny`",
                    );
                }
                if let Some((_, max)) =
                    rule.min.as_ref().zip(rule.max.as_ref()).filter(|(min, max)| min.value > max.value)
                {
                    error(&max.span, "`max` is below `min`", "no value could pass");
                }
            }
        }
    }
}
