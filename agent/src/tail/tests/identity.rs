use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

use logchute_common::sources::SourceKind;

use super::{banner, tail};
use crate::testing::{Rig, lines};

#[test]
fn a_new_file_in_the_inode_of_a_deleted_one_is_read_from_its_start() {
    let mut rig = tail("*.log");
    rig.append("a.log", lines(0..10));
    rig.once();
    // Whether a deleted file's inode is given out again is up to the file system; this way it always is.
    rig.sh("mv a.log b.log; : > b.log");
    rig.append("b.log", lines(10..40));
    rig.once();
    rig.sh("rm b.log");
    rig.append("b.log", lines(40..100));
    rig.once();
    rig.expect_finally(&lines(0..100));
}

#[test]
fn files_under_new_inodes_are_not_sent_again() {
    let scripts = [
        "cp -r in new; rm -r in; mv new in",
        "cp in/a.log in/t; mv in/t in/a.log",
        "cp in/a.log in/c.log; rm in/a.log; mv in/c.log in/a.log",
    ];
    for (script, is_running) in scripts.into_iter().flat_map(|script| [(script, true), (script, false)]) {
        println!("{script}, running: {is_running}");
        let mut rig = tail("in/*.log");
        rig.append("in/a.log", lines(0..3));
        rig.append("in/b.log", lines(3..500));
        rig.start();
        rig.wait_until("both files", |rig| rig.events().len() == 500);
        if !is_running {
            rig.stop();
        }
        rig.sh(script);
        rig.append("in/a.log", lines(500..501));
        rig.append("in/b.log", lines(501..502));
        rig.expect_in_any_order(&lines(0..502));
    }
}

#[test]
fn a_short_log_that_is_replaced_again_before_it_is_judged_is_not_sent_again() {
    let mut rig = tail("app.log");
    rig.append("app.log", "one\n");
    rig.once();
    // Links keep the inodes from being used again.
    rig.sh("ln app.log ../first; cp app.log t; mv t app.log; echo two >> app.log");
    rig.start_as(false, |source, inlet, mode| {
        mode.stop.cancel();
        source.run(inlet, mode)
    });
    rig.stop();
    rig.sh("ln app.log ../second; sleep 0.02; cp app.log t; mv t app.log; echo three >> app.log");
    rig.once();
    rig.expect("one\ntwo\nthree\n");
}

#[test]
fn a_copy_in_the_making_by_any_name_does_not_take_the_place_of_a_restored_file() {
    let mut rig = tail("app.log");
    rig.append("app.log", lines(0..100));
    rig.once();
    // The family has this to read first, so the copy is judged before the restored file.
    rig.sh("sleep 0.02");
    rig.append("app.log.1", lines(9_000..100_000));
    rig.sh("ln app.log ../first; cp app.log t; mv t app.log");
    rig.append("app.log", lines(100..9_000));
    rig.append(".new", lines(0..200));
    rig.start();
    rig.expect_in_any_order(&lines(0..100_000));
}

#[test]
fn a_backup_of_a_restored_file_does_not_take_its_place() {
    let mut rig = tail("app.log");
    rig.append("app.log", "one\n");
    rig.once();
    rig.sh("cp app.log t; mv t app.log; sleep 0.02; echo two >> app.log; cp app.log app.log.1");
    rig.once();
    rig.sh("echo three > app.log");
    rig.once();
    rig.expect_finally("one\ntwo\nthree\n");
}

#[test]
fn files_that_begin_alike_are_all_read_whole() {
    let mut rig = tail("*.log");
    rig.append("a.log", banner());
    rig.start();
    rig.expect(&banner());
    rig.append("same.log", banner());
    rig.append("b.log", banner() + "b\n");
    rig.append("c.log", banner() + "c\n");
    rig.append("a.log", "a\n");
    rig.expect_in_any_order(&(banner().repeat(4) + "a\nb\nc\n"));
}

