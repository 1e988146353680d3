//! The `avro` source and sink, with a real Flume between them and with hand-built frames.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;

use logchute_common::avro::{Deflater, write_frame};
use logchute_common::batch::Headers;
use logchute_integration_tests::avro::{self, calls, read_frame};
use logchute_integration_tests::forward::connect;
use logchute_integration_tests::oracle::lines;
use logchute_integration_tests::process::output_of;
use logchute_integration_tests::{
    Oracle, Process, Sandbox, Verdict, free_address, read_published, repository, wait_until,
};
use serde_json::{Value, json};

const FILES: &str = "[sinks.out]\ntype = 'file'\npath = 'out'\nroll_interval = '100ms'";

/// A collector with an `avro` source. `settings` begin in that source's table.
fn collector(sandbox: &Sandbox, name: &str, settings: &str) -> (Process, String) {
    let address = free_address();
    let settings = format!("[sources.{name}]\ntype = 'avro'\nlisten = '{address}'\n{settings}");
    let mut collector = sandbox.collector(name, &free_address(), &settings);
    collector.wait_for_log(&format!("listening on {address}"));
    (collector, address)
}

/// Flume's settings for an Avro source and sink with a channel between them. `wire` goes to both.
fn flume_relay(name: &str, from: &str, to: &str, wire: &[&str]) -> String {
    let port = |address: &str| format!("port = {}", address.rsplit(':').next().unwrap());
    let (from, to, channels, channel) =
        (port(from), port(to), format!("channels = {name}"), format!("channel = {name}"));
    let parts = [
        ("sources", [&["type = avro", "bind = 127.0.0.1", &from, &channels], wire].concat()),
        ("sinks", [&["type = avro", "hostname = 127.0.0.1", &to, &channel], wire].concat()),
        ("channels", vec!["type = memory", "capacity = 10000"]),
    ];
    parts
        .iter()
        .flat_map(|(kind, keys)| keys.iter().map(move |key| format!("a.{kind}.{name}.{key}\n")))
        .collect()
}

#[test]
fn events_pass_through_flume_plain_deflated_and_over_tls() {
    let sandbox = Sandbox::new();
    sandbox.run("collector", "certs --out . --host 127.0.0.1").succeeds();
    for tool in [
        "openssl pkcs12 -export -in collector.pem -inkey collector.key -out keys.p12 -passout pass:secret",
        "keytool -importcert -noprompt -file ca.pem -keystore trust.jks -storetype JKS -storepass secret",
    ] {
        let words: Vec<_> = tool.split(' ').collect();
        output_of(Command::new(words[0]).args(&words[1..]).current_dir(sandbox.path("")));
    }
    let deflate = "compression-type = deflate";
    let stores = [
        "keystore = keys.p12",
        "keystore-type = PKCS12",
        "keystore-password = secret",
        "truststore = trust.jks",
    ];
    let tls = [&["ssl = true", "truststore-password = secret"][..], &stores].concat();
    let wires = [
        ("plain", &[][..], "none", "", ""),
        ("deflate", &[deflate], "deflate", "", ""),
        (
            "tls",
            &tls,
            "none",
            "tls = { ca = 'ca.pem' }",
            "tls = { cert = 'collector.pem', key = 'collector.key' }",
        ),
    ];

    let mut flume =
        ["sources", "channels", "sinks"].map(|kind| format!("a.{kind} = plain deflate tls\n")).concat();
    let (mut sinks, mut sources, mut relays) = (String::new(), String::new(), Vec::new());
    for (name, wire, compression, client_tls, server_tls) in wires {
        let (from, to, both) =
            (free_address(), free_address(), format!("type = 'avro'\ncompression = '{compression}'"));
        flume += &flume_relay(name, &from, &to, wire);
        sinks += &format!("[sinks.{name}]\n{both}\nhosts = '{from}'\n{client_tls}\n");
        sources += &format!(
            "[sources.{name}]\n{both}\nlisten = '{to}'\nheaders = {{ wire = '{name}' }}\n{server_tls}\n"
        );
        relays.push(from);
    }
    let files = FILES.replace("'out'", "'out/%{wire}'");
    let last = sandbox.collector("last", &free_address(), &format!("{sources}{files}\nformat = 'json'"));
    sandbox.write("flume.conf", flume);
    let mut command = Command::new(repository().join("integration-tests/services"));
    command.args(["flume", "-n", "a", "-f", "flume.conf"]);
    let _flume = sandbox.start(command);
    wait_until("Flume", || relays.iter().all(|relay| connect(relay).is_ok()));

    let (_first, address) = collector(&sandbox, "first", &sinks);
    // The long line makes Flume write a frame of many buffers.
    let text = [lines("a", 0..1999), vec![b'x'; 100_000], vec![b'\n']].concat();
    let headers = [("host", "wéb1"), ("timestamp", "1700000000250")];
    avro::send(&address, &calls(&text, &headers.into(), 2000), 1).unwrap();
    for (name, ..) in wires {
        let published = || String::from_utf8(read_published(&sandbox.path("out").join(name))).unwrap();
        wait_until(name, || published().lines().count() == 2000);
        for (event, line) in published().lines().zip(str::from_utf8(&text).unwrap().lines()) {
            let headers = json!({ "host": "wéb1", "source": "first", "wire": name });
            let expected = json!({ "time": "2023-11-14T22:13:20.250Z", "headers": headers, "message": line });
            assert_eq!(serde_json::from_str::<Value>(event).unwrap(), expected);
        }
    }
    assert!(!last.log().contains("refused"));
}

