use super::*;

fn format(settings: &str) -> Format {
    #[derive(Deserialize)]
    struct Settings {
        #[serde(default)]
        encoding: Encoding,
        multiline: Option<Multiline>,
        #[serde(default)]
        max_event_size: EventSize,
    }
    let Settings { encoding, multiline, max_event_size } = toml::from_str(settings).unwrap();
    Format { encoding, multiline, max_event_size }
}

fn bodies(block: &Block) -> Vec<String> {
    let lines =
        || block.text.split_inclusive(|&byte| byte == b'\n').map(|line| line.len() as u32 - 1).collect();
    let mut rest = &block.text[..];
    let take = |length| {
        String::from_utf8(rest.split_off(..length as usize + 1).unwrap()[..length as usize].into()).unwrap()
    };
    block.lengths.clone().unwrap_or_else(lines).into_iter().map(take).collect()
}

/// The events of `raw`, which must be the same in whatever pieces it comes.
#[track_caller]
fn events(settings: &str, raw: impl AsRef<[u8]>) -> Vec<String> {
    let format = format(settings);
    let in_pieces = |size| {
        let (mut state, mut rest, mut events) = (CutState::default(), Vec::new(), Vec::new());
        for piece in raw.as_ref().chunks(size).chain([&[][..]]) {
            rest.extend(piece);
            let (block, consumed) = format.cut(&mut state, rest.clone().into(), piece.is_empty());
            rest.drain(..consumed);
            events.extend(bodies(&block));
        }
        events.extend(bodies(&state.close_event()));
        events
    };
    let whole = in_pieces(usize::MAX);
    [1, 2, 3, 7, 50].into_iter().for_each(|size| assert_eq!(in_pieces(size), whole, "in pieces of {size}"));
    whole
}

#[test]
fn marks_and_line_ends_change_nothing() {
    // U+010A and U+0A05 hold the byte of a newline in UTF-16.
    let (text, expected) =
        ("é \u{10a}\u{a05} 😀\r\n\r\na\rb\nlast", ["é \u{10a}\u{a05} 😀", "", "a\rb", "last"]);
    let marked = format!("\u{feff}{text}");
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    assert_eq!(events("", text), expected);
    assert_eq!(events("encoding = 'latin1'", &marked), expected);
    assert_eq!(events("", utf16(&marked, u16::to_le_bytes)), expected);
    assert_eq!(events("", utf16(&marked, u16::to_be_bytes)), expected);
    assert_eq!(events("encoding = 'utf-16be'", utf16(text, u16::to_be_bytes)), expected);
    assert_eq!(events("", "\u{feff}"), [""; 0]);
}

#[test]
fn decodes_legacy_encodings() {
    assert_eq!(events("encoding = 'windows-1252'", b"caf\xe9 \x80\n"), ["café €"]);
    assert_eq!(events("encoding = 'shift_jis'", b"\x93\xfa\x96\x7b\r\n"), ["日本"]);
}

#[test]
fn splits_only_what_is_too_long_and_between_characters() {
    let text = format!("{0}\r\n{0}y\nx{1}\n", "x".repeat(16), "é".repeat(20));
    let expected = [
        "x".repeat(16),
        "x".repeat(16),
        "y".into(),
        format!("x{}", "é".repeat(7)),
        "é".repeat(8),
        "é".repeat(5),
    ];
    assert_eq!(events("max_event_size = 16", text), expected);
}

#[test]
fn a_carriage_return_at_a_split_is_kept() {
    let (first, second) = ("x".repeat(15) + "\r", "y".repeat(10));
    assert_eq!(events("max_event_size = 16", format!("{first}{second}\r\n")), [first, second]);
}

#[test]
fn an_endless_line_does_not_pile_up() {
    let (format, mut state) = (format("max_event_size = 16"), CutState::default());
    let (block, consumed) = format.cut(&mut state, vec![b'x'; 1000].into(), false);
    assert_eq!((bodies(&block), block.splits, consumed), (vec!["x".repeat(16); 62], 62, 992));
}

#[test]
fn a_line_end_that_comes_after_its_line_went_out_is_no_event() {
    let (format, mut state) = (Format::default(), CutState::default());
    assert_eq!(bodies(&format.cut(&mut state, "a".into(), true).0), ["a"]);
    assert_eq!(bodies(&format.cut(&mut state, "\r\n\nb\n".into(), true).0), ["", "b"]);
}

#[test]
fn joins_by_a_start_pattern_up_to_a_size() {
    let settings = r"multiline = { start = '^\d', max_size = 16 }";
    assert_eq!(
        events(settings, "stray\n1\n a\n\n2\n3 long enough\n to split\n"),
        ["stray", "1\n a\n", "2", "3 long enough", " to split"]
    );
}

#[test]
fn presets_keep_traces_whole() {
    let java = [
        "12:00 INFO up",
        "12:01 ERROR failed\njava.lang.IllegalStateException: no\n\tat a.B.c(B.java:1)\nCaused by: java.io.IOException\n\tat d.E.f(E.java:2)\n\t... 3 more",
        "java.lang.OutOfMemoryError\n\tat g.H.i(H.java:3)",
        "Exception in thread \"main\" java.lang.Error: x\n\tat j.K.l(K.java:4)",
        "com.example.Main: done",
    ];
    let trace = "Traceback (most recent call last):\n  File \"a.py\", line 1, in <module>\n    1/0\nZeroDivisionError: division by zero";
    let chained = format!(
        "ERROR:root:failed\n{trace}\n\nDuring handling of the above exception, another exception occurred:\n\n{trace}"
    );
    let python = ["INFO:root:up", &chained, trace, "INFO:root:done"];
    let go = [
        "2027/01/02 listening (port 80)",
        "2027/01/02 http: panic serving: no\ngoroutine 5 [running]:\nnet/http.(*conn).serve(0xc0, {0x1, 0x2})\n\t/go/server.go:1 +0x1\ncreated by net/http.(*Server).Serve in goroutine 1\n\t/go/server.go:2",
        "2027/01/02 served (200)",
        "panic: nil map\n[signal SIGSEGV: segmentation violation]\n\ngoroutine 1 [running]:\nmain.main()\n\t/a/main.go:8 +0x1d\nexit status 2",
        "starting",
    ];
    for (preset, expected) in [("java", &java[..]), ("python", &python), ("go", &go)] {
        assert_eq!(events(&format!("multiline = '{preset}'"), expected.join("\n")), expected);
    }
}

#[test]
fn the_largest_events_fit_in_batches() {
    let text = Bytes::from([&vec![b'x'; MAX_EVENT_BYTES][..], b"\n"].concat().repeat(2));
    for lengths in [None, Some(vec![MAX_EVENT_BYTES as u32; 2])] {
        let blocks = Block { text: text.clone(), lengths, splits: 0 }.into_batch_sized();
        assert_eq!(blocks.iter().map(Block::bytes).collect::<Vec<_>>(), [MAX_EVENT_BYTES + 1; 2]);
    }
}
