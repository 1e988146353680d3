use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use crate::{repository, wait_for, wait_until};

/// `LOGCHUTE_BINARIES` names a folder of binaries to test. Otherwise the debug ones are brought up to date.
static BINARIES: LazyLock<PathBuf> = LazyLock::new(|| {
    std::env::var_os("LOGCHUTE_BINARIES").map(PathBuf::from).unwrap_or_else(|| {
        let mut build = Command::new(env!("CARGO"));
        build.args(["build", "--quiet", "--workspace", "--bins"]).current_dir(repository());
        // What cargo tells a running test would look like a changed environment to build scripts.
        for (name, _) in std::env::vars()
            .filter(|(name, _)| name.starts_with("CARGO_PKG") || name.starts_with("CARGO_MANIFEST"))
        {
            build.env_remove(name);
        }
        assert!(build.status().unwrap().success(), "the binaries do not build");
        repository().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into())).join("debug")
    })
});

/// `role` is `agent` or `collector`.
pub fn binary(role: &str) -> PathBuf {
    BINARIES.join(format!("logchute-{role}"))
}

/// A child process whose output goes to files. It is killed when dropped, and a failing test prints its log.
pub struct Process {
    command: Command,
    child: Child,
    files: PathBuf,
}

impl Process {
    /// Output is appended to `files` with the extensions `out` and `err`.
    pub fn start(mut command: Command, files: &Path) -> Self {
        let append = |extension| {
            File::options().append(true).create(true).open(files.with_extension(extension)).unwrap()
        };
        command.stdin(Stdio::null()).stdout(append("out")).stderr(append("err"));
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self { command, child, files: files.to_owned() }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> Vec<u8> {
        fs::read(self.files.with_extension("out")).unwrap()
    }

    /// Standard error, over all restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.files.with_extension("err")).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        wait_until(&format!("{text:?} in the log"), || {
            let was_running = self.is_running();
            let is_logged = self.log().contains(text);
            assert!(is_logged || was_running, "it exited without logging {text:?}");
            is_logged
        });
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the process to exit", || self.child.try_wait().unwrap())
    }

    /// Waits for exit code 0.
    #[track_caller]
    pub fn succeeds(&mut self) {
        let status = self.wait();
        assert!(status.success(), "it ended with {status}");
    }

    /// Waits for exit code 1 or 2, and returns the log.
    #[track_caller]
    pub fn fails(&mut self) -> String {
        let status = self.wait();
        assert!(matches!(status.code(), Some(1 | 2)), "it ended with {status}");
        self.log()
    }

    /// SIGTERM, which must end in exit code 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        self.succeeds();
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Kills it if it still runs, and starts the same command again.
    pub fn restart(&mut self) {
        self.kill();
        self.child = self.command.spawn().unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- {:?}\n{}", self.command, lines[lines.len().saturating_sub(30)..].join("\n"));
        }
    }
}

/// Runs a tool to its end, and returns its standard output. It must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> Vec<u8> {
    let output = command
        .stdin(Stdio::null())
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// What a running process uses, from `/proc`.
impl Process {
    pub fn resident_bytes(&self) -> u64 {
        self.status_bytes("VmRSS").unwrap()
    }

    pub fn peak_resident_bytes(&self) -> u64 {
        self.status_bytes("VmHWM").unwrap()
    }

    pub fn descriptor_count(&self) -> u64 {
        fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap().count() as u64
    }

    /// A size from its `status` file. `None` once it has exited.
    pub fn status_bytes(&self, key: &str) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).ok()?;
        let kibibytes = status.split_once(&format!("\n{key}:"))?.1.split_whitespace().next()?;
        Some(kibibytes.parse::<u64>().ok()? << 10)
    }
}
