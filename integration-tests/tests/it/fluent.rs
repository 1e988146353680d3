//! The `fluent` source, with Fluentd's Python logger and with hand-built messages.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::process::Command;

use logchute_integration_tests::forward::{self, Chunk, Mode, chunks, connect, entries};
use logchute_integration_tests::oracle::lines;
use logchute_integration_tests::process::{Signal, output_of};
use logchute_integration_tests::{
    Oracle, Process, Sandbox, Verdict, free_address, read_published, wait_until,
};
use serde_json::{Value, json};

use crate::operator::{Site, file_sink};

const LINES: &str = "field = 'log'";

/// A collector with one `fluent` source and one file sink, which writes to `out`.
fn collector(sandbox: &Sandbox, source: &str, sink: &str) -> (Process, String) {
    let address = free_address();
    let settings = format!(
        "[sources.apps]\ntype = 'fluent'\nlisten = '{address}'\n{source}\n[sinks.out]\ntype = 'file'\npath = 'out'\n{sink}"
    );
    let mut collector = sandbox.collector("collector", &free_address(), &settings);
    collector.wait_for_log(&format!("listening on {address}"));
    (collector, address)
}

fn python(program: &str, address: &str, sandbox: &Sandbox) -> String {
    let mut command = Command::new("/usr/bin/python3");
    command.args(["-c", program]).args(address.split(':')).current_dir(sandbox.path(""));
    String::from_utf8(output_of(&mut command)).unwrap()
}

fn verdict(sandbox: &Sandbox, oracle: &Oracle) -> Verdict {
    oracle.judge(&read_published(&sandbox.path("out")))
}

#[test]
fn the_python_logger_delivers_through_an_agent() {
    let (sandbox, listen, address) = (Sandbox::new(), free_address(), free_address());
    let sink = "[sinks.out]\ntype = 'file'\npath = 'out'\nformat = 'json'\nroll_interval = '100ms'";
    let _collector = sandbox.collector("collector", &listen, sink);
    let settings =
        format!("[forward]\ncollectors = '{listen}'\n[sources.apps]\ntype = 'fluent'\nlisten = '{address}'");
    let refusal = sandbox.agent_once("agent", &settings).fails();
    assert!(refusal.contains("run it without --once"), "{refusal}");
    let mut agent = sandbox.agent("agent", &settings);
    agent.wait_for_log(&format!("listening on {address}"));

    let program = "import sys; from fluent import sender; \
        s = sender.FluentSender('app', sys.argv[1], int(sys.argv[2]), timeout=120, nanosecond_precision=True); \
        assert all(s.emit_with_time('web', 1700000000.25 if n % 2 else 1700000000, \
        {'n': n, 'text': 'é\"\\n', 'more': [None, True, -1.5]}) for n in range(5000)); s.close()";
    python(program, &address, &sandbox);
    let published = || String::from_utf8(read_published(&sandbox.path("out"))).unwrap();
    wait_until("the events", || published().lines().count() == 5000);
    for (n, line) in published().lines().enumerate() {
        let event: Value = serde_json::from_str(line).unwrap();
        let record: Value = serde_json::from_str(event["message"].as_str().unwrap()).unwrap();
        assert_eq!(record, json!({ "n": n, "text": "é\"\n", "more": [null, true, -1.5] }));
        assert_eq!(event["headers"]["tag"], "app.web");
        assert_eq!(event["time"], ["2023-11-14T22:13:20.000Z", "2023-11-14T22:13:20.250Z"][n % 2]);
    }
}

#[test]
fn what_is_acknowledged_in_any_mode_survives_a_kill() {
    let sandbox = Sandbox::new();
    let (mut collector, address) = collector(&sandbox, LINES, "");
    let modes = [
        ("a", Mode::Forward, 7),
        ("b", Mode::Packed, 20_000),
        ("c", Mode::Gzip, 500),
        ("d", Mode::Zstd, 9000),
    ];
    std::thread::scope(|scope| {
        for (stream, mode, per_chunk) in modes {
            let (address, chunks) = (&address, chunks(stream, mode, &lines(stream, 0..30_000), per_chunk));
            scope.spawn(move || forward::send(address, &chunks, 200).unwrap());
        }
    });
    collector.restart();
    wait_until("the restart", || connect(&address).is_ok());
    collector.stop();
    assert_eq!(
        verdict(&sandbox, &Oracle(modes.map(|(stream, ..)| (stream.into(), 30_000)).into())),
        Verdict::PERFECT
    );
}

