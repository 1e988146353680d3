//! The `hdfs` and `file_roll` sinks.

use std::time::Duration;

use logchute_common::time::Zone;

use super::template;
use crate::import_flume::document::{Table, VARIABLE_START};
use crate::import_flume::settings::{BATCHING, RETRYING, Refusal, Scope};
use crate::import_flume::sources::local_path;

const ROLL_BYTES: std::ops::RangeInclusive<u64> = 1000..=32 << 30;

pub fn from_file_roll(scope: &Scope) -> Result<Table, Refusal> {
    scope.carry("type", "a `file` sink");
    let folder = local_path(scope, "sink.directory", scope.require("sink.directory", "`path`")?);
    let mut table = Table::of_type("file").with("path", folder.replace('%', "%%"));
    let own = scope.under("sink");
    let prefix = own.carry("pathManager.prefix", "`file_prefix`").map(|prefix| prefix.replace('%', "%%"));
    table.set_some(
        "file_prefix",
        prefix.and_then(|prefix| visible_prefix(&own, "pathManager.prefix", prefix)),
    );
    roll_interval(&own, &mut table);
    suffix(&own, "pathManager.extension", "log");
    serializer(&own);
    own.unnecessary("pathManager", "a file's name holds the time when it was made");
    [scope, &own].iter().for_each(|scope| scope.unnecessary("batchSize", BATCHING));
    Ok(table)
}

pub fn from_hdfs(scope: &Scope) -> Result<Table, Refusal> {
    let hdfs = scope.under("hdfs");
    let (kind, path) =
        store_of(scope.require("hdfs.path", "`path`")?).map_err(|why| Refusal::new("hdfs.path", why))?;
    scope.carry("type", format!("a sink of the type `{kind}`"));
    let mut path = template::translate(&hdfs, "path", &path);
    let mut prefix =
        hdfs.carry("filePrefix", "`file_prefix`").map(|text| template::translate(&hdfs, "filePrefix", text));
    if let Some((folders, name)) = prefix.clone().as_ref().and_then(|prefix| prefix.rsplit_once('/')) {
        (path, prefix) = (format!("{}/{folders}", path.trim_end_matches('/')), Some(name.to_owned()));
    }
    let follows_calendar =
        [Some(&path), prefix.as_ref()].into_iter().flatten().any(|text| template::follows_calendar(text));
    let mut table = Table::of_type(kind).with("path", path);
    table.set_some("file_prefix", prefix.and_then(|prefix| visible_prefix(&hdfs, "filePrefix", prefix)));
    time_zone(&hdfs, follows_calendar, &mut table);
    rounding(&hdfs, &mut table);
    roll_interval(&hdfs, &mut table);
    roll_size(&hdfs, &mut table);
    let (compression, extension) = compression(&hdfs);
    table.set("compression", compression);
    suffix(&hdfs, "fileSuffix", extension);
    serializer(scope);
    if kind == "hdfs" {
        identity(&hdfs, &mut table);
    } else if kind == "s3" {
        table
            .comment("Hadoop's S3 settings are not read. Keys and the region come from the AWS_* variables,");
        table.comment("or from the machine's role with: instance_credentials = true");
    }

    hdfs.unnecessary("batchSize txnEventMax", BATCHING);
    hdfs.unnecessary("callTimeout closeTries retryInterval", RETRYING);
    hdfs.unnecessary(
        "threadsPoolSize rollTimerPoolSize maxOpenFiles",
        "threads and open files need no tuning",
    );
    hdfs.unnecessary("idleTimeout", "an idle file is published at `roll_interval`");
    hdfs.unnecessary(
        "inUsePrefix inUseSuffix emptyInUseSuffix",
        "files in progress start with a dot, which hides them",
    );
    hdfs.unnecessary("minBlockReplicas", "a file is not rolled for having too few replicas");
    hdfs.unnecessary("writeFormat", "it applies only to sequence files");
    hdfs.unnecessary(
        "useLocalTimeStamp",
        "every event has a time: when it was read, unless its sender or an interceptor gave one",
    );
    Ok(table)
}

