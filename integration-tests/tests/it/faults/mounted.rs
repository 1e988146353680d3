//! Power cuts and full disks, on file systems of their own. These tests need root.

use std::fs::{self, File};
use std::time::Duration;

use logchute_common::channel::{Changes, DiskStore, State, Store};
use logchute_integration_tests::disk_image::DiskImage;
use logchute_integration_tests::oracle::lines;
use logchute_integration_tests::{Sandbox, Verdict, read_published, scale};

use super::rig::{AGENT_DATA, COLLECTOR_DATA, LOGS, Rig, STORE, Setup, Side, WEB, preload};
use crate::tailing::printing_collector;

#[test]
fn power_cuts_lose_and_repeat_nothing() {
    let mut rig = Rig::start(Setup { disks: &[AGENT_DATA, COLLECTOR_DATA, STORE], ..Setup::default() });
    let outages: [(&[Side], &[&str]); 5] = [
        (&[Side::Agent], &[AGENT_DATA]),
        (&[Side::Collector], &[COLLECTOR_DATA]),
        (&[Side::Collector], &[STORE]),
        (&[Side::Collector], &[COLLECTOR_DATA, STORE]),
        (&[Side::Agent, Side::Collector], &[AGENT_DATA, COLLECTOR_DATA, STORE]),
    ];
    let cuts = scale("LOGCHUTE_POWER_CUTS", 10);
    for &(sides, disks) in outages.iter().cycle().take(cuts as usize) {
        rig.await_next_fault();
        rig.cut_power(sides, disks);
    }
    let verdict = rig.finish();
    println!("{cuts} power cuts, {} lines: {verdict:?}", rig.oracle().total());
    assert_eq!(verdict, Verdict::PERFECT);
    assert!(!(rig.agent.log() + &rig.collector.log()).contains("rebuilt"));
}

/// The logs come back shorter, so the promise covers the lines that they still hold.
#[test]
fn power_cuts_that_shorten_the_logs_lose_and_repeat_nothing_more() {
    let mut rig = Rig::start(Setup { disks: &[WEB], ..Setup::default() });
    let cuts = scale("LOGCHUTE_POWER_CUTS", 10);
    for _ in 0..cuts {
        // Stands for the kernel writing some of a log back.
        let logs = rig.files(LOGS);
        File::open(rig.random.choice(logs).unwrap()).unwrap().sync_data().unwrap();
        rig.await_next_fault();
        rig.cut_power(&[Side::Agent], &[WEB]);
        if rig.random.bool() {
            // The web server is up first, and the logs grow past where the agent was.
            rig.agent.kill();
            rig.write(2000);
            rig.agent.restart();
        }
    }
    assert_exact_for_what_the_logs_hold(rig, cuts);
}

/// The agent keeps hashes of about 400,000 lines, and the kernel lets a log go unsynced for 30 s.
#[test]
fn a_power_cut_long_after_the_logs_were_written_back_repeats_nothing() {
    let mut rig = Rig::start(Setup { disks: &[WEB], ..Setup::default() });
    rig.write(3000);
    rig.disk(WEB).sync();
    while rig.oracle().total() < 420_000 {
        // Under the 50,000 lines a second up to which the agent keeps hashes.
        rig.write(5000);
        rig.write_for(Duration::from_millis(250));
        rig.flow();
    }
    rig.cut_power(&[Side::Agent], &[WEB]);
    rig.write(2000);
    assert_exact_for_what_the_logs_hold(rig, 1);
}

fn assert_exact_for_what_the_logs_hold(mut rig: Rig, cuts: u64) {
    let (verdict, logs) = (rig.finish(), read_published(&rig.sandbox.path(LOGS)));
    let in_logs = rig.oracle().judge(&logs);
    let nowhere = rig.oracle().judge(&[rig.output(), logs].concat()).lost;
    println!(
        "{cuts} power cuts, {} lines; the logs: {in_logs:?}; delivered: {verdict:?}",
        rig.oracle().total()
    );
    assert_eq!((verdict.lost - nowhere, verdict.duplicated, verdict.reordered), (0, 0, 0));
    assert!(verdict.torn <= in_logs.torn);
}

#[test]
fn a_power_cut_during_the_very_first_start_needs_no_repair() {
    let mut rig = Rig::start(Setup { disks: &[AGENT_DATA, COLLECTOR_DATA], ..Setup::default() });
    for round in 0..scale("LOGCHUTE_POWER_CUTS", 10) {
        let (side, folder) = (Side::Collector, COLLECTOR_DATA);
        rig.once().succeeds();
        rig.process(side).stop();
        for path in rig.sandbox.path(folder).read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path)).unwrap();
        }
        rig.disk(folder).sync();
        rig.process(side).restart();
        let lock = rig.sandbox.path(folder).join("lock");
        logchute_integration_tests::wait_until("the start to begin", || lock.exists());
        std::thread::sleep(Duration::from_micros(rig.random.u64(..1000 << (round % 7))));
        rig.cut_power(&[side], &[folder]);
        rig.agent.restart();
        rig.flow();
    }
    assert_eq!(rig.finish(), Verdict::PERFECT);
}