#[test]
fn a_short_generation_that_begins_like_a_deleted_log_is_not_taken_for_its_copy() {
    let mut rig = tail("app.log");
    rig.append("app.log", banner());
    rig.start();
    rig.expect(&banner());
    rig.append("app.log", lines(0..8_000));
    rig.expect(&(banner() + &lines(0..8_000)));
    rig.append("../short", banner() + &lines(8_000..8_010));
    rig.sh(
        "sleep 0.02; touch app.log ../short; touch -r ../short app.log; rm app.log; mv ../short app.log.1",
    );
    rig.expect_in_any_order(&(banner().repeat(2) + &lines(0..8_010)));
}

#[test]
fn only_its_lines_tell_a_short_copy_of_a_truncated_log_from_a_generation_with_its_header() {
    let header = "#Fields: date time method path status\n".repeat(8);
    let log = header.clone() + &lines(0..2_000);
    let cases = ["cat", "gzip -c"].into_iter().flat_map(|copy| [(copy, true), (copy, false)]);
    for ((copy, is_running), own_lines) in cases.flat_map(|case| [(case, 0..3), (case, 2_000..2_003)]) {
        println!("{copy}, running: {is_running}, lines: {own_lines:?}");
        let (mut rig, is_copy) = (tail("app.log"), own_lines.start == 0);
        let short = header.clone() + &lines(own_lines);
        rig.start();
        rig.wait_until("its first commit", |rig| !rig.checkpoints().is_empty());
        // File times are coarse, and a generation must be newer than the pattern.
        rig.sh("sleep 0.02");
        rig.append("app.log", &log);
        rig.expect(&log);
        if !is_running {
            rig.stop();
        }
        rig.append("../short", &short);
        rig.sh(&format!(
            "{copy} ../short > ../copy; touch -r app.log ../copy; : > app.log; mv ../copy app.log.1"
        ));
        rig.once();
        rig.expect_finally(&(log.clone() + if is_copy { "" } else { &short }));
    }
}

#[test]
fn a_later_file_with_the_content_of_a_deleted_one_is_new() {
    let mut rig = tail("*.log");
    rig.append("job1.log", "started\nok\n");
    rig.once();
    rig.sh("rm job1.log");
    rig.once();
    rig.sh("sleep 0.02; printf 'started\\nok\\n' > job2.log");
    rig.once();
    rig.expect_finally("started\nok\nstarted\nok\n");
}

#[test]
fn after_a_power_cut_what_is_left_is_not_sent_again_and_new_lines_are() {
    let line_bytes = lines(0..1).len() as u64;
    for (kept, new) in [(3_001, 0), (3_001, 10), (1, 9_000), (4_999, 9_000)] {
        let mut rig = tail("app.log");
        rig.append("app.log", lines(0..5_000));
        rig.once();
        rig.writer("app.log").set_len(kept * line_bytes).unwrap();
        rig.append("app.log", lines(5_000..5_000 + new));
        rig.once();
        rig.append("app.log", "later\n");
        rig.once();
        rig.expect_finally(&(lines(0..5_000 + new) + "later\n"));
    }
}

#[test]
fn a_power_cut_may_leave_half_a_line_or_nuls() {
    for script in ["truncate -s 4096 app.log", "truncate -s 2400 app.log; truncate -s 24000 app.log"] {
        let mut rig = tail("app.log");
        rig.append("app.log", lines(0..1_000));
        rig.once();
        rig.sh(script);
        rig.once();
        rig.append("app.log", lines(1_000..1_010));
        rig.once();
        rig.expect_finally(&lines(0..1_010));
    }
}

#[test]
fn power_cuts_may_go_back_to_the_same_place_again_and_again() {
    let long_line = "x".repeat(5_000) + "\n";
    for (last_line, nuls) in [("", 0), (&long_line[..], 0), ("", 3_000), ("half a li", 0)] {
        let mut rig = tail("app.log");
        let on_disk = lines(0..5_000) + last_line;
        let mut expected = on_disk.clone() + &lines(5_000..6_000);
        rig.append("app.log", &expected);
        rig.once();
        let file = rig.writer("app.log");
        file.set_len(on_disk.len() as u64).unwrap();
        file.set_len(on_disk.len() as u64 + nuls).unwrap();
        rig.once();
        for first in [6_000, 8_000, 10_000] {
            rig.append("app.log", lines(first..first + 2_000));
            expected += &lines(first..first + 2_000);
            rig.once();
            file.set_len(on_disk.len() as u64 + nuls).unwrap();
        }
        rig.expect_finally(&expected);
    }
}

