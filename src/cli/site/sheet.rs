//! Reading a list of sites as spreadsheets save it: any usual separator, any letter case, rows above
//! the header, and empty rows anywhere.

use std::collections::HashMap;

use anyhow::{Context, bail, ensure};
use csv::StringRecord;

use super::spec::{Credentials, Password, SiteSpec, address, clean_name};
use crate::config::Config;
use crate::string_enum::string_enum;
use crate::text::nearest;

string_enum! {
    pub enum Column {
        Id = "id",
        Name = "name",
        Url = "url",
        Upstream = "upstream",
        User = "user",
        Password = "password",
        Token = "token",
        Header = "header",
        Tags = "tags",
        Policies = "policies",
    }
}

impl Column {
    fn of(heading: &str) -> Option<Self> {
        match bare(heading).as_str() {
            "username" => Some(Self::User),
            "applicationpassword" | "apppassword" => Some(Self::Password),
            "tag" => Some(Self::Tags),
            "policy" => Some(Self::Policies),
            heading => heading.parse().ok(),
        }
    }

    /// What site managers call a column. Such a heading counts only where the sheet has no better one.
    fn as_exported(heading: &str) -> Option<Self> {
        match bare(heading).as_str() {
            "" if !heading.trim().is_empty() && heading.contains(char::is_alphabetic) => Some(Self::Url),
            "domain" | "address" | "homepage" | "homeurl" => Some(Self::Url),
            "title" => Some(Self::Name),
            "admin" | "adminname" | "adminuser" | "adminusername" | "login" => Some(Self::User),
            "group" | "groups" => Some(Self::Tags),
            _ => None,
        }
    }
}

/// A heading in lower case, without punctuation, and without the word that many begin with.
fn bare(heading: &str) -> String {
    let heading: String = heading.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect();
    heading.strip_prefix("website").or(heading.strip_prefix("site")).unwrap_or(&heading).into()
}

pub struct Sheet {
    /// Each with its number in the spreadsheet.
    pub rows: Vec<(u64, anyhow::Result<SiteSpec>)>,
    /// The headings of columns that mean nothing here.
    pub ignored: Vec<String>,
}

fn records(text: &str, separator: u8) -> Vec<(u64, StringRecord)> {
    let mut reader =
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    // The reader skips empty lines and a cell may span several, while a spreadsheet counts rows.
    let (mut row, mut all) = (0, Vec::new());
    for record in reader.records().flatten() {
        let from = record
            .position()
            .and_then(|position| text.get(usize::try_from(position.byte()).ok()?..))
            .unwrap_or_default();
        row += 1 + from.bytes().take_while(|byte| *byte == b'\n').count() as u64;
        all.push((row, record));
    }
    all
}

