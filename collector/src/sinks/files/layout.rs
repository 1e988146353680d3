//! Which folder an event goes to, and what files are called.
//!
//! Whatever a header holds, it fills exactly one visible name under the root. A *partition* is a file's path up
//! to its unique part, such as `logs/web/2024-03-05/access-`.

use std::fmt::Write;

use logchute_common::batch::{Events, Headers};
use logchute_common::config::Invalid;
use logchute_common::id::Id;

use super::store::{Unwritable, split_path};
use crate::sinks::template::{Calendar, Rendered, Template, timestamp};

/// Stands in for a header that is missing or empty.
const UNKNOWN: &str = "unknown";
/// What Hive escapes in the names of partitions, and so reads back.
const ESCAPED: &str = "\"#%'*/:=?[\\]^{}";
const MAX_NAME_BYTES: usize = 255;
/// S3's limit, the lowest of the three stores.
const MAX_PATH_BYTES: usize = 1024;
/// What a hidden file's name adds to its partition, rounded up.
const UNIQUE_BYTES: usize = 64;

#[derive(Clone, Debug)]
pub struct Layout {
    path: Template,
    origin_bytes: usize,
    prefix: Option<Template>,
    calendar: Calendar,
    root: String,
}

impl Layout {
    pub fn new(
        path: Template,
        origin_bytes: usize,
        prefix: Option<Template>,
        calendar: Calendar,
    ) -> Result<Self, Invalid> {
        let fixed = &path.fixed_start()[origin_bytes..];
        let root = tidy(if path.as_constant().is_some() { fixed } else { split_path(fixed).0 });
        let prefix = prefix.filter(|prefix| prefix.as_constant() != Some(""));
        let layout = Self { path, origin_bytes, prefix, calendar, root };

        let prefix = layout.prefix.as_ref().map(|prefix| layout.render(prefix, &Headers::new(), 0));
        if prefix.is_some_and(|prefix| prefix.contains('/') || prefix.starts_with(['.', '_'])) {
            let message = "it cannot hold `/`, or start with `.` or `_`, which would hide the files";
            return Err(Invalid::at(&["file_prefix"], message));
        }
        let sample = layout.sample();
        if sample[layout.root.len()..].split('/').any(|name| name.starts_with('.')) {
            return Err(Invalid::at(&["path"], "from the first escape on, no folder can start with `.`"));
        }
        if sample.contains(char::is_control) {
            let message = "it holds a control character; in double quotes, a backslash starts an escape";
            return Err(Invalid::at(&["path"], message));
        }
        check_length(&sample).map_err(|error| Invalid::at(&["path"], error))?;
        Ok(layout)
    }

    /// The folder that every file is under.
    pub fn root(&self) -> &str {
        &self.root
    }

    pub fn headers_name_folders(&self) -> bool {
        self.path.uses_headers()
    }

    /// A partition that shows all the fixed text of the settings.
    pub fn sample(&self) -> String {
        self.partition(&Headers::new(), 0)
    }

    pub fn partitions(&self, events: &Events) -> Rendered<String> {
        let templates: Vec<_> = std::iter::once(&self.path).chain(&self.prefix).collect();
        Rendered::new(events, &templates, |headers, time_ms| self.partition(headers, time_ms))
    }

    fn partition(&self, headers: &Headers, time_ms: i64) -> String {
        let mut partition = tidy(&self.render(&self.path, headers, time_ms)[self.origin_bytes..]);
        if !partition.is_empty() {
            partition.push('/');
        }
        if let Some(prefix) = &self.prefix {
            partition += &self.render(prefix, headers, time_ms);
            if !partition.ends_with(['-', '.', '_']) {
                partition.push('-');
            }
        }
        partition
    }

    fn render(&self, template: &Template, headers: &Headers, time_ms: i64) -> String {
        template.render_escaped(headers, time_ms, &self.calendar, push_escaped)
    }
}

/// Drops slashes that are doubled, or at either end.
fn tidy(path: &str) -> String {
    path.split('/').filter(|name| !name.is_empty()).collect::<Vec<_>>().join("/")
}