/// Flume's sink writes to any of Hadoop's file systems. Returns our sink's type and path.
fn store_of(path: &str) -> Result<(&'static str, String), String> {
    match path.split_once(':').filter(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphanumeric())) {
        Some(("hdfs" | "viewfs", rest)) if rest.starts_with("//") => Ok(("hdfs", path.to_owned())),
        Some(("hdfs", rest)) if rest.starts_with('/') => Ok(("hdfs", format!("hdfs://{rest}"))),
        Some(("file", rest)) => Ok(("file", format!("/{}", rest.trim_start_matches('/')))),
        Some(("s3" | "s3a" | "s3n", rest)) if rest.contains('@') => {
            Err("keys cannot be part of the path; put them in the environment".to_owned())
        }
        Some(("s3" | "s3a" | "s3n", rest)) => Ok(("s3", format!("s3:{rest}"))),
        Some((scheme, _)) => Err(format!("logchute cannot write to `{scheme}:`")),
        None if path.starts_with('/') => Ok(("hdfs", format!("hdfs://{path}"))),
        None if path.starts_with(VARIABLE_START) => Ok(("hdfs", path.to_owned())),
        None => Err("the path is relative to the home folder of Flume's user; write it in full".to_owned()),
    }
}

fn visible_prefix(scope: &Scope, key: &str, prefix: String) -> Option<String> {
    let visible = prefix.trim_start_matches(['.', '_']);
    if visible != prefix {
        scope.unsupported(key, "a leading `.` or `_` would hide the files, so it is left out");
    }
    (!visible.is_empty()).then(|| visible.to_owned())
}

fn time_zone(hdfs: &Scope, follows_calendar: bool, table: &mut Table) {
    if !follows_calendar {
        return hdfs.unnecessary("timeZone", "the path has no date in it");
    }
    // Flume's default is the machine's zone, and ours is UTC.
    let java = hdfs.carry("timeZone", "`time_zone`").unwrap_or("local");
    let zone = match java.strip_prefix("GMT").and_then(|offset| offset.split_at_checked(1)) {
        Some((sign @ ("+" | "-"), offset)) => {
            let digits = offset.replace(':', "");
            if digits.len() <= 2 { format!("{sign}{digits:0>2}00") } else { format!("{sign}{digits:0>4}") }
        }
        _ => java.to_owned(),
    };
    if zone == "local" || zone.contains(VARIABLE_START) || Zone::try_from(zone.clone()).is_ok() {
        table.set("time_zone", zone);
    } else {
        hdfs.unsupported(
            "timeZone",
            "no zone of this name is known here, so UTC is used; set `time_zone` to an IANA name",
        );
    }
}

fn rounding(hdfs: &Scope, table: &mut Table) {
    const KEYS: [&str; 3] = ["round", "roundValue", "roundUnit"];
    if !hdfs.flag("round", false) {
        return hdfs.unnecessary(&KEYS.join(" "), "rounding is off");
    }
    let [_, _, unit] = KEYS.map(|key| hdfs.carry(key, "`round`"));
    match unit.unwrap_or("second").to_lowercase().as_str() {
        unit @ ("second" | "minute" | "hour") => {
            table.set("round", format!("{}{}", hdfs.count("roundValue").unwrap_or(1), &unit[..1]));
        }
        _ => hdfs.unnecessary(&KEYS.join(" "), "Flume does not round by this unit either"),
    }
}

fn roll_interval(scope: &Scope, table: &mut Table) {
    match scope.count("rollInterval") {
        None => {}
        Some(0) => scope.unsupported(
            "rollInterval",
            "rolling by time cannot be off, so the default `roll_interval` applies",
        ),
        Some(seconds) => {
            scope.carry("rollInterval", "`roll_interval`");
            let interval = Duration::from_secs(seconds.min(u32::MAX.into()));
            table.set("roll_interval", humantime::format_duration(interval).to_string());
        }
    }
}

