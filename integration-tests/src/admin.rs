//! A process's admin port, as an operator's tools see it.

use std::io::{Read, Write};
use std::net::TcpStream;

use logchute_common::admin::{PartStatus, Status};

use crate::wait::PATIENCE;
use crate::{free_address, wait_for};

pub struct Admin {
    pub address: String,
}

impl Admin {
    pub fn on_a_free_port() -> Self {
        Self { address: free_address() }
    }

    /// For the top of a config.
    pub fn setting(&self) -> String {
        format!("admin.listen = '{}'\n", self.address)
    }

    /// The code and the body, or `None` if nothing answers.
    pub fn get_as(&self, host: &str, path: &str) -> Option<(u16, String)> {
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).ok()?, String::new());
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        write!(stream, "GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n").ok()?;
        stream.read_to_string(&mut answer).ok()?;
        Some((answer.split(' ').nth(1)?.parse().ok()?, answer.split_once("\r\n\r\n")?.1.to_owned()))
    }

    pub fn get(&self, path: &str) -> Option<(u16, String)> {
        self.get_as(&self.address, path)
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, holds: impl Fn(&Status) -> bool) -> Status {
        let status = || Some(serde_json::from_str(&self.get("/status.json")?.1).unwrap());
        wait_for(what, || status().filter(&holds))
    }

    #[track_caller]
    pub fn wait_for_part(&self, name: &str, holds: impl Fn(&PartStatus) -> bool) -> PartStatus {
        let find =
            |status: &Status| status.parts().map(|(_, part)| part).find(|part| part.name == name).cloned();
        let status = self.wait_until(&format!("a change in `{name}`"), |status| {
            find(status).is_some_and(|part| holds(&part))
        });
        find(&status).unwrap()
    }
}

/// The sum of the series on an admin port's `/metrics` whose text starts with `prefix`. There must be one.
#[track_caller]
pub fn metric(admin: &str, prefix: &str) -> f64 {
    let (_, text) = Admin { address: admin.to_owned() }.get("/metrics").expect("the admin port answers");
    let values = text.lines().filter(|line| line.starts_with(prefix)).map(|line| line.rsplit(' ').next());
    values.map(|value| value.unwrap().parse::<f64>().unwrap()).reduce(|a, b| a + b).expect(prefix)
}
