//! A [`Status`] as a page with no script, which the browser reloads by itself.

use std::fmt::{self, Display, Formatter, Write};

use super::{ChannelStatus, PartStatus, Status};
use crate::id::Id;
use crate::monitor::{Counter, Problem};
use crate::words::{age, counted, moment, number, printable, size};

const STYLE: &str = include_str!("page.css");
const REFRESH_SECONDS: u32 = 2;

pub(super) struct Page<'a> {
    pub status: &'a Status,
    /// Lets the style, and nothing else, past the content security policy.
    pub nonce: Id,
    pub is_paused: bool,
}

/// Whatever did not come from this file goes through it.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        printable(self.0).chars().try_for_each(|c| match c {
            '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", c as u32),
            _ => f.write_char(c),
        })
    }
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { status, nonce, is_paused } = self;
        let (program, host, health) = (Text(&status.program), Text(&status.host), status.health.word());
        let (refresh, switch) = match is_paused {
            true => (String::new(), r#"<a href="?">resume</a>"#),
            false => (
                format!(r#"<meta http-equiv="refresh" content="{REFRESH_SECONDS}">"#),
                r#"<a href="?paused">pause</a>"#,
            ),
        };
        write!(
            f,
            r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
{refresh}<title>{health} · {program} on {host}</title><link rel="icon" href="data:,">
<style nonce="{nonce}">{STYLE}</style></head><body>
<header><h1>{program} <span>on {host}</span></h1>
<nav>{} · {} · up {} · <a href="status.json">JSON</a> · <a href="metrics">metrics</a> · {switch}</nav></header>
<section class="verdict {health}" role="status"><p><b>{health}</b> {}</p>"#,
            Text(&status.version),
            status.phase.word(),
            age(status.uptime_seconds),
            Text(&status.summary),
        )?;
        for (owner, problem) in status.problems() {
            write!(
                f,
                r#"<div class="problem"><h3>{} <span>for {}</span></h3>"#,
                Text(&owner),
                status.ago(problem)
            )?;
            explain(f, problem)?;
            f.write_str("</div>")?;
        }
        f.write_str(r#"</section><main><section class="sources"><h2>Sources</h2>"#)?;
        status.sources.iter().try_for_each(|part| self.card(f, part, |f| flow(f, part)))?;
        f.write_str(r#"</section><section class="channel"><h2>Channel</h2>"#)?;
        status.channel.iter().try_for_each(|channel| self.card(f, &channel.part, |f| fill(f, channel)))?;
        f.write_str(r#"</section><section class="sinks"><h2>Sinks</h2>"#)?;
        status.sinks.iter().try_for_each(|part| self.card(f, part, |f| flow(f, part)))?;
        writeln!(f, "</section></main><footer>As of {}</footer></body></html>", moment(status.now_ms))
    }
}

impl Page<'_> {
    fn card(
        &self,
        f: &mut Formatter,
        part: &PartStatus,
        top: impl Fn(&mut Formatter) -> fmt::Result,
    ) -> fmt::Result {
        let (name, kind, state) = (Text(&part.name), Text(&part.kind), part.state.word());
        write!(f, r#"<article class="{state}"><h3>{name} <span>{kind}</span><b>{state}</b></h3>"#)?;
        top(f)?;
        match part.backlog_bytes {
            0 => f.write_str("<p>Up to date")?,
            bytes => write!(
                f,
                "<p><strong>{}</strong> behind, oldest <strong>{}</strong>",
                size(bytes),
                age(part.backlog_age_seconds)
            )?,
        }
        part.note
            .iter()
            .chain(&part.inputs())
            .try_for_each(|note| write!(f, " <span>· {}</span>", Text(note)))?;
        f.write_str("</p><table>")?;
        for input in &part.behind {
            let (bytes, waited) = (size(input.bytes), age(input.age_seconds));
            write!(f, "<tr><th>{}</th><td>{bytes}</td><td>{waited}</td></tr>", Text(&input.name))?;
        }
        f.write_str("</table><ul>")?;
        for (counter, text) in part.incidents() {
            let is_routine = matches!(counter, Counter::Filtered | Counter::Retries);
            write!(f, r#"<li class="{}">{text}</li>"#, if is_routine { "routine" } else { "notable" })?;
        }
        if part.dead_letter_bytes > 0 {
            write!(f, r#"<li class="notable">{} of dead letters</li>"#, size(part.dead_letter_bytes))?;
        }
        if part.problem_count > part.problems.len() as u64 {
            write!(f, r#"<li class="notable">{}</li>"#, counted(part.problem_count, "problem"))?;
        }
        f.write_str("</ul>")?;
        if let Some(problem) = part.past_problem() {
            write!(f, r#"<div class="past"><h4>Last error, {} ago</h4>"#, self.status.ago(problem))?;
            explain(f, problem)?;
            f.write_str("</div>")?;
        }
        f.write_str("</article>")
    }
}

fn explain(f: &mut Formatter, problem: &Problem) -> fmt::Result {
    f.write_str("<pre>")?;
    problem.message.lines().try_for_each(|line| writeln!(f, "{}", Text(line)))?;
    write!(f, r#"</pre><p class="advice">{}</p>"#, Text(&problem.advice))
}

fn flow(f: &mut Formatter, part: &PartStatus) -> fmt::Result {
    write!(
        f,
        r#"<p class="figure"><strong>{}</strong> events/s <span>{}/s · {} in all</span></p>"#,
        number(part.events_per_second.ceil() as u64),
        size(part.bytes_per_second as u64),
        number(part.total(Counter::Events)),
    )?;
    let peak = part.history.iter().copied().fold(0.0, f64::max);
    let mut line = String::new();
    for (step, rate) in part.history.iter().enumerate() {
        write!(line, "{step},{:.1} ", 100.0 - 94.0 * rate / peak.max(1.0))?;
    }
    let width = part.history.len().max(2) - 1;
    write!(
        f,
        r#"<svg class="chart" viewBox="0 0 {width} 102" preserveAspectRatio="none" role="img" aria-label="Events per second"><polygon points="0,102 {line}{width},102"/><polyline points="{line}"/></svg>
<p class="axis"><span>last {}</span><span>peak {}/s</span></p>"#,
        age(part.history_seconds),
        number(peak.ceil() as u64),
    )
}

fn fill(f: &mut Formatter, channel: &ChannelStatus) -> fmt::Result {
    let percent = (100.0 * channel.used_bytes as f64 / channel.capacity_bytes as f64).min(100.0);
    write!(
        f,
        r#"<svg class="ring" viewBox="0 0 40 40" role="img" aria-label="{percent:.0}% used"><circle cx="20" cy="20" r="17"/>
<circle class="used" cx="20" cy="20" r="17" pathLength="100" stroke-dasharray="{percent:.1} 100" transform="rotate(-90 20 20)"/>
<text x="20" y="23">{percent:.0}%</text></svg><p><strong>{}</strong> of {}</p>"#,
        size(channel.used_bytes),
        size(channel.capacity_bytes),
    )
}
