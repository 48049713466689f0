//! Hours of the week and days of the calendar, in a time zone.

use std::ops::RangeInclusive;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::toml_schema::text_format;

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const WHOLE_DAY: (u16, u16) = (0, 24 * 60);

/// Such as `"Mon-Fri 09:00-18:00 Europe/Lisbon"`.
#[derive(Clone, Debug, PartialEq)]
pub struct Hours {
    /// Monday first. Hours that pass midnight belong to the day on which they start.
    days: [bool; 7],
    /// In minutes after midnight, without the end itself.
    span: (u16, u16),
    zone: TimeZone,
    text: String,
}

/// Such as `"2027-11-26..2027-11-29 Europe/Lisbon"`.
#[derive(Clone, Debug, PartialEq)]
pub struct Dates {
    days: RangeInclusive<Date>,
    zone: TimeZone,
    text: String,
}

text_format!(Hours, "hours");
text_format!(Dates, "dates");

/// Without the spaces and typographic dashes that people put around a range's or a list's sign.
fn tidy(text: &str) -> String {
    let words = text.replace(['–', '—'], "-").split_whitespace().collect::<Vec<_>>().join(" ");
    ["-", ",", ".."].iter().fold(words, |text, sign| text.split(sign).map(str::trim).collect::<Vec<_>>().join(sign))
}

fn zone(name: Option<&str>) -> Result<TimeZone, String> {
    let unknown = |name| format!("there is no time zone `{name}`: write one such as Europe/Lisbon or UTC");
    // The database has "EST", which never moves to summer time.
    let is_fixed_abbreviation = |name: &str| ["EST", "MST", "HST"].iter().any(|fixed| fixed.eq_ignore_ascii_case(name));
    name.map_or(Ok(TimeZone::UTC), |name| {
        TimeZone::get(name).ok().filter(|_| !is_fixed_abbreviation(name)).ok_or_else(|| unknown(name))
    })
}

fn days(text: &str) -> Option<[bool; 7]> {
    let day = |name: &str| DAYS.iter().position(|day| name.len() >= 3 && day.starts_with(&name.to_lowercase()));
    let mut days = [false; 7];
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (day(first)?, day(last)?);
        for offset in 0..=(last + 7 - first) % 7 {
            *days.get_mut((first + offset) % 7)? = true;
        }
    }
    Some(days)
}

fn span(text: &str) -> Option<(u16, u16)> {
    let minute = |time: &str| {
        let (hour, minute) = time.split_once(':').filter(|(_, minute)| minute.len() == 2)?;
        let (hour, minute) = (u16::from(hour.parse::<u8>().ok()?), u16::from(minute.parse::<u8>().ok()?));
        Some(hour * 60 + minute).filter(|total| minute < 60 && *total <= WHOLE_DAY.1)
    };
    let (start, end) = text.split_once('-')?;
    Some((minute(start)?, minute(end)?)).filter(|(start, end)| start != end && *start < WHOLE_DAY.1)
}

impl FromStr for Hours {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = tidy(text);
        let mut words = text.split(' ').peekable();
        let days = words.next_if_map(|word| days(word).ok_or(word));
        let span = words.next_if_map(|word| span(word).ok_or(word));
        let name = words.next_if(|word| word.starts_with(char::is_alphabetic));
        if words.next().is_some() || (days.is_none() && span.is_none()) {
            return Err("write days, hours and a zone, such as \"Mon-Fri 09:00-18:00 Europe/Lisbon\"".into());
        }
        Ok(Self { days: days.unwrap_or([true; 7]), span: span.unwrap_or(WHOLE_DAY), zone: zone(name)?, text })
    }
}

impl FromStr for Dates {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = tidy(&text.replace(" to ", ".."));
        let (range, name) = text.split_once(' ').map_or((&*text, None), |(range, name)| (range, Some(name)));
        let (first, last) = range.split_once("..").unwrap_or((range, range));
        let date = |text: &str| Date::strptime("%Y-%m-%d", text).ok().filter(|_| text.len() == 10);
        match date(first).zip(date(last)) {
            Some((first, last)) if first <= last => Ok(Self { days: first..=last, zone: zone(name)?, text }),
            Some(_) => Err("the last day is before the first".into()),
            None => {
                Err("write the first day, the last and a zone, such as \"2027-11-26..2027-11-29 Europe/Lisbon\"".into())
            }
        }
    }
}

