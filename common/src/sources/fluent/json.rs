//! Writes MessagePack straight out as one line of JSON. Every value has a form there, so nothing is lost.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use json_escape_simd::escape_into;

use super::msgpack::{self, Error, Token, token};

/// The most bytes of JSON that one byte of MessagePack can become.
pub const MAX_GROWTH: usize = 16;

/// Writes the next value of `input`, whose depth must have been checked.
pub fn write_value(input: &mut &[u8], out: &mut Vec<u8>) -> Result<(), Error> {
    match token(input)? {
        Token::Text(text) => write_string(text, out),
        Token::Map(pairs) => {
            out.push(b'{');
            for index in 0..pairs {
                if index > 0 {
                    out.push(b',');
                }
                write_key(input, out)?;
                out.push(b':');
                write_value(input, out)?;
            }
            out.push(b'}');
        }
        Token::Array(items) => {
            out.push(b'[');
            for index in 0..items {
                if index > 0 {
                    out.push(b',');
                }
                write_value(input, out)?;
            }
            out.push(b']');
        }
        Token::Nil => out.extend_from_slice(b"null"),
        Token::Bool(truth) => out.extend_from_slice(if truth { b"true" } else { b"false" }),
        Token::Unsigned(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        Token::Signed(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        Token::F32(number) if number.is_finite() => _ = serde_json::to_writer(out, &number),
        Token::F64(number) if number.is_finite() => _ = serde_json::to_writer(out, &number),
        Token::F32(number) => _ = write!(out, "\"{number}\""),
        Token::F64(number) => _ = write!(out, "\"{number}\""),
        Token::Extension(kind, data) => match event_time(kind, data) {
            Some((seconds, nanos @ ..1_000_000_000)) => _ = write!(out, "{seconds}.{nanos:09}"),
            _ => _ = write!(out, r#"{{"ext":{kind},"base64":"{}"}}"#, BASE64_STANDARD.encode(data)),
        },
    }
    Ok(())
}

/// The seconds and nanoseconds of the protocol's own extension type.
#[inline]
pub fn event_time(kind: i8, data: &[u8]) -> Option<(u32, u32)> {
    let both = u64::from_be_bytes(data.try_into().ok().filter(|_| kind == 0)?);
    Some(((both >> 32) as u32, both as u32))
}

#[inline]
fn write_key(input: &mut &[u8], out: &mut Vec<u8>) -> Result<(), Error> {
    let mut after = *input;
    match token(&mut after)? {
        Token::Text(text) => {
            write_string(text, out);
            *input = after;
        }
        // As JSON inside a string, keys within keys would double their escapes at each level.
        Token::Array(_) | Token::Map(_) | Token::Extension(..) => {
            write_string(BASE64_STANDARD.encode(msgpack::value(input)?).as_bytes(), out);
        }
        _ => {
            let start = out.len();
            write_value(input, out)?;
            if out[start] != b'"' {
                out.insert(start, b'"');
                out.push(b'"');
            }
        }
    }
    Ok(())
}

/// A byte that is not UTF-8 becomes `\u0080` to `\u00ff`, a form that no valid character is given.
#[inline]
fn write_string(text: &[u8], out: &mut Vec<u8>) {
    if let Ok(text) = simdutf8::basic::from_utf8(text) {
        return escape_into(text, out);
    }
    out.push(b'"');
    for chunk in text.utf8_chunks() {
        let opening_quote = out.len();
        escape_into(chunk.valid(), out);
        out.remove(opening_quote);
        out.pop();
        chunk.invalid().iter().for_each(|byte| _ = write!(out, "\\u{byte:04x}"));
    }
    out.push(b'"');
}
