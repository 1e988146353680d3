//! Flipped bits and worse, in segments and in sled's files.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use logchute_integration_tests::{Verdict, scale};

use super::rig::{AGENT_DATA, COLLECTOR_DATA, Rig, Setup, Side};

fn flip(path: &Path, offset: usize, bit: u8) {
    let mut bytes = fs::read(path).unwrap();
    bytes[offset] ^= 1 << bit;
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_batch_damaged_at_the_collector_is_sent_again() {
    let mut rig = Rig::start(Setup::default());
    rig.stop_publishing();
    let (segment, offset) = rig.build_backlog(COLLECTOR_DATA);
    rig.collector.kill();
    flip(&segment, offset, 0);
    rig.collector.restart();

    assert_eq!(rig.finish().in_any_order(), Verdict::PERFECT);
    assert!(rig.collector.log().contains("are damaged, and were set aside"));
    assert_eq!(rig.files(&format!("{COLLECTOR_DATA}/damaged")).len(), 1);
}

#[test]
fn a_batch_damaged_at_the_agent_costs_only_itself_and_fails_once() {
    let mut rig = Rig::start(Setup::default());
    rig.once().succeeds();
    rig.collector.stop();
    rig.agent.restart();
    let (segment, offset) = rig.build_backlog(AGENT_DATA);
    rig.agent.kill();
    flip(&segment, offset, 7);
    rig.collector.restart();

    let log = rig.once().fails();
    assert!(
        log.contains("are damaged, and were set aside") && log.contains("could not be delivered"),
        "{log}"
    );
    let verdict = rig.verdict();
    assert!(
        (1..=400).contains(&verdict.lost) && Verdict { lost: 0, ..verdict } == Verdict::PERFECT,
        "{verdict:?}"
    );
}

/// Harms the state in one of several ways. Returns false if the way should make no difference.
fn harm_state(rig: &mut Rig, data: &str, way: u64) -> bool {
    let files = rig.files(&format!("{data}/state"));
    let named = |start: &str| {
        files.iter().rfind(|file| file.file_name().unwrap().to_str().unwrap().starts_with(start))
    };
    let db = named("db").unwrap();
    let mut flip_in = |path: &PathBuf| {
        let used: Vec<_> = fs::read(path)
            .unwrap()
            .iter()
            .enumerate()
            .filter(|(_, byte)| **byte != 0)
            .map(|(at, _)| at)
            .collect();
        flip(path, rig.random.choice(used).unwrap(), rig.random.u8(..8));
    };
    match way % 8 {
        0 => {
            // What sled leaves when it fails to open on a full disk.
            fs::write(db.with_file_name("snap.00000000000000FF.generating"), "").unwrap();
            return false;
        }
        1 => flip_in(named("conf").unwrap()),
        2 => flip_in(named("snap").unwrap_or(db)),
        3 => fs::write(db, "").unwrap(),
        4 => fs::remove_dir_all(rig.sandbox.path(data).join("state")).unwrap(),
        _ => flip_in(db),
    }
    true
}

fn a_damaged_state_loses_nothing(side: Side, data: &str) {
    let mut rig = Rig::start(Setup::default());
    for way in 0..scale("LOGCHUTE_DAMAGES", 8) {
        rig.write_for(Duration::from_millis(50));
        rig.process(side).kill();
        let is_harmed = harm_state(&mut rig, data, way);
        let logged = rig.log(side).len();
        rig.process(side).restart();
        rig.flow();
        assert!(is_harmed || !rig.log(side)[logged..].contains("rebuilt"));
    }
    let verdict = rig.finish();
    assert_eq!((verdict.lost, verdict.torn), (0, 0));
    assert!(rig.log(side).contains("events may be delivered twice"));
}

#[test]
fn a_damaged_state_at_the_agent_is_rebuilt_and_loses_nothing() {
    a_damaged_state_loses_nothing(Side::Agent, AGENT_DATA);
}

#[test]
fn a_damaged_state_at_the_collector_is_rebuilt_and_loses_nothing() {
    a_damaged_state_loses_nothing(Side::Collector, COLLECTOR_DATA);
}