impl Hours {
    /// Whether they are certain to hold only where `other` do.
    pub fn lie_within(&self, other: &Self) -> bool {
        let has_days = self.days.iter().zip(other.days).all(|(own, other)| *own <= other);
        let unwrapped = |(start, end): (u16, u16)| (start, if start < end { end } else { end + WHOLE_DAY.1 });
        let ((start, end), (first, last)) = (unwrapped(self.span), unwrapped(other.span));
        self.zone == other.zone && has_days && first <= start && end <= last
    }

    pub fn contain(&self, time: Timestamp) -> bool {
        let local = self.zone.to_datetime(time);
        let minute = u16::from(local.hour().cast_unsigned()) * 60 + u16::from(local.minute().cast_unsigned());
        let is_on = |day: jiff::civil::Weekday| {
            self.days.get(usize::from(day.to_monday_zero_offset().cast_unsigned())) == Some(&true)
        };
        match self.span {
            (start, end) if start < end => is_on(local.weekday()) && (start..end).contains(&minute),
            (start, end) => {
                (minute >= start && is_on(local.weekday())) || (minute < end && is_on(local.weekday().previous()))
            }
        }
    }
}

impl Dates {
    pub fn contain(&self, time: Timestamp) -> bool {
        self.days.contains(&self.zone.to_datetime(time).date())
    }

    pub fn lie_within(&self, other: &Self) -> bool {
        self.zone == other.zone && other.days.contains(self.days.start()) && other.days.contains(self.days.end())
    }

    /// Whether these are two single days with others between them, which reads like a range.
    pub fn look_like_range(all: &[Self]) -> bool {
        let [first, last] = all else { return false };
        let is_single = |dates: &Self| !dates.text.contains("..");
        is_single(first) && is_single(last) && first.days.end().tomorrow().is_ok_and(|next| next < *last.days.start())
    }

    pub fn have_passed(&self, now: Timestamp) -> bool {
        *self.days.end() < self.zone.to_datetime(now).date()
    }
}

impl std::fmt::Display for Hours {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::fmt::Display for Dates {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hours_follow_the_zone_and_pass_midnight() {
        for (hours, time, is_within) in [
            ("Mon-Fri 09:00-18:00 Europe/Lisbon", "2027-01-04T09:00:00Z", true),
            ("Mon-Fri 09:00-18:00 Europe/Lisbon", "2027-01-04T18:00:00Z", false),
            ("Mon-Fri 09:00-18:00 Europe/Lisbon", "2027-07-05T08:00:00Z", true),
            ("Mon-Fri 09:00-18:00 Europe/Lisbon", "2027-07-05T17:30:00Z", false),
            ("monday – friday  9:00 – 18:00 europe/lisbon", "2027-01-02T12:00:00Z", false),
            ("Fri 22:00-06:00", "2027-01-02T05:59:00Z", true),
            ("Fri 22:00-06:00", "2027-01-01T05:59:00Z", false),
            ("Sat-Mon", "2027-01-03T23:59:59Z", true),
            ("Tue, Thu 00:00-24:00 Etc/GMT-2", "2027-01-04T22:00:00Z", true),
        ] {
            assert_eq!(hours.parse::<Hours>().unwrap().contain(time.parse().unwrap()), is_within, "{hours} {time}");
        }
        for wrong in [
            "",
            "UTC",
            "Mon-Fry 09:00-18:00",
            "Mon 9-18",
            "Mon 09:00-09:00",
            "Mon 09:00-25:00",
            "Mon Europe/Lisboa",
            "Mon EST",
        ] {
            assert!(wrong.parse::<Hours>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn dates_include_both_ends_in_their_zone() {
        let dates: Dates = "2027-11-26 .. 2027-11-29 Pacific/Auckland".parse().unwrap();
        let times = ["2027-11-25T10:59:59Z", "2027-11-25T11:00:00Z", "2027-11-29T10:59:59Z", "2027-11-29T11:00:00Z"];
        assert_eq!(times.map(|time| dates.contain(time.parse().unwrap())), [false, true, true, false]);
        for wrong in ["2027-11-29..2027-11-26", "2027-02-30", "26.11.2027", "27-11-26"] {
            assert!(wrong.parse::<Dates>().is_err(), "{wrong}");
        }
    }
}
