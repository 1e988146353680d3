//! The collector's side of the protocol, as a sender sees it.

use logchute_common::batch::Headers;
use logchute_integration_tests::oracle::lines;
use logchute_integration_tests::process::Signal;
use logchute_integration_tests::raw_sender::{RawSender, seal};
use logchute_integration_tests::*;
use logchute_proto::settle_response::Answer;
use logchute_proto::{Marks, SettleRequest, Ticket};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

const TO_STDOUT: &str = "[sinks.out]\ntype = 'stdout'";

async fn settle(address: &str, ticket: &Ticket) -> Answer {
    let request = SettleRequest { ticket: Some(ticket.clone()), ..Default::default() };
    let mut client = RawSender::connect(address).await.unwrap().client;
    client.settle(request).await.unwrap().into_inner().answer.unwrap()
}

fn staged(answer: Answer) -> u64 {
    let Answer::Marks(Marks { staged, .. }) = answer else { panic!("{answer:?}") };
    staged
}

#[tokio::test]
async fn settle_closes_a_shipment_to_late_parcels_and_remembers_it_across_a_kill() {
    let (sandbox, address) = (Sandbox::new(), free_address());
    let mut collector = sandbox.collector("collector", &address, TO_STDOUT);
    let mut sender = RawSender::connect(&address).await.unwrap();
    sender.send(seal("taken\n", Headers::new())).await.unwrap();
    sender.until_delivered().await.unwrap();
    let taken = sender.sent;
    assert_eq!(staged(settle(&address, &sender.ticket).await), taken);

    sender.send(seal("late\n", Headers::new())).await.unwrap();
    assert_eq!(sender.until_staged().await.unwrap_err().to_string(), "the shipment has been closed");
    collector.restart();
    wait_until("the restart", || collector.log().matches("listening on").count() == 2);
    assert_eq!(staged(settle(&address, &sender.ticket).await), taken);
    assert_eq!(collector.stdout(), b"taken\n");
}

#[tokio::test]
async fn only_the_holder_of_a_ticket_can_settle_its_shipment() {
    let (sandbox, address) = (Sandbox::new(), free_address());
    let _collector = sandbox.collector("collector", &address, TO_STDOUT);
    let (mut owner, other) =
        (RawSender::connect(&address).await.unwrap(), RawSender::connect(&address).await.unwrap());
    owner.send(seal("one\n", Headers::new())).await.unwrap();
    owner.until_staged().await.unwrap();

    // All that another sender knows is the collector, the epoch and its own shipment.
    assert_ne!(other.ticket.shipment, owner.ticket.shipment);
    let guess = Ticket { shipment: vec![0; 16].into(), ..other.ticket.clone() };
    assert_eq!(staged(settle(&address, &guess).await), 0);
    assert_eq!(staged(settle(&address, &other.ticket).await), 0);
    assert!(matches!(settle(&address, &Ticket { epoch: 1, ..guess.clone() }).await, Answer::Unknown(_)));
    assert!(matches!(
        settle(&address, &Ticket { collector: vec![0; 16].into(), ..guess }).await,
        Answer::NotMe(_)
    ));
    owner.send(seal("two\n", Headers::new())).await.unwrap();
    owner.until_delivered().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flooding_sender_and_a_frozen_one_do_not_starve_a_quiet_one() {
    let (sandbox, address) = (Sandbox::new(), free_address());
    // So small that senders are always waiting for room.
    let settings = "channel.max_size = '128KiB'\n[sinks.out]\ntype = 'file'\npath = 'out'";
    let _collector = sandbox.collector("collector", &address, settings);
    sandbox.write("big.log", lines("frozen", 0..500_000));
    let mut frozen = sandbox.run("agent", &format!("--data-dir agent --to {address} big.log"));
    wait_until("the agent to be under way", || !published_files(&sandbox.path("out")).is_empty());
    frozen.signal(Signal::STOP);

    let mut flooder = RawSender::connect(&address).await.unwrap();
    let batch = seal(lines("flood", 0..2000), Headers::new());
    let flood = tokio::spawn(async move { while flooder.send(batch.clone()).await.is_ok() {} });
    let mut quiet = RawSender::connect(&address).await.unwrap();
    for number in 0..10 {
        quiet.send(seal(lines("quiet", number..number + 1), Headers::new())).await.unwrap();
        quiet.until_delivered().await.unwrap();
    }
    assert!(!flood.is_finished());
    flood.abort();
    let output = String::from_utf8(read_published(&sandbox.path("out"))).unwrap();
    assert_eq!(output.lines().filter(|line| line.starts_with("quiet")).count(), 10);
}

#[tokio::test]
async fn the_health_service_needs_no_token_and_turns_to_not_serving_at_a_drain() {
    let (sandbox, address) = (Sandbox::new(), free_address());
    // A store that is down keeps a drain from finishing.
    let settings = format!("[sinks.out]\ntype = 'forward'\ncollectors = ['{}']", free_address());
    let mut collector = sandbox.collector("collector", &address, &settings);
    let mut sender = RawSender::connect(&address).await.unwrap();
    sender.send(seal("waits\n", Headers::new())).await.unwrap();
    sender.until_staged().await.unwrap();
    collector.kill();
    let _collector = sandbox.collector("collector", &address, &format!("token = 'secret'\n{settings}"));

    let endpoint = tonic::transport::Endpoint::from_shared(format!("http://{address}")).unwrap();
    let connection = endpoint.connect_lazy();
    let mut statuses =
        HealthClient::new(connection).watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    assert_eq!(statuses.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
    let _drain = sandbox.run("collector", "drain --config collector.toml");
    assert_eq!(statuses.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
}
