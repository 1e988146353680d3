use logchute_common::batch::EventsBuilder;

use super::*;

/// 2024-03-05T07:08:09.123Z, a Tuesday.
const TIME_MS: i64 = 1_709_622_489_123;

fn render(source: &str, time_ms: i64, calendar: &Calendar) -> String {
    let headers = [("type", "a%Y"), ("empty", "")].into();
    source.parse::<Template>().unwrap().render(&headers, time_ms, calendar)
}

fn calendar(zone: &str, round: &str) -> Calendar {
    Calendar { time_zone: zone.to_owned().try_into().unwrap(), round: round.to_owned().try_into().ok() }
}

#[test]
fn escapes_give_what_flume_gives() {
    for (source, expected) in [
        ("%{type}/%{missing}/%{empty:-none}/100%%", "a%Y//none/100%"),
        ("%Y %y %m %d %H %I %M %S %j %p", "2024 24 03 05 07 07 08 09 065 AM"),
        ("%a %A %b %B %D %F %G-%V", "Tue Tuesday Mar March 03/05/24 2024-03-05 2024-10"),
        ("%n %e %k %l %s %t %z", "3 5 7 7 1709622489 1709622489123 +0000"),
    ] {
        assert_eq!(render(source, TIME_MS, &Calendar::default()), expected);
    }
}

#[test]
fn rounding_is_by_the_local_clock_and_spares_milliseconds() {
    assert_eq!(render("%H%M%S %s %t", TIME_MS, &calendar("UTC", "5m")), "070500 1709622300 1709622489123");
    assert_eq!(render("%d %H%M %z", TIME_MS, &calendar("+05:30", "6h")), "05 1200 +0530");
    assert_eq!(render("%d %H%M %z", TIME_MS, &calendar("-08:00", "7m")), "04 2307 -0800");
    for bad in ["0s", "90s", "25h", "500ms", "ten"] {
        assert!(Rounding::try_from(bad.to_owned()).is_err(), "{bad}");
    }
}

#[test]
fn any_time_can_be_rendered() {
    let source = "%Y %y %D %G %V %j %s";
    assert!(render(source, i64::MIN, &calendar("-11:00", "24h")).starts_with("1969 69"));
    assert!(render(source, i64::MAX, &calendar("+14:00", "24h")).starts_with("9999 99"));
}

#[test]
fn mistakes_are_named() {
    for (source, message) in [("a%", "lone"), ("%{a", "not closed"), ("%{}", "name"), ("%Q", "`%Q`")] {
        assert!(source.parse::<Template>().unwrap_err().contains(message), "{source}");
    }
    assert!(Zone::try_from("Mars/Olympus".to_owned()).is_err());
}

#[test]
fn a_batch_renders_as_its_events_do_one_by_one() {
    let (mut builder, mut random) = (EventsBuilder::default(), fastrand::Rng::with_seed(1));
    for _ in 0..500 {
        let headers = [("a", random.u8(..3)), ("b", random.u8(..3))];
        let headers = headers.map(|(name, value)| (name.to_owned(), value.to_string())).into_iter().collect();
        builder.push(b"x", TIME_MS + random.i64(0..HOUR_MS * 2), &headers);
    }
    let (events, calendar) = (builder.finish().remove(0), calendar("+05:45", "10s"));
    for (source, distinct) in [("fixed", 1), ("%{a}", 3), ("%{a}%F", 3), ("%H", 3), ("%S", 6)] {
        let template: Template = source.parse().unwrap();
        let rendered = template.render_all(&events, &calendar);
        assert_eq!(rendered.values.len(), distinct, "{source}");
        for event in events.iter() {
            assert_eq!(*rendered.of(event.index), template.render(event.headers, event.time_ms, &calendar));
        }
    }
}
