//! Other shippers over the same two hops, each with the settings that were found to be its fastest.

use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use logchute_integration_tests::{Process, Sandbox, Services, free_address, wait_until};

use crate::cost::{Cost, Stopwatch};
use crate::inputs::Input;
use crate::job::output_bytes;

pub fn port(address: &str) -> &str {
    address.rsplit_once(':').unwrap().1
}

pub fn wait_for_listener(address: &str) {
    wait_until("a peer to listen", || TcpStream::connect(address).is_ok());
}

#[derive(Clone, Copy)]
pub struct FluentBit<'a> {
    pub binary: &'a Path,
    /// Disk buffers with `sync full`. Even so it acknowledges before it syncs, and never syncs its output.
    pub durable: bool,
}

impl FluentBit<'_> {
    pub const TO_FILE: &'static str = "name file\npath out\nfile all\nformat template\ntemplate {log}";

    fn start(self, sandbox: &Sandbox, name: &str, input: &str, filter: &str, output: &str) -> Process {
        let (service, buffers) = match self.durable {
            true => (format!("storage.path {name}\nstorage.sync full"), "storage.type filesystem"),
            false => (String::new(), ""),
        };
        let section = |title: &str, keys: String| {
            let keys = keys.lines().filter(|line| !line.is_empty());
            format!("[{title}]\n{}", keys.map(|line| format!("    {line}\n")).collect::<String>())
        };
        let config = [
            section("SERVICE", format!("flush 0.02\nlog_level warn\n{service}")),
            section("INPUT", format!("{input}\n{buffers}")),
            if filter.is_empty() { String::new() } else { section("FILTER", format!("{filter}\nmatch *")) },
            section("OUTPUT", format!("{output}\nmatch *\nworkers 1\nretry_limit no_limits")),
        ];
        sandbox.write(format!("{name}.conf"), config.concat());
        let mut command = Command::new(self.binary);
        command.args(["-c", &format!("{name}.conf")]);
        sandbox.start(command)
    }

    pub fn collector(self, sandbox: &Sandbox, address: &str, output: &str) -> Process {
        std::fs::create_dir_all(sandbox.path("out")).unwrap();
        let input = format!(
            "name forward\nlisten 127.0.0.1\nport {}\nbuffer_chunk_size 4M\nbuffer_max_size 64M",
            port(address)
        );
        let collector = self.start(sandbox, "collector", &input, "", output);
        wait_for_listener(address);
        collector
    }

    /// `extra` is settings for the tail input, and then for a filter.
    pub fn run(
        self,
        input: &Input,
        extra: [&str; 2],
        output: &str,
        is_done: impl Fn(&Sandbox) -> bool,
    ) -> Cost {
        let (sandbox, address) = (Sandbox::new(), free_address());
        let collector = self.collector(&sandbox, &address, output);
        let (buffer, limit) =
            if self.durable { ("1M", "db.sync full") } else { ("256k", "mem_buf_limit 8M") };
        let tail = format!(
            "name tail\npath {}\nread_from_head on\ndb positions.db\ndb.locking on\nbuffer_chunk_size {buffer}\n\
             buffer_max_size {buffer}\nstatic_batch_size 4M\nfile_cache_advise false\n{limit}\n{}",
            input.path.display(),
            extra[0],
        );
        let forward =
            format!("name forward\nhost 127.0.0.1\nport {}\nrequire_ack_response on", port(&address));
        let stopwatch = Stopwatch::start(&[&collector]);
        let agent = self.start(&sandbox, "agent", &tail, extra[1], &forward);
        stopwatch.until(input.lines, &[&agent, &collector], || is_done(&sandbox))
    }

    pub fn to_file(self, input: &Input, extra: [&str; 2], expected_bytes: u64) -> Cost {
        self.run(input, extra, Self::TO_FILE, |sandbox| output_bytes(sandbox) >= expected_bytes)
    }
}

/// Memory queues and RELP.
pub fn rsyslog(binary: &Path, input: &Input) -> Cost {
    let (sandbox, address) = (Sandbox::new(), free_address());
    let (folder, port) = (sandbox.path("").display().to_string(), port(&address));
    let start = |name: &str, config: String| {
        sandbox.write(format!("{name}.conf"), format!("global(workDirectory=\"{folder}\")\n{config}"));
        let mut command = Command::new(binary);
        command.args(["-n", "-iNONE", "-f", &format!("{folder}/{name}.conf")]);
        sandbox.start(command)
    };
    let collector = start(
        "collector",
        format!(
            r#"module(load="imrelp") input(type="imrelp" address="127.0.0.1" port="{port}" ruleset="store")
               template(name="line" type="string" string="%rawmsg%\n")
               ruleset(name="store" queue.type="FixedArray" queue.size="200000" queue.dequeueBatchSize="4096") {{
                 action(type="omfile" file="{folder}/out/all" template="line" ioBufferSize="1m")
               }}"#
        ),
    );
    wait_for_listener(&address);
    let stopwatch = Stopwatch::start(&[&collector]);
    let agent = start(
        "agent",
        format!(
            r#"module(load="omrelp") module(load="imfile") input(type="imfile" file="{}" tag="web" ruleset="send")
               template(name="line" type="string" string="%msg%")
               ruleset(name="send" queue.type="FixedArray" queue.size="200000" queue.dequeueBatchSize="4096"
                       queue.workerThreads="4") {{
                 action(type="omrelp" target="127.0.0.1" port="{port}" windowSize="32768" template="line")
               }}"#,
            input.path.display()
        ),
    );
    stopwatch.until(input.lines, &[&agent, &collector], || output_bytes(&sandbox) >= input.bytes)
}

