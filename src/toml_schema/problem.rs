//! Mistakes in files, and how they are shown.

use std::ops::Range;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::mask::Masker;
use crate::string_enum::string_enum;

/// A file's text, under the name that messages give it.
#[derive(Debug)]
pub struct Source {
    pub name: String,
    text: String,
    line_ends: Vec<usize>,
}

impl Source {
    pub fn new(name: impl Into<String>, text: &str) -> Arc<Self> {
        let text = text.trim_start_matches('\u{feff}').to_owned();
        let line_ends = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
        Arc::new(Self { name: name.into(), text, line_ends })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether it holds nothing but blank lines and comments.
    pub fn is_blank(&self) -> bool {
        self.text.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#'))
    }

    pub fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|end| *end < offset) + 1
    }

    /// The text of a line, without its indent and its end.
    pub fn span_of_line(&self, line: usize) -> Option<Range<usize>> {
        let start = if line > 1 { self.line_ends.get(line - 2)? + 1 } else { 0 };
        let text = self.text.get(start..)?.lines().next()?;
        let start = start + text.len() - text.trim_start().len();
        Some(start..start + text.trim().len())
    }

    /// From within a table to the next header that is not one of its own.
    pub fn extent_of_table(&self, start: usize, is_own: impl Fn(&str) -> bool) -> Range<usize> {
        let rest = self.text.get(start..).unwrap_or_default();
        let is_own = |at: usize| rest.get(at + 2..).is_some_and(&is_own);
        start..rest.match_indices("\n[").find(|(at, _)| !is_own(*at)).map_or(usize::MAX, |(at, _)| start + at)
    }

    /// `FILE:LINE`.
    pub fn place(&self, span: &Range<usize>) -> String {
        format!("{}:{}", self.name, self.line(span.start))
    }
}

string_enum! {
    pub enum Severity {
        Warning = "warning",
        /// An error for the server, but none for commands that reach no site.
        MissingSecret = "missing_secret",
        Error = "error",
    }
}

#[derive(Clone, Debug)]
pub struct Problem {
    pub severity: Severity,
    pub source: Arc<Source>,
    span: Range<usize>,
    message: String,
    help: Option<String>,
}

impl Problem {
    pub fn help(&mut self, help: impl Into<String>) -> &mut Self {
        self.help = Some(help.into());
        self
    }

    /// The message with its line underlined. The line may hold a secret, so it is masked.
    pub fn render(&self, renderer: &Renderer, masker: &Masker) -> String {
        let level = if self.severity == Severity::Warning { Level::WARNING } else { Level::ERROR };
        let number = self.source.line(self.span.start);
        let start = number.checked_sub(2).and_then(|at| self.source.line_ends.get(at)).map_or(0, |end| end + 1);
        let line = self.source.text.get(start..).and_then(|rest| rest.lines().next()).unwrap_or_default();
        let shown = masker.text(line);
        let column = |offset: usize| shown.floor_char_boundary(offset - start);
        let underline = AnnotationKind::Primary.span(column(self.span.start)..column(self.span.end));
        let mut group = level
            .primary_title(masker.text(&self.message))
            .element(Snippet::source(shown.as_ref()).path(&self.source.name).line_start(number).annotation(underline));
        if let Some(help) = &self.help {
            group = group.element(Level::HELP.message(help));
        }
        renderer.render(&[group])
    }

    pub fn to_json(&self, masker: &Masker) -> serde_json::Value {
        let (file, line) = (&self.source.name, self.source.line(self.span.start));
        let message = masker.text(&self.message);
        serde_json::json!({"severity": self.severity, "file": file, "line": line, "message": message, "help": self.help})
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.source.place(&self.span), self.message)?;
        self.help.iter().try_for_each(|help| write!(f, " ({help})"))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Problems(Vec<Problem>);

impl Problems {
    pub fn add(
        &mut self,
        severity: Severity,
        source: &Arc<Source>,
        span: Range<usize>,
        message: impl Into<String>,
    ) -> &mut Problem {
        self.0.push_mut(Problem { severity, source: source.clone(), span, message: message.into(), help: None })
    }

    pub fn error(&mut self, source: &Arc<Source>, span: Range<usize>, message: impl Into<String>) -> &mut Problem {
        self.add(Severity::Error, source, span, message)
    }

    pub fn warning(&mut self, source: &Arc<Source>, span: Range<usize>, message: impl Into<String>) -> &mut Problem {
        self.add(Severity::Warning, source, span, message)
    }

    pub fn append(&mut self, mut more: Self) {
        self.0.append(&mut more.0);
    }

    pub fn forget(&mut self, severity: Severity) {
        self.0.retain(|problem| problem.severity != severity);
    }

    /// Whether any problem is at least this severe.
    pub fn has_at_least(&self, severity: Severity) -> bool {
        self.0.iter().any(|problem| problem.severity >= severity)
    }

    /// Whether this part of a file has a mistake. A secret that is missing is no fault of the text.
    pub fn has_error_in(&self, source: &Source, extent: Range<usize>) -> bool {
        let is_there = |problem: &Problem| problem.source.name == source.name && extent.contains(&problem.span.start);
        self.0.iter().any(|problem| problem.severity == Severity::Error && is_there(problem))
    }

    pub fn has_any_at(&self, source: &Source, span: &Range<usize>) -> bool {
        self.0.iter().any(|problem| problem.source.name == source.name && problem.span == *span)
    }

    /// By file and line, each once.
    pub fn sorted(&self) -> Vec<&Problem> {
        let key = |problem: &&Problem| (problem.source.name.clone(), problem.span.start, problem.message.clone());
        let mut sorted: Vec<_> = self.0.iter().collect();
        sorted.sort_by_cached_key(key);
        sorted.dedup_by_key(|problem| key(problem));
        sorted
    }
}
