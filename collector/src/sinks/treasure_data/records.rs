//! Events as gzipped MessagePack maps, one after the other.

use std::collections::BTreeSet;
use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use logchute_common::batch::{Event, Headers};
use rmp::encode::{
    write_array_len, write_bool, write_f64, write_map_len, write_nil, write_sint, write_str, write_uint,
};
use serde_json::{Map, Value};

use super::journal::{Import, Mark, mark};
use crate::sinks::Delivery;
use crate::sinks::template::timestamp;

const GZIP_LEVEL: u32 = 2;
/// As in Treasure Data's own Fluentd plugin.
const MAX_COLUMNS: usize = 512;
const TIME: &str = "time";
const MESSAGE: &str = "message";
const MESSAGE_BASE64: &str = "message_base64";

/// The same events always give the same bytes.
pub struct Body {
    gzip: GzEncoder<Vec<u8>>,
    parse_json: bool,
    /// Of the events that it holds.
    pub marks: Vec<Mark>,
    /// The first of them, for the dead letters.
    pub first: Option<(Delivery, usize)>,
}

impl Body {
    pub fn new(parse_json: bool) -> Self {
        let gzip = GzEncoder::new(Vec::new(), Compression::new(GZIP_LEVEL));
        Self { gzip, parse_json, marks: Vec::new(), first: None }
    }

    /// Takes those of the events that belong to the import.
    pub fn add(&mut self, delivery: &Delivery, import: &Import) -> io::Result<()> {
        let mut header_columns = vec![Vec::new(); delivery.events.description().header_sets.len()];
        let mut out = Vec::new();
        for event in delivery.events.iter() {
            let mark = mark(delivery, event.index);
            if !(import.first..=import.last).contains(&mark) {
                continue;
            }
            self.marks.push(mark);
            self.first.get_or_insert_with(|| (delivery.clone(), event.index));
            let fields =
                self.parse_json.then(|| serde_json::from_slice::<Map<_, _>>(event.body).ok()).flatten();
            match fields.filter(|fields| fields.len() + event.headers.len() < MAX_COLUMNS) {
                Some(fields) => push_fields(&mut out, &event, &fields)?,
                None => push_text(&mut out, &event, &mut header_columns[event.header_set])?,
            }
        }
        self.gzip.write_all(&out)
    }

    pub fn finish(&mut self) -> io::Result<Vec<u8>> {
        self.gzip.try_finish()?;
        Ok(std::mem::take(self.gzip.get_mut()))
    }
}

fn push_start(out: &mut Vec<u8>, event: &Event, own_columns: usize) -> io::Result<()> {
    write_map_len(out, (1 + own_columns + event.headers.len()) as u32)?;
    write_str(out, TIME)?;
    write_sint(out, timestamp(event.time_ms).as_second())?;
    Ok(())
}

/// `header_columns` caches the encoding of the event's header set.
fn push_text(out: &mut Vec<u8>, event: &Event, header_columns: &mut Vec<u8>) -> io::Result<()> {
    let text = str::from_utf8(event.body);
    push_start(out, event, if text.is_ok() { 1 } else { 2 })?;
    write_str(out, MESSAGE)?;
    match text {
        Ok(text) => write_str(out, text)?,
        Err(_) => {
            write_str(out, &String::from_utf8_lossy(event.body))?;
            write_str(out, MESSAGE_BASE64)?;
            write_str(out, &BASE64_STANDARD.encode(event.body))?;
        }
    }
    if header_columns.is_empty() && !event.headers.is_empty() {
        push_headers(header_columns, event.headers, [TIME, MESSAGE, MESSAGE_BASE64].map(Into::into).into())?;
    }
    out.write_all(header_columns)
}

fn push_fields(out: &mut Vec<u8>, event: &Event, fields: &Map<String, Value>) -> io::Result<()> {
    push_start(out, event, fields.len())?;
    let mut taken = BTreeSet::from([TIME.to_owned()]);
    for (name, value) in fields {
        push_name(out, name, &mut taken)?;
        push_value(out, value)?;
    }
    push_headers(out, event.headers, taken)
}

fn push_headers(out: &mut Vec<u8>, headers: &Headers, mut taken: BTreeSet<String>) -> io::Result<()> {
    for (name, value) in headers.iter() {
        push_name(out, name, &mut taken)?;
        write_str(out, value)?;
    }
    Ok(())
}

/// A name that is taken or empty gets underscores until it is free, so that no value replaces another.
fn push_name(out: &mut Vec<u8>, name: &str, taken: &mut BTreeSet<String>) -> io::Result<()> {
    let mut name = name.to_owned();
    while name.is_empty() || taken.contains(&name) {
        name.push('_');
    }
    write_str(out, &name)?;
    taken.insert(name);
    Ok(())
}

/// The JSON parser has bounded the depth.
fn push_value(out: &mut Vec<u8>, value: &Value) -> io::Result<()> {
    match value {
        Value::Null => write_nil(out)?,
        Value::Bool(flag) => write_bool(out, *flag)?,
        Value::String(text) => write_str(out, text)?,
        Value::Number(number) => match (number.as_u64(), number.as_i64()) {
            (Some(whole), _) => _ = write_uint(out, whole)?,
            (_, Some(whole)) => _ = write_sint(out, whole)?,
            _ => write_f64(out, number.as_f64().unwrap_or(f64::NAN))?,
        },
        Value::Array(items) => {
            write_array_len(out, items.len() as u32)?;
            items.iter().try_for_each(|item| push_value(out, item))?;
        }
        Value::Object(fields) => {
            write_map_len(out, fields.len() as u32)?;
            for (name, value) in fields {
                write_str(out, name)?;
                push_value(out, value)?;
            }
        }
    }
    Ok(())
}