#[test]
fn a_stop_commits_and_acknowledges_what_was_sent() {
    let sandbox = Sandbox::new();
    let (mut collector, address) = collector(&sandbox, LINES, "");
    let chunks = chunks("a", Mode::Forward, &lines("a", 0..1000), 10);
    let (mut stream, mut acks) = (connect(&address).unwrap(), vec![0; chunks[0].ack.len()]);
    stream.write_all(&chunks[0].message).unwrap();
    stream.read_exact(&mut acks).unwrap();

    // Frozen, it finds the rest and the signal at the same moment.
    collector.signal(Signal::STOP);
    stream
        .write_all(&chunks[1..].iter().flat_map(|chunk| chunk.message.clone()).collect::<Vec<_>>())
        .unwrap();
    stream.write_all(&chunks[0].message[..100]).unwrap();
    collector.signal(Signal::TERM);
    collector.signal(Signal::CONT);
    stream.read_to_end(&mut acks).unwrap();
    collector.succeeds();
    assert!(acks.into_iter().eq(chunks.into_iter().flat_map(|chunk| chunk.ack)));
    assert_eq!(verdict(&sandbox, &Oracle::of("a", 1000)), Verdict::PERFECT);
    assert!(!collector.log().contains("refused"));
}

#[test]
fn bad_input_closes_only_its_own_connection_and_a_retry_is_exact() {
    let (sandbox, admin) = (Sandbox::new(), free_address());
    let (mut collector, address) = collector(&sandbox, LINES, &format!("[admin]\nlisten = '{admin}'"));
    let text = lines("a", 0..20_000);
    let good = entries(&text.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>(), 1);
    let chunk = |mode, entries: &[u8]| Chunk::new("a", mode, entries, 20_000, 0);
    let whole = chunk(Mode::Forward, &good);
    let bomb = zstd::encode_all(&entries(&[&[b'x'; 100_000]], 1).repeat(100)[..], 1).unwrap().repeat(450);
    let mut bystander = connect(&address).unwrap();
    bystander.write_all(&whole.message[..1000]).unwrap();

    let cases = [
        (whole.message[..whole.message.len() - 1].to_vec(), "bytes into a message"),
        (chunk(Mode::Packed, &[&good[..], b"\x01"].concat()).message, "an entry is not an array"),
        (chunk(Mode::Gzip, &good[..good.len() - 1]).message, "end in the middle"),
        (chunk(Mode::Packed, &[&b"\x92\x01"[..], &[0x91; 1 << 20]].concat()).message, "nested deeper"),
        (chunk(Mode::Packed, &bomb).message, "decompresses to more than"),
        (b"\x92\xa1a\xdb\xff\xff\xff\xff".to_vec(), "a message of at least"),
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "not with a MessagePack array"),
    ];
    for (bytes, reason) in &cases {
        let mut stream = connect(&address).unwrap();
        stream.write_all(bytes).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0, "{reason}");
        collector.wait_for_log(reason);
    }
    bystander.write_all(&whole.message[1000..]).unwrap();
    bystander.read_exact(&mut whole.ack.clone()).unwrap();

    let mut status = sandbox.run("collector", &format!("status --json --admin {admin}"));
    status.wait();
    let status: Value = serde_json::from_slice(&status.stdout()).unwrap();
    let source =
        status["sources"].as_array().unwrap().iter().find(|source| source["name"] == "apps").unwrap();
    assert_eq!(source["counters"]["refused"], cases.len(), "{source}");
    assert!(collector.peak_resident_bytes() < 128 << 20);
    collector.stop();
    assert_eq!(verdict(&sandbox, &Oracle::of("a", 20_000)), Verdict::PERFECT);
}

#[test]
fn the_largest_chunks_take_turns_in_memory() {
    let sandbox = Sandbox::new();
    let (mut collector, address) = collector(&sandbox, LINES, "compression = 'zstd'");
    let (line, count) = ([b'x'; 65_000], 4120);
    let huge = [Chunk::new("a", Mode::Packed, &entries(&[&line], 1).repeat(count), count, 0)];
    assert!(huge[0].message.len() > 255 << 20);
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| forward::send(&address, &huge, 1).unwrap());
        }
    });
    assert!(collector.peak_resident_bytes() < 400 << 20);
    collector.stop();
    let published = read_published(&sandbox.path("out"));
    assert_eq!(published.len(), 2 * count * (line.len() + 1));
    assert!(published.chunks(line.len() + 1).all(|event| event.strip_suffix(b"\n") == Some(&line)));
}