#[test]
fn a_power_cut_may_go_back_to_the_end_of_a_log_that_was_long_quiet() {
    let mut rig = tail("app.log");
    rig.append("app.log", lines(0..5_000));
    rig.sh("touch -d '1 hour ago' app.log");
    rig.once();
    for first in [5_000, 7_000] {
        rig.writer("app.log").set_len(lines(0..5_000).len() as u64).unwrap();
        rig.append("app.log", lines(first..first + 2_000));
        rig.once();
    }
    rig.expect_finally(&lines(0..9_000));
}

#[test]
fn a_shortened_log_goes_on_at_the_right_line_even_if_it_must_wait_to_be_judged() {
    let mut rig = tail("*.log");
    rig.append("app.log", lines(0..5_000));
    rig.once();
    rig.append("twin.log", lines(0..5_000));
    rig.once();
    // What is left looks like a copy of the twin in the making.
    rig.writer("app.log").set_len(lines(0..3_001).len() as u64).unwrap();
    rig.start();
    for number in 5_000..5_030 {
        rig.append("twin.log", lines(number..number + 1));
        rig.wait_until("the twin's line", |rig| rig.events().len() > 5_000 + number);
    }
    rig.append("app.log", lines(5_030..9_000));
    rig.expect_in_any_order(&(lines(0..5_000) + &lines(0..9_000)));
}

#[test]
fn a_few_nuls_from_a_power_cut_do_not_join_the_next_line() {
    let mut rig = tail("app.log");
    rig.append("app.log", lines(0..1_000));
    rig.once();
    rig.writer("app.log").set_len(lines(0..500).len() as u64).unwrap();
    rig.append("app.log", "\0".repeat(10) + &lines(1_000..2_000));
    rig.once();
    rig.expect_finally(&lines(0..2_000));
}

#[test]
fn a_tiny_file_is_read_at_once_and_not_again_as_it_grows() {
    let mut rig = tail("app.log");
    let mut expected = String::new();
    for round in 0..12 {
        if round % 3 == 0 {
            rig.stop();
            rig.start();
        }
        rig.append("app.log", "a\n");
        expected += "a\n";
        rig.expect(&expected);
    }
    rig.expect_finally(&expected);
}

#[test]
fn nuls_at_the_end_are_waited_out() {
    let mut rig = tail("app.log");
    let file = File::create(rig.path("app.log")).unwrap();
    file.set_len(20_000).unwrap();
    file.write_all_at(b"one\ntw", 0).unwrap();
    rig.start();
    rig.expect("one\n");
    file.write_all_at(b"o\nthree\n", 6).unwrap();
    rig.expect_finally("one\ntwo\nthree\n");
}

#[test]
fn saved_state_stays_bounded_as_files_come_and_go() {
    let mut rig = tail("*.log");
    for round in 0..5 {
        rig.sh("rm -f *.log");
        (round * 400..round * 400 + 400).for_each(|n| rig.append(format!("{n}.log"), lines(n..n + 1)));
        rig.once();
    }
    rig.expect_in_any_order(&lines(0..2_000));
    assert_eq!(rig.checkpoints().keys().filter(|key| key[0] == b'L').count(), 400 + 1024);
}

#[test]
fn goes_on_where_flume_stopped() {
    let mut rig = Rig::new("tail", "paths = ['@/*.log']\ntaildir_positions = '@/positions.json'");
    rig.sh("printf 'old\\nkept\\n' > a.log; printf 'old\\nrotated\\n' > app.log; echo unknown > c.log");
    let entry = |name| {
        let path = rig.path(name);
        format!(r#"{{"inode":{},"pos":4,"file":{path:?}}}"#, path.metadata().unwrap().ino())
    };
    rig.append("positions.json", format!("[{},{}]", entry("a.log"), entry("app.log")));
    rig.logrotate("create");
    rig.append("app.log", "fresh\n");
    rig.expect_in_any_order("kept\nrotated\nfresh\nunknown\n");
    rig.expect_in_any_order("kept\nrotated\nfresh\nunknown\n");
}
