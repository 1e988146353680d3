use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use tempfile::TempDir;

use crate::process::{Process, binary};

/// A temporary folder that is the working directory of a test's processes, so tests can use relative paths.
pub struct Sandbox {
    folder: TempDir,
    started: AtomicUsize,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self { folder: TempDir::with_prefix("logchute-").unwrap(), started: AtomicUsize::new(0) }
    }
}

impl Sandbox {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A name that no other test uses, for a topic or a folder on a shared server.
    pub fn unique_name(&self) -> String {
        self.folder.path().file_name().unwrap().to_string_lossy().to_lowercase()
    }

    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        fs::write(self.with_parents(name), contents).unwrap();
    }

    pub fn append(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let mut file = File::options().append(true).create(true).open(self.with_parents(name)).unwrap();
        file.write_all(contents.as_ref()).unwrap();
    }

    fn with_parents(&self, name: impl AsRef<Path>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn start(&self, mut command: Command) -> Process {
        command.current_dir(self.folder.path());
        let number = self.started.fetch_add(1, Ordering::Relaxed);
        Process::start(command, &self.with_parents(format!("processes/{number}")))
    }

    /// Runs `logchute-ROLE` with arguments that are split at spaces.
    pub fn run(&self, role: &str, arguments: &str) -> Process {
        let mut command = Command::new(binary(role));
        command.args(arguments.split_whitespace());
        self.start(command)
    }

    /// Writes `NAME.toml` with the data folder `NAME`, followed by `settings`.
    pub fn configure(&self, name: &str, settings: &str) {
        self.write(format!("{name}.toml"), format!("data_dir = '{name}'\n{settings}"));
    }

    /// Starts a collector on `listen`, and waits until it listens.
    pub fn collector(&self, name: &str, listen: &str, settings: &str) -> Process {
        self.configure(name, &format!("listen = '{listen}'\n{settings}"));
        let mut collector = self.run("collector", &format!("--config {name}.toml"));
        collector.wait_for_log(&format!("listening on {listen}"));
        collector
    }

    pub fn agent(&self, name: &str, settings: &str) -> Process {
        self.configure(name, settings);
        self.run("agent", &format!("--config {name}.toml"))
    }

    pub fn agent_once(&self, name: &str, settings: &str) -> Process {
        self.configure(name, settings);
        self.run("agent", &format!("--config {name}.toml --once"))
    }
}

/// A loopback address that stays this process's, even while nothing listens on it.
pub fn free_address() -> String {
    static CLAIMS: Mutex<Vec<File>> = Mutex::new(Vec::new());
    let claims = std::env::temp_dir().join("logchute-ports");
    fs::create_dir_all(&claims).unwrap();
    // Below the ports of the test services and those that the kernel hands out.
    for port in 10_000..20_000 {
        let (address, claim) =
            (format!("127.0.0.1:{port}"), File::create(claims.join(port.to_string())).unwrap());
        if claim.try_lock().is_ok() && is_bindable(&address) {
            CLAIMS.lock().unwrap().push(claim);
            return address;
        }
    }
    panic!("no port is free");
}

/// Does not listen: a child that another test forks just now would keep the port taken until it runs its program.
fn is_bindable(address: &str) -> bool {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(address.parse().unwrap()).is_ok()
}

/// The files under a folder that are not hidden, sorted by path.
pub fn published_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut visible: Vec<_> =
        entries.filter(|e| !e.file_name().to_string_lossy().starts_with('.')).map(|e| e.path()).collect();
    visible.sort();
    visible
        .into_iter()
        .flat_map(|path| if path.is_dir() { published_files(&path) } else { vec![path] })
        .collect()
}

/// Their contents, decompressed and joined.
pub fn read_published(folder: &Path) -> Vec<u8> {
    let mut text = Vec::new();
    for path in published_files(folder) {
        let file = File::open(&path).unwrap();
        let mut reader: Box<dyn Read> = match path.extension().and_then(|extension| extension.to_str()) {
            Some("gz") => Box::new(flate2::read::MultiGzDecoder::new(file)),
            Some("zst") => Box::new(zstd::Decoder::new(file).unwrap()),
            _ => Box::new(file),
        };
        reader.read_to_end(&mut text).unwrap();
    }
    text
}
