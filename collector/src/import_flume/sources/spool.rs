use super::{encoding, file_header, local_path};
use crate::import_flume::document::Table;
use crate::import_flume::interceptors::Chain;
use crate::import_flume::java::{self, Globs};
use crate::import_flume::settings::{Refusal, Scope};

/// This source renames or deletes what it reads, so it is left out rather than let near other files.
pub fn import<'a>(scope: &Scope<'a>, chain: &mut Chain<'a>) -> Result<Table, Refusal> {
    scope.carry("type", "a `spool` source");
    let folder = local_path(scope, "spoolDir", scope.require("spoolDir", "`dir`")?);
    let mut table = Table::of_type("spool").with("dir", folder);
    scope.carry("recursiveDirectorySearch", "`recursive`");
    table.set_some("recursive", scope.flag("recursiveDirectorySearch", false).then_some(true));
    choose_files(scope, &mut table)?;
    when_done(scope, &mut table)?;

    let is_lines =
        |name: &str| name.eq_ignore_ascii_case("line") || name.ends_with(".LineDeserializer$Builder");
    if !scope.get("deserializer").is_none_or(is_lines) {
        return Err(Refusal::new("deserializer", "files are read only as lines"));
    }
    scope.unnecessary("deserializer", "files are read as lines");
    scope.unnecessary(
        "deserializer.maxLineLength bufferMaxLineLength bufferMaxLines",
        "a line stays whole up to `max_event_size`, 8 MiB by default",
    );
    table.set_some("encoding", encoding(scope, "inputCharset")?);
    scope.unnecessary("decodeErrorPolicy", "bad bytes never stop a file");
    let writes_utf8 = scope.get("deserializer.outputCharset").is_none_or(super::is_utf8);
    scope.lacking_if(!writes_utf8, "deserializer.outputCharset", "events are UTF-8");

    file_header(scope, chain)?;
    scope.lacking_if_on(
        "basenameHeader",
        "the header `file` has the whole path, and no header has just the name",
    );
    scope.unnecessary("basenameHeaderKey", "there is no such header");
    scope.unnecessary("pollDelay", "new files are noticed at once");
    let is_youngest_first =
        scope.get("consumeOrder").is_some_and(|order| order.eq_ignore_ascii_case("youngest"));
    scope.lacking_if(is_youngest_first, "consumeOrder", "the oldest file is read first");
    Ok(table)
}

fn choose_files(scope: &Scope, table: &mut Table) -> Result<(), Refusal> {
    let globs_of =
        |key, note| scope.carry(key, note).map(java::globs).transpose().map_err(|why| Refusal::new(key, why));
    if let Some(Globs { globs, are_exact }) = globs_of("includePattern", "`include`, as a glob")? {
        if !are_exact || globs.is_empty() {
            return Err(Refusal::new("includePattern", "no glob matches just these names"));
        }
        table.set("include", globs);
    }
    if let Some(found) = globs_of("ignorePattern", "`exclude`, as a glob")? {
        if !found.are_exact {
            scope.unsupported("ignorePattern", found.excess());
        }
        table.set_some("exclude", (!found.globs.is_empty()).then_some(found.globs));
    }
    Ok(())
}

fn when_done(scope: &Scope, table: &mut Table) -> Result<(), Refusal> {
    let is = |key, value: &str| scope.get(key).is_some_and(|written| written.eq_ignore_ascii_case(value));
    scope.carry("deletePolicy", "`when_done`");
    scope.unnecessary("trackingPolicy", "a finished file is renamed or deleted");
    scope.unnecessary(
        "trackerDir",
        "positions are under `data_dir`; a file that Flume left half read is read again",
    );
    if is("deletePolicy", "immediate") {
        table.set("when_done", "delete");
    } else if is("trackingPolicy", "tracker_dir") {
        let why = "finished files cannot be left as they are, as they can with a `tail` source";
        return Err(Refusal::new("trackingPolicy", why));
    }
    let suffix = scope.carry("fileSuffix", "`done_suffix`");
    if suffix.is_some_and(|suffix| suffix.contains(['/', '\0'])) {
        return Err(Refusal::new("fileSuffix", "it cannot be part of a file's name"));
    }
    table.set_some("done_suffix", suffix);
    Ok(())
}
