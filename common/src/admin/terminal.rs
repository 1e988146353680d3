//! A [`Status`] as text: the verdict, then what to do, then the flow.

use std::fmt::{self, Display, Formatter};

use super::{PartStatus, Status};
use crate::monitor::{Counter, Problem, Role};
use crate::words::{age, number, printable, size};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const SPARK_POINTS: usize = 15;
/// Of the table's columns, those before this one are words, and those from it on are numbers.
const FIRST_NUMBER: usize = 4;

impl Display for Status {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { program, version, host, .. } = self;
        let uptime = age(self.uptime_seconds);
        line(f, format_args!("{program} {version} on {host}: {}, up {uptime}", self.phase.word()))?;
        line(f, format_args!("{}  {}", self.health.word().to_uppercase(), self.summary))?;
        for (owner, problem) in self.problems() {
            writeln!(f)?;
            line(f, format_args!("{owner}, for {}:", self.ago(problem)))?;
            explain(f, problem)?;
        }
        writeln!(f)?;
        self.table(f)?;
        self.parts().try_for_each(|(role, part)| self.details(f, role, part))
    }
}

impl Status {
    fn table(&self, f: &mut Formatter) -> fmt::Result {
        let heads = ["", "NAME", "TYPE", "STATE", "EVENTS", "EVENTS/S", "BYTES/S", "BEHIND", "OLDEST", ""];
        let mut rows = vec![heads.map(str::to_owned)];
        for (role, part) in self.parts() {
            let flow = |text: String| if role == Role::Channel { String::new() } else { text };
            let lag = |text: String| if part.backlog_bytes == 0 { "-".to_owned() } else { text };
            let last = match &self.channel {
                Some(channel) if role == Role::Channel => {
                    format!("{} of {} used", size(channel.used_bytes), size(channel.capacity_bytes))
                }
                _ => spark(&part.history),
            };
            rows.push([
                role.word().to_owned(),
                flow(part.name.clone()),
                part.kind.clone(),
                part.state.word().to_owned(),
                flow(number(part.total(Counter::Events))),
                flow(number(part.events_per_second.ceil() as u64)),
                flow(size(part.bytes_per_second as u64).to_string()),
                lag(size(part.backlog_bytes).to_string()),
                lag(age(part.backlog_age_seconds)),
                last,
            ]);
        }
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        for [cells @ .., last] in &rows {
            let padded = cells.iter().enumerate().map(|(column, cell)| match width(column) {
                width if column < FIRST_NUMBER => format!("{cell:<width$}  "),
                width => format!("{cell:>width$}  "),
            });
            line(f, format_args!("{}{last}", padded.collect::<String>()))?;
        }
        Ok(())
    }

    fn details(&self, f: &mut Formatter, role: Role, part: &PartStatus) -> fmt::Result {
        let mut facts: Vec<_> = part.note.iter().cloned().chain(part.inputs()).collect();
        facts.extend(part.incidents().map(|(_, text)| text));
        if part.dead_letter_bytes > 0 {
            facts.push(format!("{} of dead letters (see `dead-letters list`)", size(part.dead_letter_bytes)));
        }
        if part.problem_count > part.problems.len() as u64 {
            facts.push(format!("{} problems in all", number(part.problem_count)));
        }
        if facts.is_empty() && part.past_problem().is_none() {
            return Ok(());
        }
        writeln!(f)?;
        line(f, format_args!("{}: {}", part.title(role), facts.join("; ")))?;
        for input in &part.behind {
            let (bytes, waited) = (size(input.bytes).to_string(), age(input.age_seconds));
            line(f, format_args!("  {bytes:>10} {waited:>8}  {}", input.name))?;
        }
        if let Some(problem) = part.past_problem() {
            line(f, format_args!("  last error, {} ago:", self.ago(problem)))?;
            explain(f, problem)?;
        }
        Ok(())
    }
}

fn explain(f: &mut Formatter, problem: &Problem) -> fmt::Result {
    problem.message.lines().try_for_each(|text| line(f, format_args!("    {text}")))?;
    line(f, format_args!("    → {}", problem.advice))
}

fn line(f: &mut Formatter, text: fmt::Arguments) -> fmt::Result {
    writeln!(f, "{}", printable(&text.to_string()).trim_end())
}

fn spark(history: &[f64]) -> String {
    let steps = history.rchunks(history.len().div_ceil(SPARK_POINTS).max(1)).rev();
    let points: Vec<_> = steps.map(|step| step.iter().sum::<f64>() / step.len() as f64).collect();
    let peak = points.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    points.iter().map(|point| BARS[(point / peak * (BARS.len() - 1) as f64).round() as usize]).collect()
}
