//! The real servers that `integration-tests/services` runs. A server that cannot start fails the test.

use std::collections::BTreeMap;
use std::process::Command;

use crate::process::output_of;
use crate::repository;

pub struct Services {
    instance: u32,
    variables: BTreeMap<String, String>,
}

impl Services {
    /// Servers that all tests share. Never disturb them.
    pub fn shared(names: &[&str]) -> Self {
        Self::up(0, names)
    }

    /// Servers that one test may kill, and that stop when it ends. Each such test has its own `instance`.
    pub fn private(instance: u32, names: &[&str]) -> Self {
        Self::up(instance, names)
    }

    fn up(instance: u32, names: &[&str]) -> Self {
        let mut services = Self { instance, variables: BTreeMap::new() };
        // With no names, the script would start its default servers.
        if names.is_empty() {
            return services;
        }
        let printed = String::from_utf8(services.run(&[&["up"], names].concat())).unwrap();
        let pairs = printed.lines().filter_map(|line| line.split_once('='));
        services.variables = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        services
    }

    /// A variable that `services up` printed, such as `KAFKA_BROKERS`.
    pub fn get(&self, name: &str) -> &str {
        &self.variables[name]
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(repository().join("integration-tests/services"));
        command.args(arguments).env("LOGCHUTE_SERVICES_INSTANCE", self.instance.to_string());
        command
    }

    /// Runs a `services` command, which must succeed, and returns its output.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Vec<u8> {
        output_of(&mut self.command(arguments))
    }
}

impl Drop for Services {
    fn drop(&mut self) {
        if self.instance != 0 {
            let _ = self.command(&["down"]).output();
        }
    }
}
