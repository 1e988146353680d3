//! Every whole config in the manual and under `deploy/` passes `check`.

use std::fs;
use std::path::Path;
use std::process::Command;

use logchute_integration_tests::process::binary;
use logchute_integration_tests::{Sandbox, published_files, repository};

const ROLES: [&str; 2] = ["agent", "collector"];

/// A fenced `toml` block is a whole config if its first line is `# agent.toml` or `# collector.toml`.
fn examples(page: &str) -> impl Iterator<Item = (&'static str, &str)> {
    page.split("```toml\n").skip(1).filter_map(|rest| {
        let block = rest.split("```").next()?;
        Some((
            ROLES.into_iter().find(|role| block.trim_start().starts_with(&format!("# {role}.toml")))?,
            block,
        ))
    })
}

/// Checks a config beside the files of the `certs` command, with stand-ins for its variables and secrets.
fn fault(sandbox: &Sandbox, role: &str, config: &str) -> Option<String> {
    let mut command = Command::new(binary(role));
    for rest in config.split("${env:").skip(1) {
        match rest.split('}').next().unwrap().split_once(":-") {
            Some((name, _default)) => command.env_remove(name),
            None => command.env(rest.split('}').next().unwrap(), "1-stand-in"),
        };
    }
    command.env("CERTS", sandbox.path("."));
    for rest in config.split("{ file = \"").skip(1) {
        let file = rest.split('"').next().unwrap();
        if Path::new(file).is_relative() && !sandbox.path(file).exists() {
            sandbox.write(file, "a-secret");
        }
    }
    sandbox.write("example.toml", config);
    let output = command.args(["check", "--config"]).arg(sandbox.path("example.toml")).output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

fn sandbox_with_certificates() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("collector", "certs --out . --host localhost").succeeds();
    sandbox
}

#[test]
fn every_example_in_the_manual_is_valid() {
    let (sandbox, mut faults, mut checked) = (sandbox_with_certificates(), Vec::new(), 0);
    let pages =
        [repository().join("README.md")].into_iter().chain(published_files(&repository().join("docs")));
    for page in pages.filter(|path| path.extension().is_some_and(|kind| kind == "md")) {
        for (role, config) in examples(&fs::read_to_string(&page).unwrap()) {
            faults.extend(fault(&sandbox, role, config).map(|fault| format!("{}: {fault}", page.display())));
            checked += 1;
        }
    }
    assert!(checked > 0 && faults.is_empty(), "{checked} examples:\n{}", faults.join("\n"));
}

#[test]
fn every_config_under_deploy_is_valid() {
    let (sandbox, mut faults, mut checked) = (sandbox_with_certificates(), Vec::new(), 0);
    let files = published_files(&repository().join("deploy")).into_iter();
    for file in files.filter(|path| path.extension().is_some_and(|kind| kind == "toml")) {
        let config = fs::read_to_string(&file).unwrap();
        let role = if config.contains("[sinks.") { "collector" } else { "agent" };
        faults.extend(fault(&sandbox, role, &config).map(|fault| format!("{}: {fault}", file.display())));
        checked += 1;
    }
    assert!(checked > 0 && faults.is_empty(), "{checked} configs:\n{}", faults.join("\n"));
}