fn after_delivery_and_a_power_cut(environment: Vec<(&'static str, String)>) -> Verdict {
    let mut rig = Rig::start(Setup { disks: &[COLLECTOR_DATA, STORE], environment, ..Setup::default() });
    rig.collector.stop();
    rig.disk(COLLECTOR_DATA).sync();
    rig.collector.restart();
    rig.write(1000);
    rig.once().succeeds();
    rig.cut_power(&[Side::Collector], &[STORE, COLLECTOR_DATA]);
    rig.finish()
}

#[test]
fn the_oracle_catches_a_collector_that_skips_fsync() {
    assert_eq!(after_delivery_and_a_power_cut(Vec::new()), Verdict::PERFECT);
    let verdict = after_delivery_and_a_power_cut(vec![preload("libeatmydata1", "/libeatmydata.so")]);
    println!("without fsync: {verdict:?}");
    assert!(verdict.lost > 0);
}

#[test]
fn a_spooled_file_is_not_forgotten_while_a_power_cut_could_bring_it_back() {
    let sandbox = Sandbox::new();
    let disk = DiskImage::mount(&sandbox.path("image"), &sandbox.path("in"));
    let (collector, settings) = printing_collector(&sandbox, "type = 'spool'\ndir = 'in'");
    // An archive that is cut short is sent, but not put away.
    let packed = zstd::encode_all(lines("a", 0..100_000).as_slice(), 1).unwrap();
    sandbox.write("in/a.zst", &packed[..packed.len() / 2]);
    disk.sync();
    sandbox.agent_once("agent", &settings).fails();
    assert!(!collector.stdout().is_empty());

    // Stands for an agent that was killed between deleting a file and syncing its folder.
    fs::remove_file(sandbox.path("in/a.zst")).unwrap();
    sandbox.agent_once("agent", &settings).succeeds();
    disk.cut_power();
    disk.restore_power();
    assert!(!sandbox.path("in/a.zst").exists());
}

/// sled alone loses large values and large pages, which it puts in files that it never syncs.
#[test]
fn large_and_numerous_saved_values_survive_power_cuts() {
    let sandbox = Sandbox::new();
    let disk = DiskImage::mount(&sandbox.path("image"), &sandbox.path("disk"));
    let (mut random, mut expected) = (fastrand::Rng::with_seed(0), State::new());
    for (keys, value_bytes) in [(1, 1 << 20), (3000, 100), (60, 10_000), (500, 700), (1, 1), (0, 0)] {
        let store = DiskStore::open(&sandbox.path("disk/data")).unwrap();
        assert!(!store.was_rebuilt() && store.state() == expected);
        for _ in 0..3 {
            let mut changes = Changes::default();
            for key in 0..keys {
                let mut value = vec![0; value_bytes];
                random.fill(&mut value);
                changes.put(format!("key {key:0200}"), value);
            }
            store.save(&changes).unwrap();
            changes.apply_to(&mut expected);
        }
        disk.cut_power();
        // sled panics if it cannot sync as it closes.
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(store)));
        disk.restore_power();
    }
}

#[test]
fn a_disk_that_another_program_fills_and_frees_stops_nothing_for_good() {
    let mut rig = Rig::start(Setup { disks: &[AGENT_DATA, COLLECTOR_DATA, STORE], ..Setup::default() });
    for (side, disk) in
        [(Side::Agent, AGENT_DATA), (Side::Collector, COLLECTOR_DATA), (Side::Collector, STORE)]
    {
        let logged = rig.log(side).len();
        // The other program also takes whatever we give back.
        rig.write_until("a message about the disk", |rig| {
            rig.disk(disk).fill();
            let log = rig.log(side);
            ["is full", "No space left"].iter().any(|message| log[logged..].contains(message))
        });
        for _ in 0..20 {
            rig.disk(disk).fill();
            rig.write_for(Duration::from_millis(30));
        }
        rig.disk(disk).free();
        rig.flow();
    }
    assert_eq!(rig.finish(), Verdict::PERFECT);
}

#[test]
fn a_start_on_a_full_disk_says_so_and_damages_nothing() {
    let mut rig = Rig::start(Setup { disks: &[AGENT_DATA, COLLECTOR_DATA], ..Setup::default() });
    for (side, disk) in [(Side::Agent, AGENT_DATA), (Side::Collector, COLLECTOR_DATA)] {
        rig.process(side).kill();
        rig.disk(disk).fill();
        // The first start lives on the reserve. The second finds that gone too.
        rig.process(side).restart();
        rig.write_until("a message about the disk", |rig| rig.log(side).contains("is full"));
        rig.process(side).kill();
        rig.disk(disk).fill();
        rig.process(side).restart();
        assert!(rig.process(side).fails().contains("its disk is full; free some space"));

        rig.disk(disk).free();
        rig.process(side).restart();
        rig.flow();
    }
    assert_eq!(rig.finish(), Verdict::PERFECT);
}
