//! Display formats for numbers, times, ids, paths and URLs.
//!
//! The status page has the same number formats. Both are tested against `tests/number_formats.json`.

use std::path::Path;

use jiff::Timestamp;
use jiff::tz::TimeZone;

/// The placeholder for an unknown value.
pub const MISSING_VALUE: &str = "–";

/// The characters of a sparkline, from the lowest value to the highest.
pub const SPARKLINE_BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Formats a measured duration, with sub-second precision below 10 seconds.
pub fn format_duration(duration_ms: u64) -> String {
    match duration_ms / 1000 {
        0 => format!("{duration_ms}ms"),
        seconds @ 1..10 => format!("{seconds}.{}s", duration_ms % 1000 / 100),
        _ => format_age(duration_ms),
    }
}

/// Formats a duration that is still increasing, with a precision of at most one second.
pub fn format_age(age_ms: u64) -> String {
    let seconds = age_ms / 1000;
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// Formats the duration between two Unix times. It is 0 if the system clock was set back.
pub fn format_interval(start_ms: i64, end_ms: i64) -> String {
    format_duration(end_ms.saturating_sub(start_ms).try_into().unwrap_or(0))
}

/// Formats `count` with a decimal suffix, such as `1.5k`.
pub fn format_count(count: u64) -> String {
    format_scaled_count(count, 1000.0, ["", "k", "M", "G"])
}

/// Formats `byte_count` with a binary unit, such as `1.5 KiB`.
pub fn format_bytes(byte_count: u64) -> String {
    format_scaled_count(byte_count, 1024.0, [" B", " KiB", " MiB", " GiB"])
}

/// Formats an amount in US dollars, with four decimals below one dollar.
pub fn format_cost(dollars: Option<f64>) -> String {
    format_optional_value(dollars, |dollars| match dollars {
        ..=0.0 => "$0".into(),
        ..0.0001 => "<$0.0001".into(),
        ..1.0 => format!("${dollars:.4}"),
        _ => format!("${dollars:.2}"),
    })
}

/// Formats `dollars` like [`format_cost`], but returns `None` instead of the placeholder.
pub fn format_known_cost(dollars: Option<f64>) -> Option<String> {
    dollars.is_some().then(|| format_cost(dollars))
}

/// Formats `ratio`, where 1.0 is 100%, as an integer percentage.
pub fn format_percent(ratio: Option<f64>) -> String {
    format_optional_value(ratio, |ratio| format!("{:.0}%", ratio * 100.0))
}

/// Formats a rate as a rounded count, or as the placeholder if it rounds to 0.
pub fn format_rate(per_second: f64) -> String {
    if per_second >= 0.5 { format_count(per_second.round() as u64) } else { MISSING_VALUE.into() }
}

/// Formats `value` with `format_value`, or returns [`MISSING_VALUE`] for `None`.
pub fn format_optional_value<T>(
    value: Option<T>,
    format_value: impl FnOnce(T) -> String,
) -> String {
    value.map_or_else(|| MISSING_VALUE.into(), format_value)
}

/// Formats `count` followed by `noun`, such as `1 session` or `2 sessions`.
pub fn pluralize_count(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// Joins the `fields` that are present with a middle dot.
pub fn join_fields(fields: impl IntoIterator<Item = Option<String>>) -> String {
    fields.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

/// Formats a Unix time as the local date and time.
pub fn format_datetime(unix_ms: i64) -> String {
    let time = Timestamp::from_millisecond(unix_ms).ok();
    format_optional_value(time, |time| format_local_time(time, "%Y-%m-%d %H:%M"))
}

/// Formats a Unix time as the time of day if it is today, and else like [`format_datetime`].
pub fn format_recent_time(unix_ms: i64) -> String {
    let today = format_local_time(Timestamp::now(), "%F");
    match Timestamp::from_millisecond(unix_ms) {
        Ok(time) if format_local_time(time, "%F") == today => format_time_of_day(time),
        _ => format_datetime(unix_ms),
    }
}

/// Formats `time` as the local hour, minute and second.
pub fn format_time_of_day(time: Timestamp) -> String {
    format_local_time(time, "%H:%M:%S")
}

/// Formats the last `width` of `values` as bars, scaled so that their maximum has full height.
pub fn format_sparkline(values: &[u64], width: usize) -> String {
    let values = &values[values.len().saturating_sub(width)..];
    let max_value = values.iter().copied().max().unwrap_or(0).max(1);
    let to_bar = |value: &u64| SPARKLINE_BARS[value.saturating_mul(7).div_ceil(max_value) as usize];
    values.iter().map(to_bar).collect()
}

/// Returns the prefix of the session `id` that ends after 8 random characters.
///
/// Every command accepts such a prefix. A subagent's id is `NAME@PARENT_ID`, so its random part
/// follows the last `@`.
pub fn shorten_id(id: &str) -> String {
    let (names, random_part) = id.split_at(id.rfind('@').map_or(0, |index| index + 1));
    format!("{names}{random_part:.8}")
}

/// Replaces the user's home directory at the start of `path` with `~`.
pub fn abbreviate_home(path: &str) -> String {
    let home = std::env::home_dir().filter(|home| home.parent().is_some());
    match home.and_then(|home| Path::new(path).strip_prefix(home).ok()) {
        Some(relative_path) if relative_path.as_os_str().is_empty() => "~".into(),
        Some(relative_path) => Path::new("~").join(relative_path).display().to_string(),
        None => path.into(),
    }
}

/// Removes the user name, password, query and fragment from `url`, since they may be secret.
pub fn redact_url(url: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    let Some((scheme, remainder)) = url.split_once("://") else { return url.into() };
    let authority = remainder.split('/').next().unwrap_or_default();
    let host_offset = authority.rfind('@').map_or(0, |index| index + 1);
    format!("{scheme}://{}", &remainder[host_offset..])
}

fn format_local_time(time: Timestamp, pattern: &str) -> String {
    // Snapshot tests must not depend on the machine's time zone.
    let zone = if cfg!(test) { TimeZone::UTC } else { TimeZone::system() };
    time.to_zoned_datetime(zone).strftime(pattern).to_string()
}

/// Formats `count` in the first of `units`, each `base` times the last, that needs three digits.
fn format_scaled_count(count: u64, base: f64, units: [&str; 4]) -> String {
    let mut value = count as f64;
    let mut unit_index = 0;
    while value >= 999.5 && unit_index + 1 < units.len() {
        value /= base;
        unit_index += 1;
    }
    let decimal_count = usize::from(unit_index > 0 && value < 99.95);
    format!("{value:.decimal_count$}{}", units[unit_index])
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_short_id_distinguishes_subagents_of_different_sessions() {
        assert_eq!(shorten_id("243024b8-4e17"), "243024b8");
        assert_eq!(shorten_id("a@reviewer@243024b8-4e17"), "a@reviewer@243024b8");
    }

    #[test]
    fn number_formats_match_the_table_shared_with_the_status_page() {
        let table: BTreeMap<String, Vec<(serde_json::Value, String)>> =
            serde_json::from_str(include_str!("../../../tests/number_formats.json")).unwrap();
        for (format_name, cases) in table {
            for (input, expected) in cases {
                let actual = match format_name.as_str() {
                    "duration" => format_duration(input.as_u64().unwrap()),
                    "age" => format_age(input.as_u64().unwrap()),
                    "tokens" => format_count(input.as_u64().unwrap()),
                    "bytes" => format_bytes(input.as_u64().unwrap()),
                    "cost" => format_cost(input.as_f64()),
                    "percent" => format_percent(input.as_f64()),
                    "rate" => format_rate(input.as_f64().unwrap()),
                    _ => panic!("the table has the unknown format {format_name}"),
                };
                assert_eq!(actual, expected, "{format_name} of {input}");
            }
        }
    }

    #[test]
    fn a_sparkline_is_scaled_to_the_maximum_of_its_visible_values() {
        assert_eq!(format_sparkline(&[9, 0, 1, 100], 3), "▁▂█");
    }
}
