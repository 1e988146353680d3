//! The Prometheus text format. Labels come only from the config, never from files, agents or events.

use std::fmt::{self, Display, Formatter};

use super::{Activity, PartStatus, Phase, Status};
use crate::monitor::Counter;

pub(super) struct Metrics<'a>(pub &'a Status);

impl Display for Metrics<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let status = self.0;
        describe(f, "build_info", "The program and its version.")?;
        writeln!(
            f,
            "logchute_build_info{{program=\"{}\",version=\"{}\"}} 1",
            status.program, status.version
        )?;

        let mut single = |name, help, value: u64| {
            describe(f, name, help)?;
            writeln!(f, "logchute_{name} {value}")
        };
        single("uptime_seconds", "Time since the process started.", status.uptime_seconds)?;
        single("ready", "1 while the pipeline runs.", (status.phase == Phase::Running).into())?;
        single("reloads_total", "Reloads that restarted the pipeline.", status.reloads)?;
        single("reload_failed", "1 if the last reload failed.", status.reload_problem.is_some().into())?;
        if let Some(channel) = &status.channel {
            single("channel_used_bytes", "What the channel holds.", channel.used_bytes)?;
            single("channel_capacity_bytes", "The channel's max_size.", channel.capacity_bytes)?;
            single("channel_full", "1 while sources wait for room.", channel.is_full.into())?;
        }

        let mut by_part = |name, help, value: &dyn Fn(&PartStatus) -> u64| {
            describe(f, name, help)?;
            status.parts().try_for_each(|(role, part)| {
                let role = role.word();
                // A name has no character that would need escaping.
                let labels = format_args!("role=\"{role}\",name=\"{}\",type=\"{}\"", part.name, part.kind);
                writeln!(f, "logchute_{name}{{{labels}}} {}", value(part))
            })
        };
        for counter in Counter::ALL {
            let (name, help) = name_and_help(counter);
            by_part(name, help, &|part| part.total(counter))?;
        }
        by_part("stalled", "1 while delivery is stalled here.", &|part| {
            (part.state == Activity::Stalled).into()
        })?;
        by_part("problems", "Problems that stand.", &|part| part.problem_count)?;
        by_part("backlog_bytes", "Yet to be read by a source or delivered by a sink.", &|part| {
            part.backlog_bytes
        })?;
        by_part("backlog_age_seconds", "How long the oldest of that has waited.", &|part| {
            part.backlog_age_seconds
        })?;
        by_part("dead_letter_bytes", "Disk taken by a sink's dead letters.", &|part| part.dead_letter_bytes)?;
        by_part("inputs", "Files or agents that a source follows.", &|part| part.input_count)?;
        by_part("inputs_behind", "Files or agents with a backlog.", &|part| part.behind_count)
    }
}

fn describe(f: &mut Formatter, name: &str, help: &str) -> fmt::Result {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    writeln!(f, "# HELP logchute_{name} {help}\n# TYPE logchute_{name} {kind}")
}

fn name_and_help(counter: Counter) -> (&'static str, &'static str) {
    match counter {
        Counter::Events => {
            ("events_total", "Events committed: to the channel by a source, onward by a sink.")
        }
        Counter::Bytes => ("bytes_total", "The uncompressed size of those events."),
        Counter::Filtered => ("filtered_events_total", "Events dropped by a filter."),
        Counter::UnparsedTimes => ("unparsed_time_events_total", "Events whose time could not be read."),
        Counter::AlteredHeaders => ("altered_header_events_total", "Events with a header cut or left out."),
        Counter::Split => ("split_events_total", "Events cut in pieces for their size."),
        Counter::LostBytes => ("lost_bytes_total", "Bytes destroyed before they could be read or delivered."),
        Counter::MissedBytes => ("missed_bytes_total", "Channel bytes that an optional sink skipped."),
        Counter::DeadLettered => ("dead_lettered_events_total", "Events put in the dead letters."),
        Counter::PossibleDuplicates => ("possible_duplicate_events_total", "Events sent again in doubt."),
        Counter::Refused => ("refusals_total", "Connections and messages turned away."),
        Counter::Retries => ("retries_total", "Failed attempts that are tried again."),
    }
}
