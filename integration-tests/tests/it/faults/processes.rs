//! Kills, freezes, cut and silent connections, and clocks that jump.

use std::process::Command;
use std::time::Duration;

use logchute_common::time::now_ms;
use logchute_integration_tests::process::output_of;
use logchute_integration_tests::{Sandbox, Verdict, scale};

use super::rig::{Rig, Setup, Side};

#[test]
fn kills_at_any_moment_lose_and_repeat_nothing() {
    let mut rig = Rig::start(Setup::default());
    let kills = scale("LOGCHUTE_KILLS", 30);
    for _ in 0..kills {
        rig.await_next_fault();
        let side = rig.any_side();
        rig.process(side).restart();
    }
    let verdict = rig.finish();
    println!("{kills} kills, {} lines: {verdict:?}", rig.oracle().total());
    assert_eq!(verdict, Verdict::PERFECT);
}

#[test]
fn frozen_processes_and_cut_connections_lose_and_repeat_nothing() {
    let mut rig = Rig::start(Setup::default());
    for _ in 0..8 {
        let side = rig.any_side();
        rig.freeze(side, Duration::from_millis(150));
        // What piled up is now on its way.
        rig.cable.cut();
        rig.await_next_fault();
    }
    assert_eq!(rig.finish(), Verdict::PERFECT);
}

#[test]
fn a_silent_connection_is_given_up_and_settled() {
    let mut rig = Rig::start(Setup::default());
    let connections = rig.cable.connections();
    rig.cable.silence();
    rig.write_until("the agent to dial again", |rig| rig.cable.connections() > connections);
    rig.flow();
    assert!(rig.agent.log().contains("no answer within"));
    assert_eq!(rig.finish(), Verdict::PERFECT);
}

#[test]
fn clock_jumps_change_neither_the_lines_nor_their_order() {
    let clock = Sandbox::new();
    let shift_clock = |seconds: i64| {
        clock.write("next", seconds.to_string());
        std::fs::rename(clock.path("next"), clock.path("shift")).unwrap();
    };
    let (source, library) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/shifted_clock.rs"), clock.path("clock.so"));
    output_of(
        Command::new("rustc").args(["--edition=2024", "--crate-type=cdylib", source, "-o"]).arg(&library),
    );
    let environment = vec![
        ("LD_PRELOAD", library.display().to_string()),
        ("CLOCK_SHIFT_FILE", clock.path("shift").display().to_string()),
    ];
    let mut rig = Rig::start(Setup { environment, ..Setup::default() });
    let (day, new_year_2001) = (86_400, 978_307_200);
    for seconds in [-3600, 45 * day, new_year_2001 - now_ms() / 1000, 3650 * day, 0] {
        shift_clock(seconds);
        rig.flow();
        for side in [Side::Collector, Side::Agent] {
            rig.process(side).restart();
            rig.flow();
        }
    }
    assert!(rig.collector.log().contains("2001-01-01"), "the clock never jumped");
    assert_eq!(rig.finish(), Verdict::PERFECT);
}