#[test]
fn a_host_that_turns_events_away_is_left_and_nothing_is_repeated() {
    let (sandbox, full_address) = (Sandbox::new(), free_address());
    let full = TcpListener::bind(&full_address).unwrap();
    let (_standby, standby) = collector(&sandbox, "standby", FILES);
    let sink = format!(
        "[sinks.flume]\ntype = 'avro'\nhosts = ['{full_address}', '{}']\nstandby = ['{standby}']",
        free_address()
    );
    let (mut relay, address) = collector(&sandbox, "relay", &sink);
    avro::send(&address, &calls(&lines("a", 0..5000), &Headers::new(), 1000), 5).unwrap();

    // Answers the handshake and twelve calls with OK, and the next with FAILED.
    let (mut stream, mut taken) = (full.accept().unwrap().0, Vec::new());
    for serial in 0..14 {
        let (call, is_ok, mut reply) = (read_frame(&mut stream).unwrap(), serial < 13, Vec::new());
        taken.extend(call.into_iter().filter(|_| is_ok));
        let handshake: &[u8] = if serial == 0 { &[0; 4] } else { &[] };
        write_frame(&mut reply, serial, &[handshake, &[0, 0, if is_ok { 0 } else { 2 }]]);
        stream.write_all(&reply).unwrap();
    }
    relay.wait_for_log("its channel is full");
    let taken = logchute_common::sources::avro::decode(&taken).events[0].text().clone();
    let verdict =
        || Oracle::of("a", 5000).judge(&[&taken[..], &read_published(&sandbox.path("out"))].concat());
    wait_until("the rest", || verdict().lost == 0);
    assert_eq!(verdict(), Verdict::PERFECT);
}

#[test]
fn a_bad_client_is_told_apart_and_closed() {
    let sandbox = Sandbox::new();
    let (mut plain, plain_address) = collector(&sandbox, "plain", FILES);
    let (mut deflated, deflated_address) =
        collector(&sandbox, "deflated", &format!("compression = 'deflate'\n{FILES}"));
    let good = calls(&lines("a", 0..100), &Headers::new(), 100);
    let with_headers = |count: usize| {
        calls(&lines("a", 0..100), &(0..count).map(|n| (n.to_string(), String::new())).collect(), 100)
            .remove(0)
    };
    let deflate = |bytes: &[u8]| Deflater::default().deflate(bytes).unwrap();
    let endless = [&[0, 0, 0, 0, 0, 0, 0, 1, 0x7f, 0, 0, 0][..], &[0; 1 << 20]].concat();
    for (is_deflated, bytes, reason) in [
        (false, deflate(&good[0]), "`compression` is not set"),
        (false, with_headers(100), "more than 64 headers"),
        (false, with_headers(63), "with the source's own headers"),
        (false, b"GET / HTTP/1.1\r\n\r\n".to_vec(), "a message of at least"),
        (true, good[0].clone(), "does not send a deflate stream"),
        (true, deflate(&endless), "a message of at least"),
    ] {
        let (process, address) =
            if is_deflated { (&mut deflated, &deflated_address) } else { (&mut plain, &plain_address) };
        let mut stream = connect(address).unwrap();
        stream.write_all(&bytes).unwrap();
        stream.read_to_end(&mut Vec::new()).unwrap();
        process.wait_for_log(reason);
    }
    avro::send(&plain_address, &good, 1).unwrap();
    plain.stop();
    deflated.stop();
    assert_eq!(Oracle::of("a", 100).judge(&read_published(&sandbox.path("out"))), Verdict::PERFECT);
}
