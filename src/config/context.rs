//! What is at hand while one file of the configuration is read.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use url::Url;

use crate::policy::Library;
use crate::toml_schema::{Problem, Problems, Severity, Source, Spanned};

/// Every path that a configuration was read from, so that a change to any can be noticed.
#[derive(Clone, Debug, Default)]
pub struct Paths {
    pub files: BTreeSet<PathBuf>,
    /// Globs whose matches were read.
    pub patterns: BTreeSet<String>,
}

impl Paths {
    /// The files that match `pattern` below `dir`, without hidden ones such as editors' lock files.
    pub fn matching(&mut self, dir: &Path, pattern: &str) -> Result<Vec<PathBuf>, String> {
        let whole =
            Path::new(&glob::Pattern::escape(&dir.to_string_lossy())).join(pattern).to_string_lossy().into_owned();
        let matches = Self::expand(&whole);
        self.patterns.insert(whole);
        matches
    }

    pub fn expand(pattern: &str) -> Result<Vec<PathBuf>, String> {
        let options =
            glob::MatchOptions { case_sensitive: false, require_literal_leading_dot: true, ..Default::default() };
        let matches = glob::glob_with(pattern, options).map_err(|error| format!("the glob has an {}", error.msg))?;
        let is_unreadable_by_design = |error: &glob::GlobError| error.path().ends_with("lost+found");
        let matches = matches
            .filter(|found| found.as_ref().map_or_else(|error| !is_unreadable_by_design(error), |path| !path.is_dir()));
        matches.map(|found| found.map_err(|error| error.to_string())).collect()
    }
}

/// Reads files relative to one folder.
pub struct Files<'a> {
    pub dir: &'a Path,
    pub paths: &'a mut Paths,
}

impl Files<'_> {
    pub fn read(&mut self, path: &Path) -> Result<String, String> {
        let whole = self.dir.join(path);
        let text = std::fs::read_to_string(&whole);
        self.paths.files.insert(whole);
        text.map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidData => format!("{} is not UTF-8 text: save it again as UTF-8", path.display()),
            _ => format!("cannot read {}: {error}", path.display()),
        })
    }
}

pub struct FileContext<'a> {
    pub source: Arc<Source>,
    pub files: Files<'a>,
    pub library: &'a Library,
    pub problems: &'a mut Problems,
    /// The values that must never be written anywhere.
    pub secrets: &'a mut Vec<String>,
}

/// The certificates that a connection trusts in place of the platform's.
pub type Roots = Option<Arc<[CertificateDer<'static>]>>;

impl FileContext<'_> {
    pub fn error(&mut self, span: &Range<usize>, message: impl Into<String>) -> &mut Problem {
        self.problems.error(&self.source, span.clone(), message)
    }

    pub fn warning(&mut self, span: &Range<usize>, message: impl Into<String>) -> &mut Problem {
        self.problems.warning(&self.source, span.clone(), message)
    }

    pub fn policies(&mut self, names: &[Spanned<String>]) -> Vec<String> {
        names.iter().for_each(|name| self.library.check_name(name, &self.source, self.problems));
        names.iter().map(|name| name.value.clone()).collect()
    }

    /// A key or certificate file. Like a secret, it may exist only where the server runs.
    pub fn pem(&mut self, path: &Spanned<PathBuf>) -> Option<String> {
        let report = |cause| _ = self.problems.add(Severity::MissingSecret, &self.source, path.span.clone(), cause);
        self.files.read(path).map_err(report).ok()
    }

    pub fn certificates(&mut self, path: &Spanned<PathBuf>) -> Option<Vec<CertificateDer<'static>>> {
        let pem = self.pem(path)?;
        let certificates: Vec<_> =
            CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes()).flatten().collect();
        if certificates.is_empty() {
            self.error(&path.span, "this file holds no certificate")
                .help("it must be PEM, with a BEGIN CERTIFICATE line");
            return None;
        }
        Some(certificates)
    }

    pub fn roots(&mut self, ca_file: Option<&Spanned<PathBuf>>) -> Roots {
        self.certificates(ca_file?).map(Into::into)
    }

    /// A URL that we will send requests to. Messages never repeat it, because it may be a secret.
    pub fn url(&mut self, text: &str, span: &Range<usize>, insecure_http: bool) -> Option<Url> {
        let (message, help) = match Url::parse(text.trim()) {
            Ok(url) if !url.username().is_empty() || url.password().is_some() => {
                ("this URL holds a user or password", "give them as auth = { user = ..., password = ... }")
            }
            Ok(url) if url.scheme() == "http" && !insecure_http && !is_loopback(&url) => (
                "http:// would send this traffic in the clear",
                "use https://; for an upstream or a webhook on a network that you trust, set insecure_http = true",
            ),
            Ok(url) if matches!(url.scheme(), "http" | "https") && url.as_str().parse::<http::Uri>().is_ok() => {
                return Some(url);
            }
            _ => (
                "this is not an http:// or https:// URL",
                "write it whole, such as \"https://acme.example/wp-json/fluent-crm/mcp\"",
            ),
        };
        self.error(span, message).help(help);
        None
    }
}

pub fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(is_loopback_host)
}

pub fn is_loopback_host(host: &str) -> bool {
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<std::net::IpAddr>();
    address.map_or_else(|_| host.eq_ignore_ascii_case("localhost"), |address| address.to_canonical().is_loopback())
}