/// A plain socket between the hops, with no acknowledgements. It writes each line as JSON.
pub fn file_d(binary: &Path, input: &Input) -> Cost {
    let (sandbox, address) = (Sandbox::new(), free_address());
    let start = |name: &str, decoder: &str, input: String, output: String| {
        let batches = "workers_count: 2, batch_size: 1024, batch_flush_timeout: 20ms";
        let config = format!(
            "pipelines:\n  logs:\n    settings: {{ decoder: {decoder}, capacity: 4096, avg_log_size: 512 }}\n    \
             input: {{ {input} }}\n    output: {{ {output}, {batches} }}\n"
        );
        sandbox.write(format!("{name}.yaml"), config);
        let mut command = Command::new(binary);
        command.args(["--http=off", &format!("--config={name}.yaml")]).env("LOG_LEVEL", "error");
        // On two cores, Go's scheduler and collector otherwise take most of its time.
        command.envs([("GOMAXPROCS", "1"), ("GOGC", "1600")]);
        sandbox.start(command)
    };
    let socket = format!("type: socket, address: '{address}'");
    let store = format!("type: file, target_file: '{}'", sandbox.path("out/all.log").display());
    let collector = start("collector", "json", socket.clone(), store);
    wait_for_listener(&address);
    let expected_bytes = input.json_bytes("message");
    std::fs::create_dir(sandbox.path("in")).unwrap();
    std::fs::hard_link(&input.path, sandbox.path("in/access.log")).unwrap();
    let tail = format!("type: file, watching_dir: '{}', offsets_file: offsets", sandbox.path("in").display());

    let stopwatch = Stopwatch::start(&[&collector]);
    let agent = start("agent", "raw", tail, socket);
    stopwatch.until(input.lines, &[&agent, &collector], || output_bytes(&sandbox) >= expected_bytes)
}

/// Memory buffers and large batches, with no end-to-end acknowledgements.
pub fn vector(binary: &Path, input: &Input) -> Cost {
    let (sandbox, address) = (Sandbox::new(), free_address());
    let start = |name: &str, source: String, sink: String| {
        let config = format!(
            "data_dir: .\nsources: {{ in: {{ {source} }} }}\n\
             sinks: {{ out: {{ inputs: [in], buffer: {{ max_events: 50000 }}, {sink} }} }}\n"
        );
        sandbox.write(format!("{name}.yaml"), config);
        let mut command = Command::new(binary);
        command.args(["--quiet", "--config", &format!("{name}.yaml")]);
        sandbox.start(command)
    };
    let store = "type: file, path: out/all, encoding: { codec: text }".to_owned();
    let collector = start("collector", format!("type: vector, address: '{address}'"), store);
    wait_for_listener(&address);
    let tail = format!("type: file, include: [{:?}], max_read_bytes: 1048576", input.path);
    let forward = format!(
        "type: vector, address: 'http://{address}', batch: {{ max_events: 10000, timeout_secs: 0.1 }}, \
         request: {{ concurrency: 8 }}"
    );
    let stopwatch = Stopwatch::start(&[&collector]);
    let agent = start("agent", tail, forward);
    stopwatch.until(input.lines, &[&agent, &collector], || output_bytes(&sandbox) >= input.bytes)
}

/// Memory channels and large batches. The JVMs' start is not timed.
pub fn flume(input: &Input) -> Cost {
    let (sandbox, address, services) = (Sandbox::new(), free_address(), Services::shared(&[]));
    let (folder, port) = (sandbox.path("").display().to_string(), port(&address));
    let start = |name: &str, source: String, sink: String| {
        let prefixed = |prefix: &str, keys: &str| {
            keys.split(' ').map(|key| format!("a.{prefix}{key}\n")).collect::<String>()
        };
        let config = [
            prefixed("", "sources=s channels=c sinks=k sources.s.channels=c sinks.k.channel=c"),
            prefixed("channels.c.", "type=memory capacity=200000 transactionCapacity=10000 byteCapacity=0"),
            prefixed("sources.s.", &source),
            prefixed("sinks.k.", &sink),
        ];
        sandbox.write(format!("{name}.properties"), config.concat());
        let mut command =
            services.command(&["flume", "-n", "a", "-f", &format!("{folder}/{name}.properties")]);
        command.env("FLUME_JAVA_OPTS", "-Xms2g -Xmx2g -XX:TieredStopAtLevel=4");
        sandbox.start(command)
    };
    ["in", "out"].into_iter().for_each(|name| std::fs::create_dir(sandbox.path(name)).unwrap());
    let collector = start(
        "collector",
        format!("type=avro bind=127.0.0.1 port={port}"),
        format!("type=file_roll sink.directory={folder}/out sink.rollInterval=0 sink.batchSize=10000"),
    );
    wait_for_listener(&address);
    let agent = start(
        "agent",
        format!(
            "type=TAILDIR filegroups=g filegroups.g={folder}/in/.* positionFile={folder}/positions.json batchSize=10000 \
             cachePatternMatching=false maxBackoffSleep=10"
        ),
        format!("type=avro hostname=127.0.0.1 port={port} batch-size=10000"),
    );
    wait_until("Flume to start", || sandbox.path("positions.json").exists());
    let stopwatch = Stopwatch::start(&[&agent, &collector]);
    std::fs::hard_link(&input.path, sandbox.path("in/access.log")).unwrap();
    stopwatch.until(input.lines, &[&agent, &collector], || output_bytes(&sandbox) >= input.bytes)
}
