//! A producer whose every wait has a deadline, can be cut short, and ends in a message that names the cause.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail, ensure};
use logchute_common::sync::Locked;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, Headers, Message};
use rdkafka::producer::{BaseProducer, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};
use tokio_util::sync::CancellationToken;

use super::config::KafkaConfig;
use super::loans::Loans;
use super::partitioner::ByDelivery;
use super::verdicts::{Fault, Rejected, Rejection, Tag};

/// How long the cluster may make no progress. Enough for a leader election.
const PATIENCE: Duration = Duration::from_secs(30);
/// Once no broker can be reached: enough to try the other addresses of each name.
const UNREACHABLE_PATIENCE: Duration = Duration::from_millis(1500);
/// A call cannot be interrupted, so this is how long a stop may be held up.
const LONGEST_CALL: Duration = Duration::from_secs(4);
const MAX_CONNECTION_FAULTS: usize = 16;
const REPORT_DELAY: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(1);

/// What librdkafka has reported. It calls back only from within `poll`.
#[derive(Default)]
pub struct Reports {
    reported: Mutex<Reported>,
    /// The client's context is where rdkafka looks for it.
    pub partitioner: Option<ByDelivery>,
    /// rdkafka drops the context only after librdkafka has stopped.
    pub loans: Loans,
}

pub type RawProducer = BaseProducer<Reports, ByDelivery>;

#[derive(Default)]
struct Reported {
    rejections: Vec<Rejection>,
    /// The records of one batch are reported together, with offsets that count up. This one would continue the last.
    next_offset: Option<i64>,
    /// Why a record failed, and its topic.
    failure: Option<(Code, String)>,
    /// Sorted so that the same faults give the same message, and those of security come first.
    connection_faults: BTreeSet<(bool, String)>,
    unreachable_since: Option<Instant>,
}

impl ClientContext for Reports {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", "{facility}: {message}");
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        let (mut reported, code) = (self.reported.locked(), error.rdkafka_error_code());
        if code == Some(Code::AllBrokersDown) {
            reported.unreachable_since.get_or_insert_with(Instant::now);
        } else if reported.connection_faults.len() < MAX_CONNECTION_FAULTS {
            let without_timing = reason.split(" (after ").next().unwrap_or(reason);
            let is_security = matches!(code, Some(Code::Authentication | Code::SSL));
            reported.connection_faults.insert((!is_security, without_timing.to_owned()));
        }
    }
}

impl ProducerContext<ByDelivery> for Reports {
    type DeliveryOpaque = usize;

    fn get_custom_partitioner(&self) -> Option<&ByDelivery> {
        self.partitioner.as_ref()
    }

    fn delivery(&self, outcome: &DeliveryResult, tag: usize) {
        let (Ok(record) | Err((_, record))) = outcome;
        if let Err((error, _)) = outcome {
            self.note_failure(error, record, Tag(tag));
        }
        record.payload().into_iter().for_each(|value| self.loans.give_back(value));
    }
}

impl Reports {
    fn note_failure(&self, error: &KafkaError, record: &BorrowedMessage, tag: Tag) {
        let (mut reported, code) = (self.reported.locked(), error.rdkafka_error_code().unwrap_or(Code::Fail));
        // Records are purged because another has failed.
        if reported.failure.as_ref().is_none_or(|(known, _)| *known == Code::PurgeQueue) {
            reported.failure = Some((code, record.topic().to_owned()));
        }
        let fault = match code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => Fault::TooLarge,
            Code::InvalidRecord | Code::InvalidTimestamp | Code::InvalidDifferentRecord => Fault::Invalid,
            _ => return,
        };
        if reported.next_offset.replace(record.offset() + 1) != Some(record.offset()) {
            let topic = record.topic().to_owned();
            reported.rejections.push(Rejection { fault, topic, records: Vec::new(), is_precise: false });
        }
        let Some(batch) = reported.rejections.last_mut() else { return };
        if code == Code::InvalidDifferentRecord {
            batch.is_precise = true;
            return;
        }
        let headers = record.headers().into_iter().flat_map(Headers::iter);
        let header_bytes: usize =
            headers.map(|header| header.key.len() + header.value.map_or(0, <[u8]>::len)).sum();
        batch.records.push(Rejected { tag, bytes: record.payload_len() + record.key_len() + header_bytes });
    }
}

/// Its methods block.
pub struct Client {
    pub producer: Arc<RawProducer>,
    stop: CancellationToken,
}

impl Client {
    pub fn new(
        config: &KafkaConfig,
        properties: &ClientConfig,
        stop: CancellationToken,
    ) -> anyhow::Result<Self> {
        let partitioner = config.partitions_by_delivery().then(ByDelivery::new);
        let producer = properties.create_with_context(Reports { partitioner, ..Reports::default() });
        Ok(Self { producer: Arc::new(producer.map_err(|error| config.producer.explain(error))?), stop })
    }