#[test]
fn tls_and_the_shared_key_keep_strangers_out() {
    let sandbox = Sandbox::new();
    sandbox.run("collector", "certs --out . --host 127.0.0.1").succeeds();
    let source =
        "field = 'log'\nshared_key = 'sesame'\ntls = { cert = 'collector.pem', key = 'collector.key' }";
    let (mut collector, address) = collector(&sandbox, source, "");
    let client = |key: &str| {
        let program = format!(
            "import sys, socket, ssl, hashlib, msgpack; host = sys.argv[1]; \
            s = ssl.create_default_context(cafile='ca.pem').wrap_socket(socket.create_connection((host, sys.argv[2])), server_hostname=host); \
            replies = msgpack.Unpacker(s.makefile('rb', 0)); nonce = next(replies)[1]['nonce']; \
            sign = lambda name: hashlib.sha512(b'salt' + name.encode() + nonce + b'{key}').hexdigest(); \
            s.sendall(msgpack.packb(['PING', 'web1', 'salt', sign('web1'), '', '']) + msgpack.packb(['t', 1, {{'log': '{key}'}}, {{'chunk': 'c'}}])); \
            pong = next(replies); print(pong[1], pong[2], pong[4] == sign(pong[3]), next(replies, None))"
        );
        python(&program, &address, &sandbox)
    };
    assert_eq!(client("sesame"), "True  True {'ack': 'c'}\n");
    assert_eq!(client("barley"), "False shared_key mismatch False None\n");
    collector.wait_for_log("its shared key is wrong");
    assert!(forward::send(&address, &chunks("a", Mode::Forward, b"plain\n", 1), 1).is_err());
    collector.wait_for_log("the TLS handshake failed");
    collector.stop();
    assert_eq!(read_published(&sandbox.path("out")), b"sesame\n");
}

#[test]
fn a_client_cannot_skip_the_handshake() {
    let sandbox = Sandbox::new();
    let (mut collector, address) = collector(&sandbox, "shared_key = 'sesame'", "");
    drop(connect(&address).unwrap());
    let mut stream = connect(&address).unwrap();
    stream.write_all(&chunks("a", Mode::Forward, b"line\n", 1)[0].message).unwrap();
    collector.wait_for_log("did not begin with the handshake");
    collector.stop();
    assert_eq!(collector.log().matches("refused").count(), 1, "a health check is no refusal");
    assert_eq!(read_published(&sandbox.path("out")), b"");
}

#[test]
fn neither_source_is_open_to_the_network_by_default() {
    let sandbox = Sandbox::new();
    for (role, rest) in
        [("agent", "[forward]\ncollectors = 'localhost:1'"), ("collector", "[sinks.out]\ntype = 'stdout'")]
    {
        for kind in ["fluent", "avro"] {
            let open = format!("{rest}\n[sources.open]\ntype = '{kind}'\nlisten = '0.0.0.0:24224'\n");
            sandbox.configure(role, &open);
            let log = sandbox.run(role, &format!("check --config {role}.toml")).fails();
            assert!(log.contains("open to the whole network"), "{log}");
            sandbox.configure(role, &format!("{open}insecure = true"));
            sandbox.run(role, &format!("check --config {role}.toml")).succeeds();
        }
    }
}

#[test]
fn a_drain_waits_for_what_a_full_channel_has_kept_out() {
    let (site, address) = (Site::new(), free_address());
    site.write("out", "a file where the folder should be");
    let source = format!("[sources.apps]\ntype = 'fluent'\nlisten = '{address}'\n{LINES}\n");
    let mut collector =
        site.start_collector(&format!("channel.max_size = '64KiB'\n{source}{}", file_sink("out", "out")));
    collector.wait_for_log(&format!("listening on {address}"));
    // One message, so that all of it has been read once any of it shows.
    let chunk = chunks("app", Mode::Zstd, lines("a", 0..100_000).as_ref(), 100_000).remove(0);
    let mut stream = connect(&address).unwrap();
    stream.write_all(&chunk.message).unwrap();
    site.collector_admin.wait_for_part("out", |sink| sink.problem_count > 0);

    let mut drain = site.command("collector", "drain");
    collector.wait_for_log("draining");
    std::fs::remove_file(site.path("out")).unwrap();
    let mut replies = Vec::new();
    stream.read_to_end(&mut replies).unwrap();
    assert_eq!(replies, chunk.ack);
    drain.succeeds();
    assert_eq!(verdict(&site, &Oracle::of("a", 100_000)), Verdict::PERFECT);
}