pub fn read(text: &str, config: &Config) -> anyhow::Result<Sheet> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let is_header = |(_, record): &(u64, StringRecord)| {
        let columns = || record.iter().filter_map(|heading| Column::of(heading).or(Column::as_exported(heading)));
        let is_alone = record.iter().filter(|heading| !heading.trim().is_empty()).count() == 1;
        // A title such as "Website" is no header.
        let has_address = columns().any(|column| matches!(column, Column::Url | Column::Upstream));
        has_address
            && (columns().count() > 1
                || (is_alone && record.iter().any(|heading| Column::of(heading).is_some()))
                || (!is_alone && !record.iter().any(|cell| cell.contains('.'))))
    };
    let from_header = |separator| {
        Some(records(&text, separator).into_iter().skip_while(|record| !is_header(record)).collect::<Vec<_>>())
            .filter(|all| !all.is_empty())
    };
    let records = b",;\t|".iter().copied().find_map(from_header);
    let mut records = records.context("no row names the columns: it needs `url` or `upstream`")?.into_iter();
    let header = records.next().map(|(_, header)| header).unwrap_or_default();

    let (mut columns, mut ignored) = (HashMap::new(), Vec::new());
    for (index, heading) in header.iter().map(str::trim).enumerate().filter(|(_, heading)| !heading.is_empty()) {
        let is_slip = |known: &&str| {
            heading.len() > 4
                && *known != Column::Header.as_str()
                && strsim::osa_distance(&heading.to_lowercase(), known) <= 2
                && header.iter().all(|other| Column::of(other) != known.parse().ok())
        };
        let is_free = |column: &Column| {
            !columns.contains_key(column) && header.iter().all(|other| Column::of(other) != Some(*column))
        };
        match (
            Column::of(heading).or(Column::as_exported(heading).filter(is_free)),
            nearest(heading, Column::ALL.iter().map(|column| column.as_str())).into_iter().find(is_slip),
        ) {
            (Some(column), _) => {
                ensure!(columns.insert(column, index).is_none(), "there are two columns for `{column}`")
            }
            // Going on without a misspelt column would add sites with no password, or with fewer policies.
            (None, Some(meant)) => bail!("the column `{heading}` is not known: did you mean `{meant}`?"),
            (None, None) => ignored.push(heading.to_owned()),
        }
    }
    let is_data =
        |record: &(u64, StringRecord)| record.1.iter().any(|cell| !cell.trim().is_empty()) && !is_header(record);
    let mut taken = HashMap::new();
    let rows = records.filter(is_data).map(|(number, record)| {
        let spec = spec(&record, &columns, header.len()).and_then(|spec| spec.with_id(config, &mut taken));
        (number, spec)
    });
    Ok(Sheet { rows: rows.collect(), ignored })
}

fn spec(record: &StringRecord, columns: &HashMap<Column, usize>, width: usize) -> anyhow::Result<SiteSpec> {
    ensure!(
        record.iter().skip(width).all(|cell| cell.trim().is_empty()),
        "it has more cells than the header: is a separator in a cell without quotes around it?"
    );
    // A space before a quote keeps the reader from seeing it as one.
    fn unquoted(cell: &str) -> &str {
        cell.trim_start()
            .strip_prefix('"')
            .and_then(|inside| inside.trim_end().strip_suffix('"'))
            .filter(|_| cell.starts_with(' '))
            .unwrap_or(cell)
            .trim()
    }
    let cell = |column| record.get(*columns.get(&column)?).map(unquoted).filter(|cell| !cell.is_empty());
    let id = cell(Column::Id).unwrap_or("").to_lowercase();
    let [home, upstream] = [Column::Url, Column::Upstream].map(|column| {
        cell(column).map(|url| address(url, column == Column::Url && cell(Column::Upstream).is_some())).transpose()
    });
    let (home, upstream) = (home?, upstream?);
    ensure!(home.is_some() || upstream.is_some(), "it has neither a url nor an upstream");
    let [user, password, token] =
        [Column::User, Column::Password, Column::Token].map(|column| cell(column).map(String::from));
    let password = match (user, password) {
        (Some(user), Some(password)) => Some(Password { user, password }),
        (Some(_), None) if token.is_none() => bail!("it has a user but no password"),
        (None, Some(_)) => bail!("it has a password but no user"),
        (_, None) => None,
    };
    let header = cell(Column::Header).map(str::parse).transpose().context("its header is no header's name")?;
    let credentials = Credentials {
        password,
        token,
        header: header.filter(|header| header != http::header::AUTHORIZATION),
        uses_oauth: false,
    };
    let (name, tags, policies) =
        (cell(Column::Name).and_then(clean_name), list(cell(Column::Tags)), list(cell(Column::Policies)));
    Ok(SiteSpec { id, name, home, upstream, credentials, tags, policies, ca_file: None })
}

/// `retail, eu`, `retail; eu` or `retail eu`. Words with capitals, such as `New York`, stay together.
fn list(cell: Option<&str>) -> Vec<String> {
    const SEPARATORS: [char; 4] = [',', ';', '|', '\n'];
    let cell = cell.unwrap_or_default();
    let splits_at_spaces = !cell.contains(SEPARATORS) && !cell.contains(char::is_uppercase);
    let parts = cell.split(|c| SEPARATORS.contains(&c) || (splits_at_spaces && c.is_whitespace()));
    parts.map(str::trim).filter(|part| !part.is_empty()).map(Into::into).collect()
}
