use std::collections::BTreeMap;

use logchute_proto::HeaderSet;

use super::*;

fn headers(value: &str) -> Headers {
    Headers::from([("kind", value)])
}

fn flatten(all: &[Events]) -> Vec<(Vec<u8>, i64, Headers)> {
    all.iter().flat_map(Events::iter).map(|e| (e.body.to_vec(), e.time_ms, e.headers.clone())).collect()
}

fn through_the_wire(events: &Events) -> Events {
    Batch::decode(events.seal().encoded().clone()).unwrap().open().unwrap()
}

fn forged(text: &[u8], description: Description) -> Result<Batch, BatchError> {
    Batch::decode(Batch::seal(text, Arc::new(description)).encoded().clone())
}

fn plain(event_count: u32) -> Description {
    Description { event_count, header_sets: vec![Headers::new()], ..Default::default() }
}

#[test]
fn any_events_survive_building_filtering_and_the_wire() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let pushed: Vec<_> = (0..random.usize(1..200))
            .map(|_| {
                let body = (0..random.usize(..9)).map(|_| b"ab\xff\n"[random.usize(..3 + seed as usize % 2)]);
                (body.collect::<Vec<u8>>(), [0, i64::MIN, i64::MAX][random.usize(..=seed as usize % 3)])
            })
            .enumerate()
            .map(|(index, (body, time))| (body, time, headers(&(index as u64 % (seed + 1)).to_string())))
            .collect();
        let mut builder = EventsBuilder::default();
        pushed.iter().for_each(|(body, time, headers)| builder.push(body, *time, headers));
        let events = through_the_wire(&builder.finish()[0]);
        let every_third = through_the_wire(&events.filter(|event| event.index % 3 == 0));
        assert_eq!(flatten(&[events]), pushed, "seed {seed}");
        assert_eq!(flatten(&[every_third]), pushed.into_iter().step_by(3).collect::<Vec<_>>(), "seed {seed}");
    }
}

#[test]
fn the_builder_cuts_before_a_limit() {
    let mut builder = EventsBuilder::default();
    (0..10_000).for_each(|number| builder.push(b"x", 0, &headers(&number.to_string())));
    let sizes: Vec<_> = builder.finish().iter().map(|events| through_the_wire(events).len()).collect();
    assert_eq!(sizes, [4096, 4096, 1808]);
}

#[test]
fn every_flipped_bit_is_refused() {
    let encoded = Events::from_lines("one\ntwo\n".into(), headers("a"), 1).seal().encoded().to_vec();
    for bit in 0..encoded.len() * 8 {
        let mut damaged = encoded.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(Batch::decode(damaged.into()).unwrap_err(), BatchError::Checksum);
    }
}

#[test]
fn a_bomb_is_refused_without_being_opened() {
    let error = forged(&vec![b'\n'; MAX_TEXT_BYTES + 1], plain(1)).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the batch's decompressed size in bytes is 25165825, over the limit of 25165824"
    );
}

#[test]
fn a_description_that_does_not_fit_is_refused() {
    assert!(forged(b"a\n", plain(0)).is_err());
    assert!(forged(b"a\n", Description { lengths: vec![5], ..plain(1) }).is_err());
    assert!(forged(b"a\n", Description { header_set_indexes: vec![1], ..plain(1) }).is_err());
    assert!(forged(b"a\nb\n", plain(1)).unwrap().open().is_err());
    assert!(forged(b"ab", Description { lengths: vec![1], ..plain(1) }).unwrap().open().is_err());
}

#[test]
fn headers_behave_as_a_map_and_are_a_header_set() {
    let long = "é".repeat(100);
    let texts = ["", "a", "ab", "b", "\n", &long];
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut headers, mut model) = (Headers::new(), BTreeMap::new());
        for _ in 0..random.usize(..12) {
            let [name, value] = [(); 2].map(|()| texts[random.usize(..texts.len())]);
            if random.u8(..4) == 0 {
                headers.retain(|known| known != name);
                model.remove(name);
            } else {
                headers.insert(name, value);
                model.insert(name.to_owned(), value.to_owned());
            }
        }
        assert_eq!(headers.len(), model.len(), "seed {seed}");
        assert_eq!(
            texts.map(|name| headers.get(name)),
            texts.map(|name| model.get(name).map(String::as_str))
        );
        let set = HeaderSet { headers: model };
        assert_eq!(HeaderSet::decode(headers.encoded().clone()).unwrap(), set, "seed {seed}");
        assert_eq!(Headers::decode(set.encode_to_vec().into()).unwrap(), headers, "seed {seed}");
    }
}

#[test]
fn a_header_set_may_come_in_any_order_but_must_be_text() {
    let pair = |name, value| Headers::from([(name, value)]).encoded().to_vec();
    let shuffled = [pair("b", "first"), pair("a", "1"), pair("b", "last")].concat();
    assert_eq!(Headers::decode(shuffled.into()).unwrap(), Headers::from([("a", "1"), ("b", "last")]));
    let mut binary = pair("a", "1");
    *binary.last_mut().unwrap() = 0xff;
    assert_eq!(Headers::decode(binary.into()), Err(BatchError::Malformed("a header set cannot be read")));
}