fn push_escaped(path: &mut String, value: &str) {
    for letter in if value.is_empty() { UNKNOWN } else { value }.chars() {
        // Hadoop also passes over names that start with an underscore.
        let would_hide = matches!(letter, '.' | '_') && (path.is_empty() || path.ends_with('/'));
        if would_hide || letter.is_control() || ESCAPED.contains(letter) {
            for byte in letter.encode_utf8(&mut [0; 4]).bytes() {
                write!(path, "%{byte:02X}").expect("a string takes any write");
            }
        } else {
            path.push(letter);
        }
    }
}

pub fn check_length(partition: &str) -> Result<(), Unwritable> {
    let (folder, prefix) = split_path(partition);
    if folder.split('/').map(str::len).chain([prefix.len() + UNIQUE_BYTES]).any(|size| size > MAX_NAME_BYTES)
    {
        Err(Unwritable("the name of a folder or file would be over 255 bytes"))
    } else if partition.len() + UNIQUE_BYTES > MAX_PATH_BYTES {
        Err(Unwritable("the path of a file would be over 1024 bytes"))
    } else {
        Ok(())
    }
}

/// Makes the unique part of names: a time, the start of the collector's id, and a random tag.
///
/// The time never repeats or goes back, so names sort in the order in which they were made. The tag is new each
/// time a sink opens, so not even a copy of the data folder repeats a name.
pub struct Namer {
    pub last_ms: i64,
    suffix: String,
}

impl Namer {
    pub fn new(collector: Id, last_ms: i64, extension: &str) -> Self {
        let (collector, tag) = (collector.to_string(), Id::random().to_string());
        Self { last_ms, suffix: format!("{collector:.8}-{tag:.12}.{extension}") }
    }

    pub fn next(&mut self, now_ms: i64) -> String {
        self.last_ms = now_ms.max(self.last_ms + 1);
        format!("{}-{}", timestamp(self.last_ms).strftime("%Y%m%dT%H%M%S%3fZ"), self.suffix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sinks::files::store::hidden_path;

    fn layout(path: &str, prefix: &str) -> Result<Layout, Invalid> {
        Layout::new(path.parse().unwrap(), 0, prefix.parse().ok(), Calendar::default())
    }

    #[test]
    fn a_header_fills_one_visible_name() {
        let layout = layout("/logs//%{a}/x=%{a}/", "%{a}").unwrap();
        assert_eq!(layout.root(), "logs");
        for (value, expected) in [
            ("web-1.é", "logs/web-1.é/x=web-1.é/web-1.é-"),
            ("", "logs/unknown/x=unknown/unknown-"),
            ("..", "logs/%2E./x=../%2E."),
            ("_a", "logs/%5Fa/x=_a/%5Fa-"),
            ("/a\0", "logs/%2Fa%00/x=%2Fa%00/%2Fa%00-"),
            ("%2F:", "logs/%252F%3A/x=%252F%3A/%252F%3A-"),
        ] {
            assert_eq!(layout.partition(&[("a", value)].into(), 0), expected);
        }
    }

    #[test]
    fn settings_that_would_hide_files_or_leave_the_root_are_refused() {
        for (path, prefix) in [("a/.%{h}", ""), ("%{h}/../b", ""), ("a", ".x"), ("a", "%D"), ("C:\n", "")] {
            assert!(layout(path, prefix).is_err(), "{path} {prefix}");
        }
        assert_eq!(layout("../.state/day-%d", "").unwrap().root(), "../.state");
    }

    #[test]
    fn lengths_leave_room_for_the_hidden_name() {
        let name = Namer::new(Id::random(), 0, "log.zst").next(0);
        assert!(hidden_path(&name).len() <= UNIQUE_BYTES);
        assert!(check_length(&format!("{}/{}", "a".repeat(255), "b".repeat(191))).is_ok());
        for partition in ["a".repeat(256) + "/", "b".repeat(192), "abc/".repeat(250)] {
            assert!(check_length(&partition).is_err());
        }
    }

    #[test]
    fn names_keep_their_order_when_the_clock_stalls_or_goes_back() {
        let mut namer = Namer::new(Id(0xabc << 116), 1_709_622_489_122, "log");
        let names = [5, 1_709_622_489_123, 1_800_000_000_000, 7].map(|now_ms| namer.next(now_ms));
        assert!(names[0].starts_with("20240305T070809123Z-abc00000-"), "{}", names[0]);
        assert!(names.is_sorted_by(|a, b| a < b));
    }
}