fn roll_size(hdfs: &Scope, table: &mut Table) {
    match hdfs.count("rollSize") {
        None => {}
        Some(0) => {
            hdfs.unsupported("rollSize", "rolling by size cannot be off, so the default `roll_size` applies")
        }
        Some(bytes) if ROLL_BYTES.contains(&bytes) => {
            hdfs.carry("rollSize", "`roll_size`");
            let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1_000_000, "MB"), (1 << 10, "KiB")];
            let (size, unit) = units.into_iter().find(|(size, _)| bytes % size == 0).unwrap_or((1, "B"));
            table.set("roll_size", format!("{}{unit}", bytes / size));
        }
        Some(_) => {
            hdfs.unsupported("rollSize", "`roll_size` is between 1 kB and 32 GiB, so its default applies")
        }
    }
    match hdfs.count("rollCount") {
        Some(1..) => hdfs.unsupported("rollCount", "files roll by time and size, never by count"),
        _ => hdfs.unnecessary("rollCount", "files never roll by count"),
    }
}

/// With the extension that files then have.
fn compression(hdfs: &Scope) -> (&'static str, &'static str) {
    let file_type = hdfs.carry("fileType", "`compression`").unwrap_or("SequenceFile").to_lowercase();
    if !["datastream", "compressedstream"].contains(&file_type.as_str()) {
        hdfs.unsupported(
            "fileType",
            "files are text, not Flume's default sequence files; check the jobs that read them",
        );
    }
    match hdfs.carry("codeC", "`compression`").map(str::to_lowercase) {
        None => ("none", "log"),
        Some(codec) if codec.contains("zst") => ("zstd", "log.zst"),
        Some(codec) => {
            if !codec.contains("gzip") {
                hdfs.unsupported("codeC", "there are only gzip and zstd, so gzip is used");
            }
            ("gzip", "log.gz")
        }
    }
}

fn suffix(scope: &Scope, key: &str, extension: &str) {
    let ending = format!(".{extension}");
    let fits = |suffix: &str| ending.ends_with(&format!(".{}", suffix.trim_start_matches('.')));
    scope.lacking_if(!scope.get(key).is_none_or(fits), key, &format!("names end in `{ending}`"));
}

fn serializer(scope: &Scope) {
    const LINES: &str = "each event is written as a line";
    let is_text =
        |name: &str| name.eq_ignore_ascii_case("text") || name.ends_with(".BodyTextEventSerializer$Builder");
    if !scope.get("serializer").is_none_or(is_text) {
        scope.unsupported("serializer", format!("{LINES}; `format = \"json\"` adds its time and headers"));
        return scope.under("serializer").leave_out_for("serializer");
    }
    scope.unnecessary("serializer", LINES);
    scope.lacking_if(!scope.flag("serializer.appendNewline", true), "serializer.appendNewline", LINES);
}

fn identity(hdfs: &Scope, table: &mut Table) {
    if let (Some(principal), Some(keytab)) = (hdfs.get("kerberosPrincipal"), hdfs.get("kerberosKeytab")) {
        let _ = ["kerberosPrincipal", "kerberosKeytab"].map(|key| hdfs.carry(key, "`kerberos`"));
        if principal.contains("_HOST") || principal.starts_with('$') {
            hdfs.unsupported(
                "kerberosPrincipal",
                "nothing is substituted in it here; write the principal in full",
            );
        }
        let keytab = local_path(hdfs, "kerberosKeytab", keytab);
        table.set("kerberos", Table::default().with("principal", principal).with("keytab", keytab));
    } else {
        hdfs.lacking("kerberosPrincipal kerberosKeytab", "Kerberos needs both a principal and a keytab");
    }
    table.set_some("user", hdfs.carry("proxyUser", "`user`"));
}