    fn reported(&self) -> std::sync::MutexGuard<'_, Reported> {
        self.producer.context().reported.locked()
    }

    /// Takes in the reports that are waiting.
    pub fn poll(&self) {
        // One call serves one report, and the count includes those.
        let mut waiting = i32::MAX;
        while std::mem::replace(&mut waiting, self.producer.in_flight_count()) > waiting && waiting > 0 {
            self.producer.poll(Duration::ZERO);
        }
    }

    /// Calls again, with a growing timeout, for as long as the error may pass.
    pub fn persist<T>(
        &self,
        what: &str,
        mut call: impl FnMut(Duration) -> KafkaResult<T>,
    ) -> anyhow::Result<T> {
        let (started, mut timeout) = (Instant::now(), LONGEST_CALL / 16);
        loop {
            match call(timeout) {
                Ok(answer) => {
                    self.note_progress();
                    return Ok(answer);
                }
                Err(error) if may_pass(&error) => self.producer.poll(10 * POLL),
                Err(error) => bail!("cannot {what}: {}", self.describe(&error)),
            }
            self.check_patience(what, started)?;
            timeout = LONGEST_CALL.min(timeout * 2);
        }
    }

    /// For a call that librdkafka may never return from, whatever its timeout. It runs on a thread of its own.
    ///
    /// If it is given up, that thread keeps the producer, which commits nothing and is fenced by the next one.
    pub fn persist_apart(
        &self,
        what: &str,
        call: impl Fn(&RawProducer, Duration) -> KafkaResult<()> + Send + Sync + 'static,
    ) -> anyhow::Result<()> {
        let call = Arc::new(call);
        self.persist(what, |timeout| {
            let (call, producer, (reply, outcome)) =
                (call.clone(), self.producer.clone(), mpsc::sync_channel(1));
            let thread =
                std::thread::Builder::new().spawn(move || drop(reply.send(call(&producer, timeout))));
            let Ok(thread) = thread else {
                return Ok(Err(anyhow!("cannot {what}: no thread could be started")));
            };
            let started = Instant::now();
            loop {
                if let Ok(outcome) = outcome.recv_timeout(100 * POLL) {
                    let _ = thread.join();
                    return outcome.map(Ok);
                }
                self.poll();
                if let Err(error) = self.check_patience(what, started) {
                    return Ok(Err(error));
                }
            }
        })?
    }

    /// Waits until at most `records` are on their way. Unlike `flush`, it returns as soon as that holds.
    pub fn wait_for_queue(
        &self,
        records: i32,
        mut each_turn: impl FnMut() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (mut fewest, mut since) = (self.producer.in_flight_count(), Instant::now());
        while fewest > records {
            each_turn()?;
            self.producer.poll(POLL);
            let left = self.producer.in_flight_count();
            if left < fewest {
                (fewest, since) = (left, Instant::now());
                self.reported().unreachable_since = None;
            }
            self.check_patience("send records", since)?;
        }
        Ok(())
    }

    /// Fails if any record has.
    pub fn check_records(&self) -> anyhow::Result<()> {
        let failure = self.reported().failure.clone();
        failure.map_or(Ok(()), |(code, topic)| Err(self.record_error(code, &topic)))
    }

    pub fn record_error(&self, code: Code, topic: &str) -> anyhow::Error {
        anyhow!("cannot send to the topic `{topic}`: {}", self.describe(&KafkaError::MessageProduction(code)))
    }

    /// librdkafka fails a transaction a moment before it reports the records at fault.
    pub fn await_rejections(&self) -> bool {
        let started = Instant::now();
        while self.reported().rejections.is_empty() {
            if self.producer.in_flight_count() == 0 || started.elapsed() > REPORT_DELAY {
                return false;
            }
            self.producer.poll(POLL);
        }
        true
    }

    /// Also forgets all other failures.
    pub fn take_rejections(&self) -> Vec<Rejection> {
        std::mem::take(&mut *self.reported()).rejections
    }

    /// Drops what is known about lost connections, which may be long past.
    pub fn note_progress(&self) {
        self.poll();
        let mut reported = self.reported();
        reported.unreachable_since = None;
        reported.connection_faults.clear();
    }

    fn check_patience(&self, what: &str, since: Instant) -> anyhow::Result<()> {
        ensure!(!self.stop.is_cancelled(), "the sink has stopped");
        let reported = self.reported();
        let is_unreachable = reported.unreachable_since.is_some_and(|at| at.elapsed() > UNREACHABLE_PATIENCE);
        match reported.connection_faults.first() {
            _ if !is_unreachable && since.elapsed() < PATIENCE => Ok(()),
            Some((_, fault)) => bail!("cannot connect to Kafka: {fault}"),
            None if is_unreachable => bail!("cannot connect to Kafka: no broker answers"),
            None => bail!("cannot {what}: no answer within {} s", PATIENCE.as_secs()),
        }
    }

    fn describe(&self, error: &KafkaError) -> String {
        match (self.producer.client().fatal_error(), error, error.rdkafka_error_code()) {
            (Some((_, reason)), ..) => reason,
            (_, KafkaError::Transaction(error), _) => error.string(),
            (.., Some(code)) => code.to_string(),
            _ => error.to_string(),
        }
    }
}

fn may_pass(error: &KafkaError) -> bool {
    match error {
        KafkaError::Transaction(error) => error.is_retriable(),
        _ => matches!(
            error.rdkafka_error_code(),
            Some(
                Code::OperationTimedOut
                    | Code::TimedOutQueue
                    | Code::BrokerTransportFailure
                    | Code::AllBrokersDown
                    | Code::Authentication
                    | Code::SSL
                    | Code::Resolve
                    | Code::DestroyBroker
                    | Code::WaitingForCoordinator
                    | Code::NotCoordinator
                    | Code::CoordinatorNotAvailable
                    | Code::CoordinatorLoadInProgress
                    | Code::UnstableOffsetCommit
            )
        ),
    }
}
