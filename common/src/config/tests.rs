use std::collections::BTreeMap;

use serde::Deserialize;

use super::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Example {
    data_dir: String,
    token: Option<Secret>,
    #[serde(default)]
    sources: BTreeMap<Name, Source>,
}

#[derive(Debug, Deserialize)]
struct Source {
    #[serde(rename = "type")]
    kind: Kind,
    #[serde(default)]
    headers: BTreeMap<String, String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Dial(Dial),
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Dial {
    peers: NonEmpty<Address>,
}

impl Document for Example {
    const TYPED: &[Typed] = &[Typed::SOURCES];

    fn validate(&self) -> Result<(), Invalid> {
        if self.data_dir == "bad" { Err(Invalid::at(&["data_dir"], "not that one")) } else { Ok(()) }
    }
}

const VALID: &str =
    "data_dir = 'é d'\n[sources.web]\ntype = 'dial'\npeers = '[::1]:1'\nheaders = { type = 'a' }";

fn read(text: &str) -> Result<Example, String> {
    parse(text, Some(Path::new("a.toml"))).map_err(|error| error.to_string())
}

#[test]
fn each_fault_is_placed_and_explained() {
    let cases = [
        ("peers =", "pears =", "line 4, `sources.web.pears`: unknown key `pears`; did you mean `peers`?"),
        ("headers", "header", "line 5, `sources.web.header`: unknown key `header`; did you mean `headers`?"),
        ("headers", "bad", "unknown key `bad`; no valid key is close to it (the nearest is `headers`)"),
        ("'dial'", "'dail'", "line 3, `sources.web.type`: unknown value `dail`; did you mean `dial`?"),
        ("type = 'dial'", "", "line 2, `sources.web`: missing key `type`"),
        ("peers = '[::1]:1'", "", "line 2, `sources.web`: missing key `peers`"),
        ("'[::1]:1'", "['a:1',\n'b']", "line 4, `sources.web.peers`: \"b\" is not of the form HOST:PORT"),
        ("data_dir = 'é d'", "", "a.toml: missing key `data_dir`"),
        ("é d", "bad", "line 1, `data_dir`: not that one"),
        (
            "é d",
            "${env:NOT_SET_ANYWHERE}",
            "line 1, `data_dir`: the environment variable NOT_SET_ANYWHERE is not set",
        ),
        ("'dial'", "“dial”", "replace the curly quotes"),
    ];
    for (old, new, expected) in cases {
        let message = read(&VALID.replace(old, new)).unwrap_err();
        assert!(message.starts_with("a.toml") && message.contains(expected), "{message}");
    }
}

#[test]
fn a_file_reads_the_same_however_an_editor_saved_it() {
    let windows = format!("\u{feff}{}", VALID.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    for bytes in [VALID.into(), windows.into_bytes(), utf16] {
        std::fs::write(&file, bytes).unwrap();
        let example: Example = load(file.path()).unwrap();
        let Source { kind: Kind::Dial(dial), headers } = example.sources.into_values().next().unwrap();
        assert_eq!((&*example.data_dir, &*dial.peers[0].host, &*headers["type"]), ("é d", "::1", "a"));
    }
    std::fs::write(&file, b"\ndata_dir = '\xe9'").unwrap();
    assert!(load::<Example>(file.path()).unwrap_err().to_string().contains("line 2: this is not UTF-8"));
}

#[test]
fn variables_expand_inside_strings_and_secrets_stay_hidden() {
    let example =
        read("data_dir = '${env:CARGO_PKG_NAME} ${env:NOT_SET:-x} $${env:A} ${1}'\ntoken = 'hush'").unwrap();
    assert_eq!(example.data_dir, "logchute-common x ${env:A} ${1}");
    assert!(!format!("{example:?}").contains("hush"));
    assert!(example.token.unwrap().matches(b"hush"));
}

#[test]
fn a_secret_that_lacks_its_quotes_is_not_repeated() {
    for zeros in [0, 15, 20, 34] {
        for end in ["", ".5"] {
            let message =
                read(&format!("data_dir = 'd'\ntoken = 18345{}{end}", "0".repeat(zeros))).unwrap_err();
            assert!(message.contains("line 2, `token`") && !message.contains("8345"), "{message}");
        }
    }
}
